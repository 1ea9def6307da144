"""The signature `generate`, in which each row of a request brings some settings of its own."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from tensorpiece.common import exporting
from tensorpiece.common.columns import assert_none
from tensorpiece.common.graph import checked
from tensorpiece.generation.settings import ROW_SETTINGS
from tensorpiece.tasks.inference import Served


def generate_signature(
    answer: Callable[[tf.Tensor, dict[str, tf.Tensor]], Served], default: exporting.Signature, most: int, samples: bool
) -> exporting.Signature:
    """`answer` takes the texts and their settings. `most` is the highest `max_new_tokens` that a row may have."""
    names = ROW_SETTINGS if samples else ("max_new_tokens",)
    types = {name: tf.float32 if name in ("temperature", "top_p") else tf.int32 for name in names}

    def generate(texts: tf.Tensor, *values: tf.Tensor) -> Served:
        settings = {}
        for name, given in zip(names, values, strict=True):
            given = checked(given, tf.equal(tf.size(given), tf.size(texts)), f"`{name}` needs one value for each text.")
            settings[name] = _valid(name, given, most)
        return answer(texts, settings)

    def with_settings(request: exporting.Request) -> exporting.Request:
        return request | {name: np.ones(len(request["text"]), dtype.as_numpy_dtype) for name, dtype in types.items()}

    specs = [*default.specs, *(tf.TensorSpec([None], dtype, name) for name, dtype in types.items())]
    return exporting.Signature(generate, specs, list(map(with_settings, default.warmup)))


def _valid(name: str, values: tf.Tensor, most: int) -> tf.Tensor:
    if name == "seed":
        return tf.cast(values, tf.int64)
    rules: Mapping[str, tuple[Callable[[], tf.Tensor], str]] = {
        "max_new_tokens": (lambda: (values >= 1) & (values <= most), f"from 1 to the exported {most}"),
        "temperature": (lambda: (values > 0) & tf.math.is_finite(values), "a number above 0"),
        "top_p": (lambda: (values >= 0) & (values <= 1), "from 0 to 1"),
    }
    is_valid, rule = rules[name]
    return assert_none(values, tf.where(~is_valid())[:1, 0], f"`{name}` must be {rule}. It isn't in the row")
