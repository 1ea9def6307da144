"""The `TokenClassifier` model."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

import keras
import tensorflow as tf

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common.arguments import one_of
from tensorpiece.common.files import Location
from tensorpiece.common.rows import flatten, gather, lengths_of, totals_before, true_indices
from tensorpiece.common.strings import as_strings
from tensorpiece.common.types import Json, TextLike
from tensorpiece.encoder.keywords import ClassifierKeywords
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.datasets import BATCH_SIZE
from tensorpiece.networks.heads import TOKEN
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import stored_heads
from tensorpiece.tasks.base import TaskModel
from tensorpiece.tasks.classes import LabelNames, LabelSet, labels_as_metadata
from tensorpiece.tasks.infer_inputs import InferInputs, texts_to_infer
from tensorpiece.tasks.inference import Answers, Served, in_batches
from tensorpiece.tasks.options import WITH_OWN_TEMPLATE
from tensorpiece.tasks.serving import Request, float_outputs
from tensorpiece.tasks.tagging.objective import tagging_objective
from tensorpiece.tasks.tagging.preprocessor import Pieces, TaggingPreprocessor, checked_words, read_words
from tensorpiece.tasks.tokenized_texts import TokenizedTexts
from tensorpiece.tasks.windows import entity_windows
from tensorpiece.tokenizer.layer import recorded_options
from tensorpiece.tokenizer.sequence.padding import pad_rows, padded_width


@keras.saving.register_keras_serializable(package="tensorpiece")
class TokenClassifier(TaskModel):
    """Tags words, and groups the tags into entities.

    It trains on `(words, tags)`, or on ids with a label for each token. A call gives `[..., length, tags]` logits. A
    word has the tag of its first piece. The tags' scheme, such as BIO or BIOES, says which words make one entity.
    """

    task = TOKEN
    _followed_options = WITH_OWN_TEMPLATE
    _is_portable = True
    _task_preprocessor: TaggingPreprocessor

    def __init__(
        self,
        encoder: Encoder,
        labels: Sequence[str] = (),
        integer_labels: bool = False,
        read: Reader | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(encoder, **kwargs)
        self._task_preprocessor = TaggingPreprocessor(type(self).__name__, encoder, LabelSet(labels, integer_labels))
        self._objective = tagging_objective(list(labels))
        self._add_head(len(labels), read)

    @classmethod
    def from_pretrained(
        cls, name_or_folder: Location, labels: LabelNames | None = None, **options: Unpack[ClassifierKeywords]
    ) -> Self:
        """Loads a checkpoint with its head. It warns if the head is new.

        Args:
            name_or_folder: A checkpoint on the Hub or on disk, or at any address of `tf.io.gfile`.
            labels: The names of the labels, their integers, or their number. By default they are the checkpoint's.
                If they differ from those, the model gets a new, untrained output layer.
            **options: Those of [`Encoder.from_pretrained`][tensorpiece.Encoder.from_pretrained]. Also transformers'
                `num_labels`, `id2label` and `label2id`. An `id2label` of the checkpoint's size only renames its labels.

        Returns:
            A `TokenClassifier`.

        Raises:
            ValueError: If a weight is missing or misshapen, or the checkpoint has a setting that isn't implemented. The
                error names it.
        """
        keywords: dict[str, Any] = dict(options)
        pretrained = Pretrained(name_or_folder, keywords)
        chosen = stored_heads.chosen_labels(pretrained, cls, labels, keywords)
        own = {"labels": chosen.names, "integer_labels": chosen.are_integers}
        return stored_heads.load_model(cls, pretrained, keywords, own, chosen.need_new_layer)

    @property
    def labels(self) -> list[str]:
        """The names of the labels, in the order of the logits."""
        return list(self._task_preprocessor.classes.names)

    def infer(
        self,
        text: TextLike,
        *,
        is_split_into_words: bool = False,
        batch_size: int = BATCH_SIZE,
        jit_compile: bool | None = None,
    ) -> Answers:
        """Finds the entities of texts, in their order.

        Args:
            text: One text, or many.
            is_split_into_words: Whether each text is a list of words. It adds `tags`, which is `[batch, words]`.
            batch_size: The most rows that the network reads at once, 32 by default.
            jit_compile: Whether to compile the network with XLA. By default only a model in int8 is compiled.

        Returns:
            A dict of NumPy arrays, or of tensors inside a graph. `label`, `start`, `end`, `score` and `text` are
            `[batch, entities]`. `count` is `[batch]`, and says how many of a row's places are real. For a single text
            there is no batch axis.
        """
        is_table = (
            isinstance(text, Mapping | tf.data.Dataset) or hasattr(text, "columns") or hasattr(text, "column_names")
        )
        if not one_of("is_split_into_words", is_split_into_words, (True, False)) or is_table:
            texts = texts_to_infer(self._task_preprocessor, text=text)
        else:
            words = as_strings("text", text, as_words=True)
            is_single = words.shape.rank == 1 and words.shape[0] != 0
            if words.shape.rank == 1:
                words = words[None] if is_single else tf.zeros([0, 0], tf.string)
            texts = InferInputs({"words": checked_words(words)}, is_single)
        if is_split_into_words and "words" not in texts.columns:
            raise ValueError("`is_split_into_words=True` needs a list of words for each text. Received whole texts.")
        request = self._request(["text"], jit_compile)._replace(takes_words="words" in texts.columns)
        return self._server.infer(request, texts, batch_size)

    def export(  # type: ignore[override]
        self,
        path: Location | None = None,
        format: str | None = None,
        *,
        is_split_into_words: bool = False,
        jit_compile: bool | None = None,
        portable: bool | None = None,
        warmup: bool = True,
        default_signature: str | None = None,
        verbose: bool | None = None,
        filepath: Location | None = None,
    ) -> None:
        """Writes a SavedModel that takes `text`, and gives what `infer` does.

        ONNX and LiteRT give no `text`, and give `label_id` for `label`. The file's metadata has the names in `labels`.

        Args:
            path: The folder or the file to write, as in [`Model.export`][tensorpiece.Model.export].
            is_split_into_words: Whether `text` has a row of words for each text, padded with `""`.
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
        if one_of("is_split_into_words", is_split_into_words, (True, False)):
            destination.require_default("`is_split_into_words=True`")
        request = self._request(["text"], destination.compiles(jit_compile))._replace(takes_words=is_split_into_words)
        metadata = recorded_options(
            self.tokenizer, is_split_into_words=is_split_into_words, int8=self._backbone.is_int8
        )
        if destination.is_converted:
            metadata["labels"] = json.dumps(self._task_preprocessor.scheme.entity_names)
        self._server.export(destination, request, metadata=metadata)

    def _serve(self, request: Request, inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        texts = inputs["text"]
        if request.takes_words:
            tokenized, pieces = read_words(self.tokenizer, *flatten(texts))
        else:
            tokenized = TokenizedTexts(self.tokenizer, texts)
        windows = entity_windows(self.tokenizer, tokenized)

        def central_logits(batch: dict[str, tf.Tensor]) -> tf.Tensor:
            logits = tf.reshape(float_outputs(self._outputs, batch, request), [-1, len(self.labels)])
            return gather(logits, true_indices(tf.reshape(batch["is_central"], [-1])))

        logits = in_batches(central_logits, windows.rows)
        first_tokens = true_indices(tokenized.opens_word & ~tokenized.is_blank)
        probabilities = tf.nn.softmax(gather(logits, first_tokens))
        answers = self._entities(tokenized, first_tokens, probabilities, request)
        if request.takes_words:
            answers["tags"] = self._word_tags(texts, pieces, tf.argmax(probabilities, 1, tf.int32))
        return answers

    def _entities(
        self, tokenized: TokenizedTexts, first_tokens: tf.Tensor, probabilities: tf.Tensor, request: Request
    ) -> Served:
        """From `[words, tags]` probabilities. The outputs are `[texts, entities]`."""
        scheme = self._task_preprocessor.scheme
        tags = tf.argmax(probabilities, 1, tf.int32)
        rows = gather(tokenized.rows, first_tokens)
        word_starts, word_ends = (gather(bounds, first_tokens) for bounds in tokenized.word_bounds())

        # A run is an entity, or the words between two entities.
        opens = scheme.opens(tags, rows)
        runs = tf.cumsum(tf.cast(opens, tf.int32)) - 1
        first_words = true_indices(opens & scheme.is_entity(tags))
        entities = gather(runs, first_words)
        starts = gather(word_starts, first_words)
        count = tf.size(runs)
        ends = gather(tf.math.unsorted_segment_max(word_ends, runs, count), entities)
        sums = tf.math.unsorted_segment_sum(tf.reduce_max(probabilities, 1), runs, count)
        sizes = lengths_of(tf.concat([true_indices(opens), [count]], 0))
        rows = gather(rows, first_words)
        found = {
            "start": starts - gather(tokenized.origins, rows),
            "end": ends - gather(tokenized.origins, rows),
            "score": gather(sums, entities) / tf.cast(gather(sizes, entities), tf.float32),
        }
        counts = tf.scatter_nd(tf.expand_dims(rows, 1), tf.ones_like(rows), tf.shape(tokenized.origins))
        splits = totals_before(counts)
        width = padded_width(splits, None, None)
        names = scheme.entity_names
        if request.is_converted:
            label_ids = gather([names.index(name) for name in names], gather(tags, first_words))
            answers = {"label_id": pad_rows(label_ids, splits, width, -1, "right")}
        else:
            found = {"label": gather(tf.constant(names), gather(tags, first_words)), **found}
            found["text"] = tokenized.text(starts, ends)
            answers = {}
        answers |= {name: pad_rows(values, splits, width, 0, "right") for name, values in found.items()}
        return answers | {"count": counts}

    def _word_tags(self, words: tf.Tensor, pieces: Pieces, piece_tags: tf.Tensor) -> tf.Tensor:
        """A tag for each of `[texts, words]`. A word with no token is outside any entity, and padding gets ""."""
        tags = self._task_preprocessor.scheme.of_words(piece_tags[pieces.is_first], piece_tags[pieces.is_last])
        untagged = tf.where(tf.equal(tf.reshape(words, [-1]), ""), "", "O" if "O" in self.labels else "")
        places = pieces.words[pieces.is_first][:, None]
        return tf.reshape(
            tf.tensor_scatter_nd_update(untagged, places, self._task_preprocessor.classes.named(tags)), tf.shape(words)
        )

    def _weight_metadata(self) -> Json:
        return labels_as_metadata(self.labels)

    def _settings(self) -> Json:
        return {"labels": self.labels, "integer_labels": self._task_preprocessor.classes.are_integers}

    def _head_config(self) -> Json:
        return stored_heads.label_config(self.labels, self._task_preprocessor.classes.are_integers)
