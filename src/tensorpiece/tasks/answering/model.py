"""The `QuestionAnswerer` model."""

import functools
from typing import Any, Self

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common.arguments import one_of
from tensorpiece.common.rows import gather
from tensorpiece.encoder.layer import Encoder
from tensorpiece.networks.backbone import Mode
from tensorpiece.networks.heads import ANSWER
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import losses, metrics, stored_heads
from tensorpiece.tasks.answering.parser import AnsweringParser
from tensorpiece.tasks.answering.scores import ANSWER_SCORES, AnswerScore
from tensorpiece.tasks.answering.spans import IMPOSSIBLE, best_spans, characters_of, word_bounds
from tensorpiece.tasks.base import Location, TaskModel
from tensorpiece.tasks.datasets import BATCH_SIZE
from tensorpiece.tasks.inference import Answers, Served, a_few_rows_at_a_time
from tensorpiece.tasks.serving import Request
from tensorpiece.tasks.windows import question_windows


@keras.saving.register_keras_serializable(package="tensorpiece")
class QuestionAnswerer(TaskModel):
    """The span of a context that answers a question. `infer` and the export give `answer`, `start`, `end` and `score`.

    Calling it gives `[..., length, 2]` logits: that the answer starts at each token, and that it ends there.
    """

    task = ANSWER
    input_names = ("question", "context")

    def __init__(self, encoder: Encoder, read: Reader | None = None, **kwargs: Any) -> None:
        super().__init__(encoder, **kwargs)
        self._parser = AnsweringParser(type(self).__name__, encoder)
        self._add_head(2, read)

    @classmethod
    def from_pretrained(cls, name_or_folder: Location, **options: Any) -> Self:
        """Loads a checkpoint with its head. `options` are those of `Encoder.from_pretrained`."""
        return stored_heads.load_model(cls, Pretrained(name_or_folder, options), options, {})

    def infer(
        self,
        question: Any,
        context: Any = None,
        *,
        handle_impossible_answer: bool = False,
        batch_size: int = BATCH_SIZE,
        jit_compile: bool | None = None,
    ) -> Answers:
        """The answers, as NumPy arrays in the inputs' order. One question goes with many contexts, or the reverse.

        With `handle_impossible_answer`, the answer is "" where the model finds it likelier that there is none.
        """
        texts, is_single = self._texts(question=question, context=context)
        texts = {name: texts[name] for name in self.input_names}
        return self._answers(self._asking(handle_impossible_answer, jit_compile), texts, is_single, batch_size)

    def export(
        self,
        path: Location,
        *,
        handle_impossible_answer: bool = False,
        jit_compile: bool | None = None,
        verbose: bool | None = None,
    ) -> None:
        """Writes a SavedModel that takes `question` and `context`, and gives what `infer` does."""
        self._export(path, self._asking(handle_impossible_answer, jit_compile), verbose)

    def _asking(self, handle_impossible_answer: bool, jit_compile: bool | None) -> Request:
        may_decline = one_of("handle_impossible_answer", handle_impossible_answer, (True, False))
        return self._request(self.input_names, jit_compile, may_decline=may_decline)

    def _serve(self, request: Request, inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        tokenized, windows = question_windows(self.tokenizer, inputs["question"], inputs["context"])
        outputs = functools.partial(self._outputs, mode=Mode(compiled=request.jit_compile))
        logits = a_few_rows_at_a_time(outputs, windows.features)
        bounds = word_bounds(tokenized, windows)
        spans = best_spans(logits, bounds[..., 0] >= 0, windows.texts)

        # Training points at a window's first token where it has no answer, so that token shares the probability.
        can_be_chosen = (windows.tokens >= 0) | tf.equal(tf.range(tf.shape(logits)[1]), 0)
        # `[windows, 2, width]`, for the start and the end.
        probabilities = tf.nn.softmax(tf.where(can_be_chosen[:, None], tf.transpose(logits, [0, 2, 1]), IMPOSSIBLE))
        chosen = tf.gather(gather(probabilities, spans.windows), spans.columns, batch_dims=2)
        scores = tf.where(spans.exists, tf.reduce_prod(chosen, 1), 0)
        if dict(request.static)["may_decline"]:
            # As in the pipeline of transformers 4, "no answer" has its score from the window that doubts it most.
            no_answer = tf.math.segment_min(tf.reduce_prod(probabilities[..., 0], 1), windows.texts)
            spans = spans._replace(exists=spans.exists & (scores >= no_answer))
            scores = tf.maximum(scores, no_answer)
        starts, ends = characters_of(spans, bounds)
        answers = tokenized.text(starts + tokenized.origins, ends + tokenized.origins)
        return {"answer": answers, "start": starts, "end": ends, "score": scores}

    def _compared(self, tokens: Any, targets: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Losses and metrics see `[rows, 2, length]` logits: a choice of the first token, and one of the last."""
        return targets, ops.where(tokens["attention_mask"][:, None] > 0, ops.swapaxes(outputs, 1, 2), IMPOSSIBLE)

    def _check_loss(self, loss: Any) -> None:
        if losses.smoothing_of(loss):
            raise ValueError(
                "A QuestionAnswerer takes no `label_smoothing`, which would move probability onto padding."
            )

    def _named_metrics(self) -> metrics.Named:
        return {kind: functools.partial(AnswerScore, kind) for kind in ANSWER_SCORES}
