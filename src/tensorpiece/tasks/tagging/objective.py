"""The objective of a tagger, with F1, precision and recall of entities."""

import functools
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.common.internals import mark_higher_as_better
from tensorpiece.common.rows import gather, true_indices
from tensorpiece.common.types import Nest
from tensorpiece.networks.tensors import Tensor
from tensorpiece.tasks.metrics import SCORES, BatchMetric, score_of
from tensorpiece.tasks.objective import Objective, Terms
from tensorpiece.tasks.tagging.tag_schemes import TagScheme
from tensorpiece.tokenizer.options import IGNORED_LABEL


class _TaggingObjective(Objective):
    """Each piece of a word such as "U.S." is trained. Metrics count the word once, by its first piece."""

    def for_metrics(self, tokens: Nest, targets: Tensor, outputs: Nest, weights: Tensor | None) -> Terms:
        if isinstance(tokens, Mapping) and "is_later_piece" in tokens:
            targets = tf.where(tokens["is_later_piece"] > 0, IGNORED_LABEL, targets)
        return targets, outputs, weights

    def for_loss(self, loss: keras.Loss, tokens: Nest, targets: Tensor, outputs: Nest, weights: Tensor | None) -> Terms:
        return super().for_loss(loss, None, targets, outputs, weights)


def tagging_objective(tags: list[str]) -> Objective:
    return _TaggingObjective(named_metrics={kind: functools.partial(EntityScore, kind, tags) for kind in SCORES})


@keras.saving.register_keras_serializable(package="tensorpiece")
class EntityScore(BatchMetric):
    """As seqeval counts: an entity is right if its kind, its first word and its last word all are."""

    def __init__(self, kind: str, tags: list[str], name: str) -> None:
        super().__init__(name=name)
        self._config = {"kind": kind, "tags": list(tags), "name": name}
        self._kind = kind
        self._scheme = TagScheme(tags)
        self._counts = self.add_variable((3,), "zeros", name="counts")
        mark_higher_as_better(self)

    def update_from_batch(
        self, tokens: Mapping[str, Tensor], targets: Tensor, logits: Tensor, weights: Tensor | None
    ) -> None:
        def spread(values: Tensor) -> tf.Tensor:
            return tf.broadcast_to(values, tf.shape(targets))[tf.not_equal(targets, IGNORED_LABEL)]

        # A word may have several pieces with a label each. They lie side by side, also across windows.
        is_first = tf.equal(spread(tokens.get("is_later_piece", 0)), 0)
        firsts = true_indices(is_first)
        lasts = tf.concat([firsts, [tf.size(is_first)]], 0)[1:] - 1
        sentences = gather(spread(tokens["example"][:, None]), firsts)
        word_weights = gather(spread(1.0 if weights is None else weights), firsts)

        def entities(piece_tags: tf.Tensor) -> tf.Tensor:
            """For each word that starts an entity, one number for its kind and its length. -1 for other words."""
            tags = self._scheme.of_words(gather(piece_tags, firsts), gather(piece_tags, lasts))
            opens = self._scheme.opens(tags, sentences)
            runs = tf.cumsum(tf.cast(opens, tf.int32)) - 1
            lengths = gather(tf.math.segment_sum(tf.ones_like(runs), runs), runs)
            codes = lengths * len(self._scheme.kinds) + self._scheme.kind_ids(tags)
            return tf.where(opens & self._scheme.is_entity(tags), codes, -1)

        actual = entities(spread(targets))
        predicted = entities(spread(tf.argmax(logits, -1, tf.int32)))
        found = tf.stack([tf.equal(actual, predicted) & (actual >= 0), predicted >= 0, actual >= 0])
        self._counts.assign_add(tf.reduce_sum(tf.cast(found, tf.float32) * word_weights, 1))

    def result(self) -> Tensor:
        return score_of(self._kind, *ops.unstack(ops.convert_to_tensor(self._counts)))

    def get_config(self) -> dict[str, Any]:
        return dict(self._config)
