"""The examples of `TextGenerator`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tensorpiece.batching.collation import shifted_right
from tensorpiece.common.columns import Column, assert_none
from tensorpiece.common.rows import flatten, gather
from tensorpiece.common.types import Data, Nest
from tensorpiece.encoder.layer import Encoder, backbone_of
from tensorpiece.generation.problem import is_among
from tensorpiece.model.preprocessor import Examples, ReadOptions
from tensorpiece.networks.backbone import Tokens
from tensorpiece.tasks.preprocessor import Batch, ElementParts, TaskPreprocessor, vocabulary_labels
from tensorpiece.tasks.text_generation import messages
from tensorpiece.tasks.text_generation.lengths import Lengths, if_fitting
from tensorpiece.tasks.text_generation.pairs import Pairs
from tensorpiece.tasks.text_generation.prompts import Prompts
from tensorpiece.tasks.text_generation.ragged_ids import masked, places_of, ragged_ids, side_by_side
from tensorpiece.tasks.windows import consecutive_windows
from tensorpiece.tokenizer.loading.chat import Chat
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.spec_layer import definition_of

_SOURCE_KEYS = ("source", "prompt", "text")
_TARGET_KEYS = ("target", "completion", "text_target", "labels")
# Without a target the loss would be on the source, and these keys show that it isn't meant to be.
_LIKE_PAIRS = (
    "source|prompt|(summar|repl)(y|ies)|(answer|response|output|translation|continuation|completion|solution)s?"
    "|highlights|assistant|chosen"
)


class SpecialTokens(NamedTuple):
    decoder_start: int | None  # For training a network with an encoder.
    first: int  # The prompt for an empty text.
    ends: tuple[int, ...]  # The first of them ends a target.
    pad: int
    generation_start: int | None = None  # What the decoder starts from when it generates.


class GenerationPreprocessor(TaskPreprocessor):
    splits_texts = True
    description = "`(source, target)`, the keys 'source' and 'target', ids with 'labels', or for a decoder plain texts"
    optional_text_keys = ("target",)
    id_keys = ("input_ids", "attention_mask", "decoder_input_ids", "decoder_attention_mask", "document_ids")
    label_keys = _TARGET_KEYS
    like_inputs = r"text_?(pair|b|2)|conversations?|system|targets|target_text|(completion|assistant|loss)_masks?"

    def __init__(
        self, model_name: str, encoder: Encoder, special: SpecialTokens, chat: Chat | None, lengths: Lengths
    ) -> None:
        super().__init__(model_name, encoder)
        self._network = backbone_of(encoder).network
        self._has_encoder = self._network.decoder is not self._network.body
        self._special = special
        self._chat = chat
        self._lengths = lengths
        self.prompts = Prompts(self.tokenizer, chat, special.first, lengths)
        self._pairs = Pairs(self.tokenizer, self.prompts, lengths, chat, special.ends)
        spec, options = definition_of(self.tokenizer)
        self._target_frame = spec.template.frame(False, options.add_special_tokens).runs
        if self.prompts.least_length > lengths.source:
            raise ValueError(
                f"`max_source_length={lengths.source}` leaves no room beside the template's "
                f"{self.prompts.least_length - 1} tokens. Raise it."
            )

    def convert(self, name: str, values: Data, class_names: list[str] | None) -> Nest:
        return messages.message_columns(values) if name == "messages" else super().convert(name, values, None)

    def name_columns(self, element: Nest, options: ReadOptions) -> Examples:
        parts = self.split(element)
        table = parts.inputs if isinstance(parts.inputs, Mapping) else {}
        if not options.with_labels and not table and getattr(parts.labels, "dtype", None) == tf.string:
            parts = ElementParts((parts.inputs, parts.labels))  # `predict` gives the logits for these targets.
        inputs = self._inputs(parts.inputs)
        needs_labels = "roles" not in inputs and (self._has_encoder or (self._chat is not None and "text" in inputs))
        examples = self.examples(parts, inputs, options, needs_labels=needs_labels)
        if options.with_labels and ("target" in inputs or ("roles" in inputs and examples.labels)):
            raise self.wrong_form("Pass the targets once.")
        if options.with_labels and not examples.labels and "text" in inputs:
            has_text_labels = "label" in table and getattr(table["label"], "dtype", None) == tf.string
            self.refuse_unread(table, [], f"{_LIKE_PAIRS}|label" if has_text_labels else _LIKE_PAIRS)
        return examples

    def _inputs(self, given: Nest) -> dict[str, Any]:
        if tf.is_tensor(given) and given.dtype.is_integer and given.shape[:1] != [0]:  # The blocks of `pack`.
            return {"input_ids": given}
        if not isinstance(given, Mapping) or "input_ids" in given:
            return self.inputs(given)
        key = self.pick(given, (*_SOURCE_KEYS, "messages"))
        if key is None:
            raise self.wrong_keys(given, ["source", "target"])
        return messages.message_inputs(given[key]) if key == "messages" else {"text": self.texts(given[key], key)}

    def check(self, examples: Examples, options: ReadOptions) -> Examples:
        if "roles" in examples.inputs:
            question, answer = messages.question_and_answer(examples.inputs, self._chat, options.with_labels)
            return examples._replace(inputs={"text": question}, labels={"label": answer} if options.with_labels else {})
        inputs = self.one_row_each(examples.inputs)
        if self._has_encoder and "document_ids" in inputs:
            raise ValueError("A network with an encoder takes no 'document_ids'. Give it sources and targets.")
        if "input_ids" in inputs and "document_ids" not in inputs and options.with_labels:
            sizes = tf.reduce_sum(self._sources(inputs)["attention_mask"], 1)
            ids = if_fitting(inputs["input_ids"], sizes, self._lengths.positions, examples.rows, "row", "Truncate it.")
            inputs = inputs | {"input_ids": ids}
        labels = self._targets(inputs, examples.labels["label"]) if examples.labels else {}
        return examples._replace(inputs=inputs, labels=labels)

    def _targets(self, inputs: dict[str, Any], given: Column) -> dict[str, Column]:
        if "text" in inputs:
            if given.dtype != tf.string:
                raise ValueError(f"Beside texts, the targets must be texts too. Received {given.dtype.name}.")
            return {"label": self.one_text_each("target", given)}
        if given.shape.rank != 2:
            raise ValueError(
                f"With `input_ids`, the labels are a row of ids for each example. Their shape: {given.shape}"
            )
        checked = {"label": vocabulary_labels(given, self._network.embedding.rows)}
        if not self._has_encoder:
            checked["is_aligned"] = _are_aligned(inputs, checked["label"])
        return checked

    def batch(self, examples: Examples) -> Batch:
        if self._special.decoder_start != self._special.generation_start:
            raise ValueError(
                f"This checkpoint's decoder_start_token_id is {self._special.decoder_start} in config.json, which "
                f"training follows, and {self._special.generation_start} in generation_config.json, which generation "
                "follows. Make them agree."
            )
        inputs = examples.inputs
        labels = examples.labels.get("label")
        if "text" in inputs and labels is None:
            return self._plain_batch(inputs["text"])
        if "text" in inputs:
            return self._pair_batch(inputs["text"], labels, examples.rows)
        if self._has_encoder:
            targets = _dense(labels, IGNORED_LABEL)
            return Batch(self._sources(inputs) | self._decoder_inputs(inputs, targets), targets)
        tokens = self._sources(inputs)
        if labels is None:
            return _next_token_batch(tokens, tokens["input_ids"])
        if "document_ids" in tokens:
            problem = "Beside 'document_ids', each label must be its own token's id or -100. Rows where it isn't:"
            targets = assert_none(
                _dense(labels, IGNORED_LABEL), tf.where(~examples.labels["is_aligned"])[:1, 0], problem
            )
            return _next_token_batch(tokens, targets)

        def joined() -> tuple[Tokens, tf.Tensor]:
            sources = masked(tokens["input_ids"], tokens["attention_mask"] > 0)
            return _one_after_the_other(sources, self._as_decoder_targets(_dense(labels, IGNORED_LABEL)))

        is_aligned = tf.reduce_all(examples.labels["is_aligned"])
        return _next_token_batch(*tf.cond(is_aligned, lambda: (tokens, _dense(labels, IGNORED_LABEL)), joined))

    def tokens(self, inputs: Mapping[str, Nest], ragged: bool = False) -> Tokens:
        """For a call and `predict`."""
        if "input_ids" in inputs:
            return self._sources(inputs) | (self._decoder_inputs(inputs, None) if self._has_encoder else {})
        shape = tf.shape(inputs["text"])
        texts = tf.reshape(inputs["text"], [-1])
        rows = inputs.get("rows", tf.range(tf.size(texts)))
        if "target" in inputs:
            tokens = self._pair_batch(texts, tf.reshape(inputs["target"], [-1]), rows).tokens
        else:
            tokens = self.tokens(_padded(self.prompts.within(self.prompts.text_ids(texts), self._lengths.source, rows)))
        if inputs["text"].shape.rank == 1:
            return tokens
        return {name: tf.reshape(ids, tf.concat([shape, tf.shape(ids)[1:]], 0)) for name, ids in tokens.items()}

    def count_rows(self, examples: Examples) -> int:
        lengths = self._lengths
        if (
            "text" in examples.inputs
            and examples.labels
            and not (lengths.truncates_sources and lengths.truncates_targets)
        ):
            sizes = tf.strings.length(examples.inputs["text"]) + tf.strings.length(examples.labels["label"])
            if tf.reduce_max(sizes) > min(lengths.source, lengths.target) // 2:
                return self.lay_out_all(examples)  # It refuses a row now, and not in the middle of an epoch.
        return super().count_rows(examples)

    def make_inputs(self, examples: Examples, training: bool = False) -> Tokens:
        return self.tokens(examples.inputs | {"rows": examples.rows})

    def _sources(self, features: Mapping[str, Column]) -> dict[str, tf.Tensor]:
        ids = features["input_ids"]
        if "attention_mask" in features:
            mask = features["attention_mask"]
        elif isinstance(ids, tf.RaggedTensor) or self._special.pad in self._special.ends:
            mask = tf.ones_like(ids)  # An end token that also pads is real here, as between the texts of `pack`.
        else:
            mask = tf.not_equal(tf.cast(ids, tf.int32), self._special.pad)
        tokens = {"input_ids": _dense(ids, 0), "attention_mask": _dense(mask, 0)}
        return tokens | {name: _dense(features[name], -1) for name in features.keys() & {"document_ids"}}

    def _decoder_inputs(self, features: Mapping[str, Column], labels: tf.Tensor | None) -> dict[str, tf.Tensor]:
        start = self._special.decoder_start
        assert start is not None  # Only a network with an encoder has separate inputs for its decoder.
        if "decoder_input_ids" not in features:
            if labels is None:
                labels = tf.zeros([tf.shape(_dense(features["input_ids"], 0))[0], 1], tf.int32)
            # A row reaches from its first label to its last, so that padding may be on either side.
            is_label = tf.cast(labels >= 0, tf.int32)
            mask = tf.cast((tf.cumsum(is_label, 1) > 0) & (tf.cumsum(is_label, 1, reverse=True) > 0), tf.int32)
            known = tf.where(labels < 0, self._special.pad, labels)
            return {
                "decoder_input_ids": shifted_right(known, mask, start, self._special.pad),
                "decoder_attention_mask": mask,
            }
        ids = _dense(features["decoder_input_ids"], self._special.pad)
        mask = _dense(features.get("decoder_attention_mask", tf.ones_like(features["decoder_input_ids"])), 0)
        if labels is not None:
            firsts = tf.boolean_mask(ids, (mask > 0) & tf.equal(tf.cumsum(mask, 1), 1))
            problem = f"This model generates from decoder_start_token_id={start}, and 'decoder_input_ids' start with"
            ids = assert_none(ids, firsts[tf.not_equal(firsts, start)][:1], problem)
        return {"decoder_input_ids": ids, "decoder_attention_mask": mask}

    def _pair_batch(self, sources: tf.Tensor, targets: tf.Tensor, rows: tf.Tensor) -> Batch:
        if not self._has_encoder:
            return _next_token_batch(*_one_after_the_other(*self._pairs.for_one_row(sources, targets, rows)))
        pair = self._pairs.for_two_stacks(sources, targets, rows)
        tokens = _padded(pair.sources)
        labels = _dense(pair.targets, IGNORED_LABEL)
        return Batch(tokens | self._decoder_inputs(tokens, labels), labels)

    def _plain_batch(self, texts: tf.Tensor) -> Batch:
        """Each text with its end token. A long one is split into rows of the tokenizer's `max_length`."""
        ids = ragged_ids(self.tokenizer, texts)
        if not set(self._target_frame[1]) & set(self._special.ends):
            ids = side_by_side(ids, self._special.ends[:1])
        windows = consecutive_windows(self.tokenizer, *flatten(ids))
        features = windows.features(self.tokenizer)
        tokens = {name: features[name] for name in ("input_ids", "attention_mask")}
        return _next_token_batch(tokens, tokens["input_ids"])._replace(owners=windows.texts)

    def _as_decoder_targets(self, labels: tf.Tensor) -> tf.RaggedTensor:
        """Labels that were tokenized as a text of their own lose their start token, and get an end token."""
        rows = masked(labels, labels >= 0)
        row_numbers, columns = places_of(rows)
        is_last = tf.equal(columns + 1, tf.cast(gather(rows.row_lengths(), row_numbers), tf.int32))
        before = self._target_frame[0]
        is_start = (columns < len(before)) & is_among(rows.values, before)
        is_end = is_last & is_among(rows.values, self._special.ends[:1])
        return side_by_side(masked(rows, ~is_start & ~is_end), self._special.ends[:1])


