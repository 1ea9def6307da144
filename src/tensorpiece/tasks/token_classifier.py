"""The `TokenClassifier` model."""

import os
from collections.abc import Mapping
from typing import Any, Self

import keras
import tensorflow as tf

from tensorpiece.data.elements import encodings
from tensorpiece.layers.encoder import Encoder
from tensorpiece.networks.families import TOKEN, Config
from tensorpiece.options import IGNORED_LABEL
from tensorpiece.rows import flatten, gather, join_rows, lengths_of, previous, row_ids, true_indices
from tensorpiece.sequence.padding import pad_rows, padded_width
from tensorpiece.tasks import feeding
from tensorpiece.tasks.headed import HeadedModel, chosen_labels, label_settings
from tensorpiece.tasks.inference import in_chunks
from tensorpiece.tasks.labels import label_ids, named, required
from tensorpiece.tasks.model import Outputs
from tensorpiece.tasks.reading import Reading, in_windows
from tensorpiece.text.steps import repair_table

_WORD_KEYS = ("words", "tokens")


@keras.saving.register_keras_serializable(package="tensorpiece")
class TokenClassifier(HeadedModel):
    """Entities. `infer` and the export give `label`, `start`, `end`, `score` and `text` for each, and `count`.

    A word has the tag of its first piece. Words with one tag make an entity, until a `B-` tag starts another.
    """

    task, label_keys = TOKEN, ("tags", "ner_tags", "labels", "label")

    def __init__(self, encoder: Encoder, labels: Any = (), **kwargs: Any) -> None:
        super().__init__(encoder, len(labels), **kwargs)
        self._labels = tuple(labels)

    @classmethod
    def from_pretrained(cls, name_or_folder: str | os.PathLike[str], labels: Any = None, **options: Any) -> Self:
        """Loads a checkpoint with its head and tags. Other `labels` get a new head."""

        def choose(config: Config, has_head: bool) -> tuple[dict[str, Any], bool]:
            names, is_new = chosen_labels(labels, config, has_head)
            return {"labels": names}, is_new

        return cls._load(name_or_folder, options, choose)

    @property
    def labels(self) -> list[str]:
        return list(self._labels)

    def _serve(self, *texts: tf.Tensor, **settings: Any) -> Outputs:
        reading = Reading(self.tokenizer, texts[0])
        windows = in_windows(self.tokenizer, reading.ids, reading.whole())
        logits = tf.boolean_mask(in_chunks(self._outputs, windows.features), windows.is_central)
        words = true_indices(reading.opens_word & ~reading.is_blank)
        shares, rows = tf.nn.softmax(gather(logits, words)), gather(reading.rows, words)
        starts, ends = (gather(bounds, words) for bounds in reading.word_bounds())
        tags = tf.argmax(shares, 1, tf.int32)

        kinds = [name[2:] if name.startswith(("B-", "I-")) else name for name in self._labels]
        kind = gather([kinds.index(name) for name in kinds], tags)
        begins = gather([name.startswith("B-") for name in self._labels], tags)
        opens = begins | tf.not_equal(kind, previous(kind)) | tf.not_equal(rows + 1, previous(rows + 1))
        groups, firsts = tf.cumsum(tf.cast(opens, tf.int32)) - 1, true_indices(opens)
        names = [name.split("-", 1)[-1] for name in self._labels]
        entities = true_indices(gather([name != "O" for name in names], gather(tags, firsts)))
        firsts = gather(firsts, entities)
        starts, ends, rows = (
            gather(starts, firsts),
            gather(tf.math.segment_max(ends, groups), entities),
            gather(rows, firsts),
        )
        found = {
            "label": named(names, gather(tags, firsts)),
            "start": starts - gather(reading.origins, rows),
            "end": ends - gather(reading.origins, rows),
            "score": gather(tf.math.segment_mean(tf.reduce_max(shares, 1), groups), entities),
            "text": reading.text(starts, ends),
        }
        splits = tf.searchsorted(rows, tf.range(tf.size(texts[0]) + 1))
        width = padded_width(splits, None, None)
        return {name: pad_rows(values, splits, width, 0, "right") for name, values in found.items()} | {
            "count": lengths_of(splits)
        }

    def _collation(self) -> dict[str, list[str]]:
        return {"per_token": ["y", *self.label_keys]}

    def _is_single(self, element_spec: Any, labelled: bool) -> bool:
        has_words = self._split(element_spec)[1] is not None or self._words_in(self._split(element_spec)[0]) is not None
        if has_words and not any(encodings(element_spec)):
            return (self._words(self._split(element_spec)[0]).shape.rank or 1) < 2
        return super()._is_single(element_spec, labelled)

    def _words_in(self, inputs: Any) -> Any:
        if isinstance(inputs, Mapping):
            return feeding.pick(inputs, *_WORD_KEYS)
        return inputs if hasattr(inputs, "shape") and inputs.shape.rank == 2 else None

    def _words(self, inputs: Any) -> Any:
        words = feeding.pick(inputs, *_WORD_KEYS, "text") if isinstance(inputs, Mapping) else inputs
        if getattr(words, "dtype", None) != tf.string or words.shape.rank == 0:
            raise ValueError(
                f"A TokenClassifier trains on `(words, tags)`: two lists for each sentence. Received: {inputs}"
            )
        return words

    def _unlabelled(self, batch: Any) -> Any:
        words = self._words_in(self._split(batch)[0])
        return super()._unlabelled(batch) if words is None else _sentences(*flatten(words))[0]

    def _check_labels(self, inputs: Any, labels: Any) -> None:
        if not any(encodings(inputs)):
            self._word_tags(inputs, labels)

    def _word_tags(self, inputs: Any, labels: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """All the words, their splits, and the id of each one's tag."""
        words, labels = self._words(inputs), self._require_labels(labels, "`(words, tags)`")
        if (words.shape.rank, labels.shape.rank) != (2, 2):
            raise ValueError(
                f"Each sentence needs a list of words and a list of tags. Their shapes: {words.shape}, {labels.shape}"
            )
        (words, splits), (tags, tag_splits) = flatten(words), flatten(labels)
        counts = tf.stack([lengths_of(splits), lengths_of(tag_splits)], 1)
        tags = required(
            tags,
            counts[counts[:, 0] != counts[:, 1]][:1],
            "A sentence needs one tag for each word. Its words and tags:",
        )
        ids = label_ids(tags, self.labels, blank_is_padding=True)
        if tags.dtype == tf.string:  # A padded batch has "" for both.
            ids = required(ids, words[(ids < 0) & tf.not_equal(words, "")][:3], "These words have no tag:")
        return words, splits, ids

    def _example_maker(self) -> Any:
        inside = ["I-" + name[2:] if name.startswith("B-") else name for name in self._labels]
        continuations = [self._labels.index(name) if name in self._labels else own for own, name in enumerate(inside)]

        def examples(inputs: Any, labels: Any) -> tuple[Any, Any, Any]:
            """Words are joined and read as `infer` reads a text. Where it finds several in one, the rest are inside."""
            if any(encodings(inputs)):
                labels = label_ids(self._require_labels(labels, "ids with a label for each"), self.labels, True)
                dense = labels.to_tensor(IGNORED_LABEL) if isinstance(labels, tf.RaggedTensor) else labels
                return self._tokens(self._coerced(inputs)), dense, None
            words, splits, tags = self._word_tags(inputs, labels)
            texts, word_starts = _sentences(words, splits)
            reading = Reading(self.tokenizer, texts)
            word_starts += gather(reading.origins, row_ids(splits))
            firsts = true_indices(reading.opens_word & ~reading.is_blank)
            owners = tf.searchsorted(word_starts, gather(reading.starts, firsts), side="right") - 1
            tags = gather(tags, owners)
            is_later = tf.equal(owners + 1, previous(owners + 1)) & (tags >= 0)
            tags = tf.where(is_later, gather(continuations, tf.maximum(tags, 0)), tags)
            by_token = tf.tensor_scatter_nd_update(
                tf.fill([tf.size(reading.ids) + 1], IGNORED_LABEL), firsts[:, None] + 1, tags
            )
            windows = in_windows(self.tokenizer, reading.ids, reading.whole())
            return (
                windows.features,
                gather(by_token, tf.where(windows.is_central, windows.tokens + 1, 0)),
                windows.texts,
            )

        return examples

    def _settings(self) -> dict[str, Any]:
        return {"labels": self.labels}

    def _config_settings(self) -> Config:
        return label_settings(self.labels)


def _sentences(words: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row's words with spaces between, and the character at which each word starts."""
    words, rows = repair_table().apply(words), row_ids(splits)
    is_word = tf.cast(tf.not_equal(words, ""), tf.int32)
    earlier = tf.cumsum(is_word, exclusive=True)
    has_space = is_word * (earlier - gather(earlier, gather(splits, rows))) > 0
    spaced = tf.strings.join([tf.where(has_space, " ", ""), words])
    starts = tf.cumsum(tf.strings.length(spaced, "UTF8_CHAR"), exclusive=True)
    return join_rows(spaced, splits), starts - gather(starts, gather(splits, rows))
