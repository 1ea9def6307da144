"""The `QuestionAnswerer` model."""

from typing import Any, Self, Unpack

import keras
import tensorflow as tf

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common.arguments import one_of
from tensorpiece.common.files import Location
from tensorpiece.common.rows import Rows, gather
from tensorpiece.common.types import TextLike
from tensorpiece.encoder.keywords import NetworkKeywords
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.datasets import BATCH_SIZE
from tensorpiece.networks.heads import ANSWER
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import stored_heads
from tensorpiece.tasks.answering.objective import answering_objective
from tensorpiece.tasks.answering.preprocessor import AnsweringPreprocessor
from tensorpiece.tasks.answering.spans import IMPOSSIBLE, best_spans, best_windows, characters_of, word_bounds
from tensorpiece.tasks.base import TaskModel
from tensorpiece.tasks.infer_inputs import texts_to_infer
from tensorpiece.tasks.inference import Answers, Served, in_batches
from tensorpiece.tasks.options import WITH_OWN_TEMPLATE
from tensorpiece.tasks.serving import Request, float_outputs
from tensorpiece.tasks.tokenized_texts import TokenizedTexts
from tensorpiece.tasks.windows import question_windows
from tensorpiece.tokenizer.layer import recorded_options


@keras.saving.register_keras_serializable(package="tensorpiece")
class QuestionAnswerer(TaskModel):
    """Finds the span of a context that answers a question.

    It trains on `(question, context, answer, answer_start)`, or on ids with `start_positions` and `end_positions`. A
    call gives `[..., length, 2]` logits: that the answer starts at each token, and that it ends there.
    """

    task = ANSWER
    _followed_options = WITH_OWN_TEMPLATE
    _is_portable = True
    input_names = ("question", "context")
    _objective = answering_objective()

    def __init__(self, encoder: Encoder, read: Reader | None = None, **kwargs: Any) -> None:
        super().__init__(encoder, **kwargs)
        self._task_preprocessor = AnsweringPreprocessor(type(self).__name__, encoder)
        self._add_head(2, read)

    @classmethod
    def from_pretrained(cls, name_or_folder: Location, **options: Unpack[NetworkKeywords]) -> Self:
        """Loads a checkpoint with its head. It warns if the head is new.

        Args:
            name_or_folder: A checkpoint on the Hub or on disk, or at any address of `tf.io.gfile`.
            **options: Those of [`Encoder.from_pretrained`][tensorpiece.Encoder.from_pretrained].

        Returns:
            A `QuestionAnswerer`.

        Raises:
            ValueError: If a weight is missing or misshapen, or the checkpoint has a setting that isn't implemented. The
                error names it.
        """
        keywords: dict[str, Any] = dict(options)
        return stored_heads.load_model(cls, Pretrained(name_or_folder, keywords), keywords, {})

    def infer(
        self,
        question: TextLike,
        context: TextLike | None = None,
        *,
        handle_impossible_answer: bool = False,
        batch_size: int = BATCH_SIZE,
        jit_compile: bool | None = None,
    ) -> Answers:
        """Answers questions, in their order.

        Args:
            question: One question, or many. One question may go with many contexts.
            context: One context, or many. One context may go with many questions.
            handle_impossible_answer: Whether the answer is `""` where the model finds it likelier that there is none.
            batch_size: The most rows that the network reads at once, 32 by default.
            jit_compile: Whether to compile the network with XLA. By default only a model in int8 is compiled.

        Returns:
            A dict of NumPy arrays, or of tensors inside a graph. `answer`, `start`, `end` and `score` are `[batch]`.
            `start` and `end` count the context's characters. For a single text there is no batch axis.
        """
        texts = texts_to_infer(self._task_preprocessor, question=question, context=context)
        return self._server.infer(self._asking(handle_impossible_answer, jit_compile), texts, batch_size)

    def export(  # type: ignore[override]
        self,
        path: Location | None = None,
        format: str | None = None,
        *,
        handle_impossible_answer: bool = False,
        jit_compile: bool | None = None,
        portable: bool | None = None,
        warmup: bool = True,
        default_signature: str | None = None,
        verbose: bool | None = None,
        filepath: Location | None = None,
    ) -> None:
        """Writes a SavedModel that takes `question` and `context`, and gives what `infer` does.

        Unlike `infer`, the export needs as many questions as contexts. ONNX and LiteRT give no `answer`. It is the
        characters of the context from `start` to `end`.

        Args:
            path: The folder or the file to write, as in [`Model.export`][tensorpiece.Model.export].
            handle_impossible_answer: As in `infer`.
            jit_compile: As in `infer`.
            format: As in `Model.export`.
            portable: As in `Model.export`.
            warmup: As in `Model.export`.
            default_signature: As in `Model.export`.
            verbose: As in `Model.export`.
            filepath: As in `Model.export`.

        Raises:
            ValueError: If the format can't hold this model. The error names the part that it can't hold.
        """
        destination = self._destination(path, filepath, format, portable, warmup, default_signature, verbose)
        request = self._asking(handle_impossible_answer, destination.compiles(jit_compile))
        metadata = recorded_options(
            self.tokenizer, handle_impossible_answer=handle_impossible_answer, int8=self._backbone.is_int8
        )
        self._server.export(destination, request, metadata=metadata)

    def _asking(self, handle_impossible_answer: bool, jit_compile: bool | None) -> Request[bool]:
        may_decline = one_of("handle_impossible_answer", handle_impossible_answer, (True, False))
        return self._request(self.input_names, jit_compile, may_decline)

    def _serve(self, request: Request[bool], inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        tokenized = TokenizedTexts(self.tokenizer, inputs["context"])
        windows = question_windows(self.tokenizer, inputs["question"], tokenized)
        bounds = word_bounds(tokenized, windows)
        more = {"word_bounds": bounds, "has_word": bounds[:, 0] >= 0, "is_context": windows.tokens >= 0}
        rows = Rows(windows.rows.fields | more, windows.rows.splits)
        of_windows = in_batches(lambda batch: self._answers_of_windows(batch, request), rows)

        chosen = best_windows(of_windows["sum"], windows.texts)
        starts, ends, scores = (gather(of_windows[name], chosen) for name in ("start", "end", "score"))
        may_decline = request.static
        if may_decline:
            # As in the pipeline of transformers 4, "no answer" has its score from the window that doubts it most.
            no_answer = tf.math.unsorted_segment_min(of_windows["no_answer"], windows.texts, tf.size(chosen))
            starts = tf.where(scores >= no_answer, starts, 0)
            ends = tf.where(scores >= no_answer, ends, 0)
            scores = tf.maximum(scores, no_answer)
        answers = {"start": starts, "end": ends, "score": scores}
        if request.is_converted:
            return answers
        return {"answer": tokenized.text(starts + tokenized.origins, ends + tokenized.origins)} | answers

    def _answers_of_windows(self, batch: dict[str, tf.Tensor], request: Request) -> Served:
        logits = float_outputs(self._outputs, batch, request)
        spans = best_spans(logits, batch["has_word"])
        starts, ends = characters_of(spans, batch["word_bounds"])
        # Training points at a window's first token where it has no answer, so that token shares the probability.
        can_be_chosen = batch["is_context"] | tf.equal(tf.range(tf.shape(logits)[1]), 0)
        # `[windows, 2, width]`, for the start and the end.
        logits = tf.where(tf.expand_dims(can_be_chosen, 1), tf.transpose(logits, [0, 2, 1]), IMPOSSIBLE)
        probabilities = tf.nn.softmax(logits)
        chosen = tf.gather(probabilities, spans.columns, batch_dims=2)
        return {
            "sum": spans.sums,
            "start": starts,
            "end": ends,
            "score": tf.where(spans.exists, tf.reduce_prod(chosen, 1), 0),
            "no_answer": tf.reduce_prod(probabilities[:, :, 0], 1),
        }