def _are_aligned(features: Mapping[str, Column], labels: Column) -> tf.Tensor:
    """For each example: whether all labels are their own tokens' ids or -100. If not, they are targets that follow."""
    ids = _dense(features["input_ids"], -1)
    labels = _dense(labels, IGNORED_LABEL)
    width = tf.minimum(tf.shape(ids)[1], tf.shape(labels)[1])
    is_as_wide = tf.equal(tf.shape(ids)[1], tf.shape(labels)[1]) & ("decoder_input_ids" not in features)
    ids = ids[:, :width]
    labels = labels[:, :width]
    are_aligned = is_as_wide & tf.reduce_all(tf.equal(ids, labels) | (labels < 0))
    counts = (labels[:, :-1] >= 0) & (ids[:, 1:] >= 0)
    are_shifted = is_as_wide & tf.reduce_any(counts) & tf.reduce_all(tf.equal(ids[:, 1:], labels[:, :-1]) | ~counts)
    problem = "These labels are the ids shifted by one. The model shifts them itself, so pass them unshifted. Rows:"
    flags = tf.fill(tf.shape(ids)[:1], are_aligned)
    return assert_none(flags, tf.where(~flags & are_shifted)[:1, 0], problem)


def _one_after_the_other(
    sources: tf.RaggedTensor, targets: tf.RaggedTensor, trailing: tf.RaggedTensor | None = None
) -> tuple[Tokens, tf.Tensor]:
    """The joined rows, and labels that ignore all but the targets."""
    parts = [part for part in (sources, targets, trailing) if part is not None]
    ignored = [part.with_values(tf.fill(tf.shape(part.values), IGNORED_LABEL)) for part in parts]
    return _padded(side_by_side(*parts)), side_by_side(ignored[0], targets, *ignored[2:]).to_tensor(IGNORED_LABEL)


def _next_token_batch(tokens: Tokens, labels: tf.Tensor) -> Batch:
    """Each position's target is the next position's label, if both are real and of one document."""
    is_real = tokens["attention_mask"] > 0
    continues = is_real[:, :-1] & is_real[:, 1:]
    if "document_ids" in tokens:
        continues &= tf.equal(tokens["document_ids"][:, :-1], tokens["document_ids"][:, 1:])
    targets = tf.where(continues, labels[:, 1:], IGNORED_LABEL)
    return Batch(dict(tokens), tf.pad(targets, [[0, 0], [0, 1]], constant_values=IGNORED_LABEL))


def _padded(rows: tf.RaggedTensor) -> dict[str, tf.Tensor]:
    return {"input_ids": rows.to_tensor(), "attention_mask": tf.ones_like(rows).to_tensor()}


def _dense(values: Column, fill: int) -> tf.Tensor:
    values = tf.cast(values, tf.int32)
    return values.to_tensor(fill) if isinstance(values, tf.RaggedTensor) else values
