"""The `Masker` layer."""

import numbers
import random
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.common.arguments import one_of, optional_integer
from tensorpiece.common.conversion import widened
from tensorpiece.common.features import as_features
from tensorpiece.common.graph import constant, no_autograph
from tensorpiece.common.layer import VersionedLayer
from tensorpiece.common.rows import gather, previous, shaped_like
from tensorpiece.common.types import NumberLike
from tensorpiece.tokenizer.layer import Tokenizer, require_tokenizer
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.runner import runner_for
from tensorpiece.tokenizer.spec_layer import definition_of
from tensorpiece.tokenizer.text.word_starts import WordStarts

_THIS_PROCESS = f"tensorpiece_{uuid.uuid4().hex}"


@keras.saving.register_keras_serializable(package="tensorpiece")
class Masker(VersionedLayer):
    """BERT's masking. Of the chosen tokens, 80% become the mask token, 10% a random token, and 10% stay.

    Special tokens and padding are never chosen. Each call draws a fresh mask, so map the layer after any `cache()`.

    Args:
        tokenizer: The `Tokenizer` that made the examples.
        rate: The chance that a token is chosen.
        whole_word: Chooses all the pieces of a word together, by `word_ids` if the encoding has them.
        seed: Makes the series of masks repeatable. In another process, such as a worker of the tf.data service, the
            masks are fresh but not repeatable.
        **kwargs: Keras's arguments for a layer, such as `name`.

    Raises:
        ValueError: If the tokenizer has no mask token.

    Examples:
        >>> tokenizer = tp.Tokenizer.from_pretrained("google-bert/bert-base-uncased")
        >>> tp.Masker(tokenizer, rate=1.0)(tokenizer("Hello world"))["labels"].numpy().tolist()
        [-100, 7592, 2088, -100]
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        rate: float = 0.15,
        whole_word: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.tokenizer = require_tokenizer(tokenizer)
        if tokenizer.mask_token_id is None:
            raise ValueError("This tokenizer has no mask token. Name one with `mask_token=...` when loading it.")
        if isinstance(rate, bool) or not isinstance(rate, numbers.Real) or not 0 <= float(rate) <= 1:
            raise ValueError(f"`rate` must be a number from 0 to 1. Received: {rate!r}")
        self._rate: float = float(rate)
        self._whole_word: bool = one_of("whole_word", whole_word, (True, False))
        self._seed: int | None = optional_integer("seed", seed, least=0)
        spec = definition_of(tokenizer).spec
        is_plain = np.array([token is not None for token in spec.spellings()])
        is_plain[list(spec.special_ids)] = False
        self._is_plain: tf.Tensor = constant(is_plain)
        self._plain_ids: tf.Tensor = constant(np.flatnonzero(is_plain))
        self._word_starts: WordStarts | None = WordStarts(spec, runner_for(spec).text.pipeline) if whole_word else None
        # A seeded op would restart with each epoch's iterator, and repeat its masks. A variable goes on.
        with tf.init_scope(), tf.device("CPU"):
            self._generator: tf.random.Generator = tf.random.Generator.from_seed(
                random.getrandbits(63) if seed is None else self._seed
            )
            tf.raw_ops.AssignVariableOp(resource=_home_marker(), value=True)

    @no_autograph
    def __call__(
        self, features: Mapping[str, NumberLike] | Sequence[Mapping[str, NumberLike]], **kwargs: Any
    ) -> dict[str, Any]:
        """Masks one example, or a batch.

        Args:
            features: A tokenizer's output for one example or a batch, dense or ragged.
            **kwargs: Keras's arguments for a call.

        Returns:
            The same dict with `input_ids` masked. It also has `labels` of the same shape, which hold the chosen tokens
            and -100 elsewhere.
        """
        features = as_features(features, "Masker")
        if "labels" in features:
            raise ValueError("These features already have `labels`, which masking would replace. Remove them.")
        return super().__call__(features, **kwargs)

    @no_autograph
    def call(self, features: dict[str, Any]) -> dict[str, Any]:
        """Keras runs this in a call, once the arguments are tensors."""

        def flat(name: str) -> tf.Tensor:
            return tf.reshape(getattr(features[name], "flat_values", features[name]), [-1])

        given = flat("input_ids")
        ids = tf.cast(given, tf.int32)
        is_allowed = gather(self._is_plain, ids)
        if "attention_mask" in features:
            is_allowed &= tf.cast(flat("attention_mask"), tf.bool)
        if "special_tokens_mask" in features:
            is_allowed &= ~tf.cast(flat("special_tokens_mask"), tf.bool)
        with tf.device("CPU"):
            self._generator.skip(_jump_if_copied())
            choice, treatment = tf.unstack(self._generator.uniform([2, tf.size(ids)]), 2)
            picks = self._generator.uniform([tf.size(ids)], 0, len(self._plain_ids), tf.int32)
        if self._word_starts:
            opens_row = tf.equal(_columns(features["input_ids"]), 0)
            if "word_ids" in features:
                opens_word = opens_row | tf.not_equal(flat("word_ids"), previous(flat("word_ids")))
            else:
                opens_word = self._word_starts(ids, opens_row)
            choice = gather(choice, tf.cumsum(tf.cast(opens_word, tf.int32)) - 1)
        is_chosen = is_allowed & (choice < self._rate)
        random_ids = tf.cast(gather(self._plain_ids, picks), ids.dtype)
        mask_id = tf.constant(self.tokenizer.mask_token_id, ids.dtype)
        outputs = {
            "input_ids": tf.where(is_chosen & (treatment < 0.9), tf.where(treatment < 0.8, mask_id, random_ids), ids),
            "labels": tf.where(is_chosen, ids, tf.constant(IGNORED_LABEL, ids.dtype)),
        }
        ids_type = widened(given[:0], self.tokenizer.vocab_size - 1).dtype
        dtypes = {"input_ids": ids_type, "labels": widened(given[:0], IGNORED_LABEL).dtype}
        return features | {
            name: shaped_like(features["input_ids"], tf.cast(values, dtypes[name])) for name, values in outputs.items()
        }

    def compute_output_spec(self, features: dict[str, Any]) -> dict[str, Any]:
        """Gives the outputs' shapes and types, for a Functional model."""
        return self._trace_output_spec(features)

    def _settings(self) -> dict[str, Any]:
        tokenizer = keras.saving.serialize_keras_object(self.tokenizer)
        return {
            "tokenizer": tokenizer,
            "rate": self._rate,
            "whole_word": self._whole_word,
            "seed": self._seed,
        }


def _home_marker() -> tf.Tensor:
    """A variable that graphs find by name, and don't take along."""
    return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[], shared_name=_THIS_PROCESS)


def _jump_if_copied() -> tf.Tensor:
    """How far to skip ahead. A tf.data service worker gets a copy of the same random state for each epoch."""
    is_home = tf.raw_ops.VarIsInitializedOp(resource=_home_marker())
    return tf.cond(is_home, lambda: tf.zeros([], tf.int64), lambda: tf.cast(tf.timestamp() * 1e6, tf.int64))


def _columns(ids: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
    """Each token's position in its row."""
    if isinstance(ids, tf.RaggedTensor):
        return tf.ragged.range(ids.nested_row_lengths()[-1]).values
    return tf.range(tf.size(ids)) % tf.maximum(tf.shape(ids)[-1], 1)
