"""The objective of `TextEmbedder`: in-batch negatives for pairs that belong together, and CoSENT for scored ones."""

from collections.abc import Sequence

import keras
from keras import ops

from tensorpiece.common.types import Nest
from tensorpiece.model.gradients import of_all_replicas
from tensorpiece.networks.tensors import Tensor
from tensorpiece.tasks.objective import Objective, Terms
from tensorpiece.tokenizer.options import IGNORED_LABEL

# Cosines lie too close together for a softmax. This is the factor that sentence-transformers uses.
_COSINE_SCALE = 20.0


def are_scores(targets: Tensor) -> bool:
    return keras.backend.is_float_dtype(targets.dtype)


def unit(vectors: Tensor) -> Tensor:
    return vectors * ops.rsqrt(ops.maximum(ops.sum(ops.square(vectors), -1, keepdims=True), 1e-24))


def cosines_of(pair: Sequence[Tensor]) -> Tensor:
    return ops.sum(unit(pair[0]) * unit(pair[1]), axis=-1)


def _as_choices(targets: Tensor, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Without scores, each anchor chooses among all positives and negatives, and its number is the right choice.

    With scores, each two pairs that differ in score are a choice of the closer one.
    """
    if not are_scores(targets):
        cosines = ops.matmul(unit(outputs[0]), ops.transpose(unit(ops.concatenate(list(outputs[1:])))))
        return ops.arange(ops.shape(cosines)[0], dtype="int32"), cosines * _COSINE_SCALE
    cosines = cosines_of(outputs)
    margins = (ops.expand_dims(cosines, 1) - cosines) * _COSINE_SCALE
    choices = ops.where(ops.expand_dims(targets, 1) > targets, 1, IGNORED_LABEL)
    return choices, ops.stack([ops.zeros_like(margins), margins], axis=-1)


class EmbeddingObjective(Objective):
    """Each example is compared with the whole batch, of which a replica has only a part."""

    def for_metrics(self, tokens: Nest, targets: Tensor, outputs: Nest, weights: Tensor | None) -> Terms:
        targets, outputs, weights = of_all_replicas((targets, outputs, weights))
        return *_as_choices(targets, outputs), weights

    def for_loss(self, loss: keras.Loss, tokens: Nest, targets: Tensor, outputs: Nest, weights: Tensor | None) -> Terms:
        if are_scores(targets):
            scores, cosines = of_all_replicas((targets, cosines_of(outputs)))
            return scores, cosines, None
        return super().for_loss(loss, tokens, targets, outputs, weights)


class CoSENT(keras.Loss):
    """Of any two pairs, the one with the higher score should have the higher cosine."""

    def call(self, scores: Tensor, cosines: Tensor) -> Tensor:
        should_be_lower = ops.expand_dims(scores, 1) < scores
        excess = (ops.expand_dims(cosines, 1) - cosines) * _COSINE_SCALE
        terms = ops.reshape(ops.where(should_be_lower, excess, -1e12), (-1,))
        return ops.logsumexp(ops.pad(terms, [[1, 0]]), axis=0, keepdims=True)
