"""The `MaskedLM` model."""

from typing import Any, Self, Unpack

import keras
import tensorflow as tf

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common.files import Location
from tensorpiece.common.rows import gather, lengths_of
from tensorpiece.common.types import TextLike
from tensorpiece.encoder.keywords import NetworkKeywords
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.datasets import BATCH_SIZE
from tensorpiece.networks.blocks.context import NO_DROPOUT
from tensorpiece.networks.heads import MASKED
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import stored_heads
from tensorpiece.tasks.base import TaskModel
from tensorpiece.tasks.fill_mask.masks import mask_windows
from tensorpiece.tasks.fill_mask.preprocessor import MaskingPreprocessor
from tensorpiece.tasks.infer_inputs import texts_to_infer
from tensorpiece.tasks.inference import Answers, Served, in_batches, in_slices
from tensorpiece.tasks.options import WITH_OWN_TEMPLATE
from tensorpiece.tasks.serving import Request, float_outputs, without_nan
from tensorpiece.tokenizer.sequence.padding import padded_width

_GUESSES = 5
_LOGITS_AT_ONCE = 2**22


@keras.saving.register_keras_serializable(package="tensorpiece")
class MaskedLM(TaskModel):
    """Guesses the tokens that masks hide.

    It trains on ids, or on plain texts, which it masks afresh in each epoch. A call gives `[..., length, vocabulary]`
    logits.
    """

    task = MASKED
    _followed_options = WITH_OWN_TEMPLATE

    def __init__(self, encoder: Encoder, read: Reader | None = None, **kwargs: Any) -> None:
        super().__init__(encoder, **kwargs)
        if self.tokenizer.mask_token_id is None:
            raise ValueError("This tokenizer has no mask token. Name one with `mask_token=...` when loading it.")
        self._task_preprocessor = MaskingPreprocessor(type(self).__name__, encoder)
        self._add_head(None, read)

    @classmethod
    def from_pretrained(cls, name_or_folder: Location, **options: Unpack[NetworkKeywords]) -> Self:
        """Loads a checkpoint with its head. It warns if the head is new.

        Args:
            name_or_folder: A checkpoint on the Hub or on disk, or at any address of `tf.io.gfile`.
            **options: Those of [`Encoder.from_pretrained`][tensorpiece.Encoder.from_pretrained].

        Returns:
            A `MaskedLM`.

        Raises:
            ValueError: If a weight is missing or misshapen, or the checkpoint has a setting that isn't implemented. The
                error names it.
        """
        keywords: dict[str, Any] = dict(options)
        return stored_heads.load_model(cls, Pretrained(name_or_folder, keywords), keywords, {})

    def infer(self, text: TextLike, *, batch_size: int = BATCH_SIZE, jit_compile: bool | None = None) -> Answers:
        """Gives five guesses for each mask.

        Args:
            text: One text, or many.
            batch_size: The most rows that the network reads at once, 32 by default.
            jit_compile: Whether to compile the network with XLA. By default only a model in int8 is compiled.

        Returns:
            A dict of NumPy arrays, or of tensors inside a graph. `token_id`, `token` and `score` are `[batch, 5]`, for
            each text's first mask. `token_ids`, `tokens` and `scores` are `[batch, masks, 5]`, and `count` has each
            text's number of masks. Where there is no mask, they are -1, `""` and 0. For a single text there is no batch
            axis.
        """
        return self._server.infer(
            self._filling(jit_compile), texts_to_infer(self._task_preprocessor, text=text), batch_size
        )

    def export(  # type: ignore[override]
        self,
        path: Location | None = None,
        format: str | None = None,
        *,
        jit_compile: bool | None = None,
        portable: bool | None = None,
        warmup: bool = True,
        default_signature: str | None = None,
        verbose: bool | None = None,
        filepath: Location | None = None,
    ) -> None:
        """Writes a SavedModel that takes `text`, and gives what `infer` does.

        Args:
            path: The folder or the file to write, as in [`Model.export`][tensorpiece.Model.export].
            jit_compile: As in `infer`.
            format: Only `"tf_saved_model"`. This task has no ONNX or LiteRT export.
            portable: True is refused, as this task's export needs TF Text.
            warmup: As in `Model.export`.
            default_signature: As in `Model.export`.
            verbose: As in `Model.export`.
            filepath: As in `Model.export`.

        Raises:
            ValueError: If the format can't hold this model. The error names the part that it can't hold.
        """
        destination = self._destination(path, filepath, format, portable, warmup, default_signature, verbose)
        self._server.export(destination, self._filling(jit_compile))

    def _filling(self, jit_compile: bool | None) -> Request:
        return self._request(self.input_names, jit_compile)._replace(fills=(("token_ids", -1),))

    def _serve(self, request: Request, inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        rows, splits = mask_windows(self.tokenizer, inputs["text"])

        def states_at_masks(batch: dict[str, tf.Tensor]) -> tf.Tensor:
            return tf.boolean_mask(float_outputs(self._backbone.states, batch, request), batch["is_asked"])

        def best_guesses(start: tf.Tensor, stop: tf.Tensor) -> Served:
            logits = without_nan(tf.cast(self._head(states[start:stop], NO_DROPOUT), tf.float32))
            scores, guesses = tf.math.top_k(tf.nn.softmax(logits), _GUESSES)
            return {"token_id": guesses, "score": scores}

        states = in_batches(states_at_masks, rows)
        at_once = max(_LOGITS_AT_ONCE // self._backbone.network.embedding.rows, 1)
        found = in_slices(best_guesses, tf.shape(states)[0], lambda start: at_once)
        found["token"] = self.tokenizer.decode(found["token_id"][..., None])

        # `[texts, masks]`: each mask's number from 1, or 0 where there is none. The first column is always there.
        counts = lengths_of(splits)
        width = padded_width(splits, None, None)
        columns = tf.range(tf.maximum(width, 1))
        numbers = tf.where(columns < counts[:, None], splits[:-1, None] + columns + 1, 0)
        answers = {"count": counts}
        for name, fill in (("token_id", -1), ("token", ""), ("score", 0.0)):
            by_text = gather(tf.concat([tf.fill([1, _GUESSES], fill), found[name]], 0), numbers)
            answers |= {name: by_text[:, 0], f"{name}s": by_text[:, :width]}
        return answers
