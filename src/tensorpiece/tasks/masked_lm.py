"""The `MaskedLM` model."""

import json
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.data.elements import encodings
from tensorpiece.layers.encoder import Encoder, insides
from tensorpiece.layers.masker import Masker
from tensorpiece.networks.families import MASKED
from tensorpiece.options import IGNORED_LABEL
from tensorpiece.rows import lengths_of, row_ids
from tensorpiece.sequence.truncation import Span
from tensorpiece.tasks.headed import HeadedModel
from tensorpiece.tasks.inference import in_chunks
from tensorpiece.tasks.model import Outputs
from tensorpiece.tasks.reading import framed, in_windows, room_in, token_ids

_GUESSES = 5


@keras.saving.register_keras_serializable(package="tensorpiece")
class MaskedLM(HeadedModel):
    """Fills in each text's first mask. `infer` and the export give the five best `token_id`, `token` and `score`.

    A text with no mask gets -1, "" and 0. It trains on plain texts, which it masks afresh in each epoch.
    """

    task, label_keys = MASKED, ("labels",)

    def __init__(self, encoder: Encoder, **kwargs: Any) -> None:
        super().__init__(encoder, None, **kwargs)
        if not json.loads(insides(encoder)[1].config_json).get("tie_word_embeddings", True):
            raise ValueError("tensorpiece doesn't implement this checkpoint's tie_word_embeddings=False.")
        if self.tokenizer.mask_token_id is None:
            raise ValueError("This tokenizer has no mask token. Name one with `mask_token=...` when loading it.")

    def _outputs(self, tokens: dict[str, Any], training: bool | None = None) -> Any:
        return self._logits(self._states(tokens, training)["last_hidden_state"], training)

    def _logits(self, states: Any, training: bool | None) -> Any:
        return self._head.apply(states, training, insides(self.encoder)[0].embeddings.words.table)

    def _serve(self, *texts: tf.Tensor, **settings: Any) -> Outputs:
        fields, splits = token_ids(self.tokenizer, texts[0], split_special_tokens=False)
        ids, lengths, room = fields["input_ids"], lengths_of(splits), room_in(self.tokenizer)
        places = tf.where(tf.equal(ids, self.tokenizer.mask_token_id), tf.range(tf.size(ids)), tf.int32.max)
        masks = tf.math.unsorted_segment_min(places, row_ids(splits), tf.size(lengths))
        has_mask = masks < tf.int32.max
        # Of a text that is too long, the part around the mask is read.
        skipped = tf.clip_by_value(masks - splits[:-1] - room // 2, 0, tf.maximum(lengths - room, 0))
        span = Span(splits[:-1] + skipped, tf.where(has_mask, tf.minimum(lengths, room), 0))
        features, tokens = framed(self.tokenizer, ids, [span])

        def state_at_mask(rows: dict[str, tf.Tensor]) -> tf.Tensor:
            return tf.gather(self._states(rows, False)["last_hidden_state"], rows["column"], batch_dims=1)

        states = in_chunks(state_at_mask, features | {"column": tf.argmax(tf.equal(tokens, masks[:, None]), 1)})
        scores, guesses = tf.math.top_k(tf.nn.softmax(tf.cast(self._logits(states, False), tf.float32)), _GUESSES)
        guesses = tf.where(has_mask[:, None], guesses, -1)
        return {
            "token_id": guesses,
            "token": self.tokenizer.decode(guesses[..., None]),
            "score": tf.where(has_mask[:, None], scores, 0),
        }

    def _collation(self) -> dict[str, list[str]]:
        return {"per_token": ["y", *self.label_keys]}

    def _example_maker(self) -> Any:
        masker = Masker(self.tokenizer)

        def examples(inputs: Any, labels: Any) -> tuple[Any, Any, Any]:
            if any(encodings(inputs)):
                tokens, owners = self._tokens(self._coerced(inputs)), None
            elif labels is not None:
                raise ValueError("A MaskedLM trains on plain texts, which it masks itself. Drop the labels.")
            else:
                fields, splits = token_ids(self.tokenizer, self._coerced(inputs))
                whole = Span(splits[:-1], lengths_of(splits))
                tokens, _, owners, _ = in_windows(self.tokenizer, fields["input_ids"], whole, overlap=False)
            if labels is None:
                tokens = masker(tokens)
                labels = tokens.pop("labels")
            return tokens, labels.to_tensor(IGNORED_LABEL) if isinstance(labels, tf.RaggedTensor) else labels, owners

        return examples
