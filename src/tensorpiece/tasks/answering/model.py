"""The `QuestionAnswerer` model."""

from typing import Any, Self

import keras
import tensorflow as tf

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common.arguments import one_of
from tensorpiece.common.files import Location
from tensorpiece.common.rows import gather
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.datasets import BATCH_SIZE
from tensorpiece.networks.heads import ANSWER
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import stored_heads
from tensorpiece.tasks.answering.objective import answering_objective
from tensorpiece.tasks.answering.parser import AnsweringParser
from tensorpiece.tasks.answering.spans import IMPOSSIBLE, best_spans, characters_of, word_bounds
from tensorpiece.tasks.base import TaskModel
from tensorpiece.tasks.infer_inputs import texts_to_infer
from tensorpiece.tasks.inference import Answers, Served
from tensorpiece.tasks.serving import Request, network_outputs
from tensorpiece.tasks.tokenized_texts import TokenizedTexts
from tensorpiece.tasks.windows import question_windows


@keras.saving.register_keras_serializable(package="tensorpiece")
class QuestionAnswerer(TaskModel):
    """The span of a context that answers a question. `infer` and the export give `answer`, `start`, `end` and `score`.

    Calling it gives `[..., length, 2]` logits: that the answer starts at each token, and that it ends there.
    """

    task = ANSWER
    input_names = ("question", "context")
    _objective = answering_objective()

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
        texts = texts_to_infer(self._parser, question=question, context=context)
        return self._server.infer(self._asking(handle_impossible_answer, jit_compile), texts, batch_size)

    def export(
        self,
        path: Location | None = None,
        *,
        handle_impossible_answer: bool = False,
        jit_compile: bool | None = None,
        **options: Any,
    ) -> None:
        """Writes a SavedModel that takes `question` and `context`, and gives what `infer` does."""
        self._server.export(self._destination(path, options), self._asking(handle_impossible_answer, jit_compile))

    def _asking(self, handle_impossible_answer: bool, jit_compile: bool | None) -> Request:
        may_decline = one_of("handle_impossible_answer", handle_impossible_answer, (True, False))
        return self._request(self.input_names, jit_compile, may_decline=may_decline)

    def _serve(self, request: Request, inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        tokenized = TokenizedTexts(self.tokenizer, inputs["context"])
        windows = question_windows(self.tokenizer, inputs["question"], tokenized)
        logits = network_outputs(self._outputs, windows.features, request)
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
