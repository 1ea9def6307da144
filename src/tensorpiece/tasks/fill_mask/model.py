"""The `MaskedLM` model."""

import warnings
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common.rows import lengths_of, row_ids, row_sums
from tensorpiece.encoder.layer import Encoder
from tensorpiece.networks.backbone import Mode
from tensorpiece.networks.blocks.context import NO_DROPOUT
from tensorpiece.networks.heads import MASKED
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import stored_heads
from tensorpiece.tasks.base import Location, TaskModel
from tensorpiece.tasks.datasets import BATCH_SIZE
from tensorpiece.tasks.fill_mask.parser import MaskingParser
from tensorpiece.tasks.inference import Answers, Served, a_few_rows_at_a_time
from tensorpiece.tasks.serving import Request
from tensorpiece.tasks.tokenized_texts import token_ids
from tensorpiece.tasks.windows import encoder_inputs, room_in
from tensorpiece.tokenizer.sequence.truncation import Span

_GUESSES = 5


@keras.saving.register_keras_serializable(package="tensorpiece")
class MaskedLM(TaskModel):
    """Fills in each text's first mask. `infer` and the export give the five best `token_id`, `token` and `score`.

    A text with no mask gets -1, "" and 0. It trains on plain texts, which it masks afresh in each epoch.
    """

    task = MASKED

    def __init__(self, encoder: Encoder, read: Reader | None = None, **kwargs: Any) -> None:
        super().__init__(encoder, **kwargs)
        if self.tokenizer.mask_token_id is None:
            raise ValueError("This tokenizer has no mask token. Name one with `mask_token=...` when loading it.")
        self._parser = MaskingParser(type(self).__name__, encoder)
        self._add_head(None, read)

    @classmethod
    def from_pretrained(cls, name_or_folder: Location, **options: Any) -> Self:
        """Loads a checkpoint with its head. `options` are those of `Encoder.from_pretrained`."""
        return stored_heads.load_model(cls, Pretrained(name_or_folder, options), options, {})

    def infer(self, text: Any, *, batch_size: int = BATCH_SIZE, jit_compile: bool | None = None) -> Answers:
        """The guesses for the first mask of one text or many, as NumPy arrays in their order."""
        texts, is_single = self._texts(text=text)
        answers = self._answers(self._request(texts, jit_compile, counts_masks=True), texts, is_single, batch_size)
        if several := np.count_nonzero(answers.pop("masks") > 1):
            warnings.warn(
                f"{several} of the texts have more than one mask, and only the first of each is filled. Fill it in "
                "and ask again, or call the model for the logits of all masks.",
                stacklevel=2,
            )
        return answers

    def export(self, path: Location, *, jit_compile: bool | None = None, verbose: bool | None = None) -> None:
        """Writes a SavedModel that takes `text`, and gives what `infer` does."""
        self._export(path, self._request(self.input_names, jit_compile, counts_masks=False), verbose)

    def _serve(self, request: Request, inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        fields, splits = token_ids(self.tokenizer, inputs["text"], split_special_tokens=False)
        ids = fields["input_ids"]
        lengths = lengths_of(splits)
        is_mask = tf.equal(ids, self.tokenizer.mask_token_id)
        places = tf.where(is_mask, tf.range(tf.size(ids)), tf.int32.max)
        first_masks = tf.math.unsorted_segment_min(places, row_ids(splits), tf.size(lengths))
        has_mask = first_masks < tf.int32.max
        # Of a text that is too long, the part around the mask is read.
        room = room_in(self.tokenizer)
        skipped = tf.clip_by_value(first_masks - splits[:-1] - room // 2, 0, tf.maximum(lengths - room, 0))
        span = Span(splits[:-1] + skipped, tf.where(has_mask, tf.minimum(lengths, room), 0))
        features, tokens = encoder_inputs(self.tokenizer, ids, [span])

        def state_at_mask(rows: dict[str, tf.Tensor]) -> tf.Tensor:
            states = self._backbone.states(rows, Mode(compiled=request.jit_compile))[-1]
            return tf.gather(states, rows["column"], batch_dims=1)

        columns = tf.argmax(tf.equal(tokens, first_masks[:, None]), 1)
        logits = self._head(a_few_rows_at_a_time(state_at_mask, features | {"column": columns}), NO_DROPOUT)
        scores, guesses = tf.math.top_k(tf.nn.softmax(tf.cast(logits, tf.float32)), _GUESSES)
        guesses = tf.where(has_mask[:, None], guesses, -1)
        answers = {
            "token_id": guesses,
            "token": self.tokenizer.decode(guesses[..., None]),
            "score": tf.where(has_mask[:, None], scores, 0),
        }
        if dict(request.static)["counts_masks"]:
            answers["masks"] = row_sums(is_mask, splits)
        return answers
