"""Lets a model's check of itself decide how long the tokenizers' rows are, and how much padding they get."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpiece.tokenizer.encoding import Outputs
from tensorpiece.tokenizer.options import IGNORED_LABEL, Options
from tensorpiece.tokenizer.outputs import token_fills
from tensorpiece.tokenizer.runner import Runner
from tensorpiece.tokenizer.sequence.padding import rounded_up

_PADDED_POSITIONS = 5
# Longer texts would only cost time, since few of their tokens are kept.
_TEXT_BYTES = 64
_ACTIVE: contextvars.ContextVar["PaddingProbe | None"] = contextvars.ContextVar("padding_probe", default=None)


@dataclasses.dataclass
class PaddingProbe:
    """While it is active, each batch that would be padded to its longest row gets rows of `length` real tokens.

    With `pads` they are then padded, and without it they have no padding at all. For `length=3`:

        [CLS] a b c [SEP]             [CLS] b [SEP]             [CLS] b [SEP] . . . . .
        [CLS] d [SEP] . .    gives    [CLS] d [SEP]    or       [CLS] d [SEP] . . . . .
    """

    length: int
    pads: bool
    # For each such batch, its width without and with the padding.
    widths: set[tuple[int, int]] = dataclasses.field(default_factory=set)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def encode(self, runner: Runner, options: Options, inputs: Mapping[str, Any]) -> Outputs:
        """In place of `runner.encode`."""
        texts = {name: tf.strings.substr(strings, 0, _TEXT_BYTES) for name, strings in inputs.items()}
        if options.padding != "longest":
            return runner.encode(options, texts)
        outputs = runner.encode(dataclasses.replace(options, return_attention_mask=True), texts)
        tokens = {name: outputs[name] for name in options.output_names()}
        outputs |= self.resized(tokens, outputs["attention_mask"], token_fills(runner.spec), options)
        if "labels" in outputs:
            is_label = tf.not_equal(outputs["labels"], IGNORED_LABEL)
            labels = {"labels": outputs["labels"]}
            outputs |= self.resized(labels, is_label, {"labels": IGNORED_LABEL}, options.for_targets())
        if not options.return_attention_mask:
            del outputs["attention_mask"]
        return outputs

    def resized(
        self, tokens: Mapping[str, tf.Tensor], mask: tf.Tensor, fills: Mapping[str, int], options: Options
    ) -> Outputs:
        """Tensors whose shapes start with `mask`'s `[..., length]`, at a width that these options could give them."""
        step = options.pad_to_multiple_of or 1
        narrow = rounded_up(self.length, step)
        wide = narrow + rounded_up(_PADDED_POSITIONS, step)
        if options.truncation and options.max_length:
            narrow = min(narrow, options.max_length - step)
            wide = min(wide, options.max_length)
        *leading, width = mask.shape
        is_real = np.asarray(mask).reshape(int(np.prod(leading)), width) != 0
        # Where each row's real tokens are among those of all rows.
        places = [row * width + np.flatnonzero(flags) for row, flags in enumerate(is_real)]
        stand_in = next((each for each in places if each.size), None)
        if narrow < 1 or stand_in is None:
            return dict(tokens)
        places = [each if each.size else stand_in for each in places]
        # Evenly spaced, so that a row keeps its order and its special tokens. A short one repeats some tokens.
        chosen = np.stack([each[np.linspace(0, each.size - 1, narrow).round().astype(int)] for each in places])
        self.widths.add((narrow, wide))

        count = wide - narrow if self.pads else 0
        resized = {}
        for name, values in tokens.items():
            trailing = values.shape[len(leading) + 1 :]
            rows = np.asarray(values).reshape(-1, *trailing)[chosen]
            padding = np.full((len(rows), count, *trailing), fills.get(name, 0), rows.dtype)
            rows = np.concatenate([rows, padding] if options.padding_side == "right" else [padding, rows], axis=1)
            resized[name] = tf.constant(rows.reshape(*leading, narrow + count, *trailing))
        return resized


def active_probe() -> PaddingProbe | None:
    """None while a graph is traced, since that graph may be used again after the check."""
    return _ACTIVE.get() if tf.executing_eagerly() else None
