"""The `TFBertTokenizer` of transformers 4, as an adapter."""

import dataclasses
import os
from typing import Any, Self

import keras
import tensorflow as tf

from tensorpiece.common.arguments import integer, one_of, optional_integer, pop_arguments, refuse_unknown
from tensorpiece.common.graph import checked, no_autograph
from tensorpiece.common.layer import KERAS_CALL_ARGUMENTS, LAYER_ARGUMENTS
from tensorpiece.common.strings import as_strings
from tensorpiece.common.types import AnyTensor, TextLike
from tensorpiece.tokenizer import shapes
from tensorpiece.tokenizer.loading.loaded import Loaded
from tensorpiece.tokenizer.loading.transformers_library import Reference
from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.spec import Spec, bert_template
from tensorpiece.tokenizer.spec_layer import Definition, SpecLayer
from tensorpiece.tokenizer.text.models.wordpiece import WordPiece

_DEFAULTS = Options(max_length=512)
_ROLE_IDS = ("cls_token_id", "sep_token_id", "pad_token_id")
_CALL_ARGUMENTS = (
    *("padding", "truncation", "max_length", "pad_to_multiple_of"),
    *("return_token_type_ids", "return_attention_mask"),
)
# The old class passed these on to TF Text. Any other value would give ids that the reference doesn't.
_TF_TEXT_DEFAULTS = {
    **dict.fromkeys(
        ("no_pretokenization", "split_unknown_characters", "keep_whitespace", "preserve_unused_token"), False
    ),
    **dict.fromkeys(("max_chars_per_token", "normalization_form", "basic_tokenizer_class"), None),
    **dict.fromkeys(("fast_wordpiece_model_buffer", "fast_bert_normalizer_model_buffer"), None),
}
_TF_TEXT_ARGUMENTS = (
    "suffix_indicator",
    "max_bytes_per_word",
    "unknown_token",
    "support_detokenization",
    *_TF_TEXT_DEFAULTS,
)
_ARGUMENTS = (
    *_ROLE_IDS,
    *_CALL_ARGUMENTS,
    *LAYER_ARGUMENTS,
    *_TF_TEXT_ARGUMENTS,
    "do_lower_case",
    "use_fast_bert_tokenizer",
)
_KEYS = ("input_ids", "attention_mask", "token_type_ids")  # In the old class's order.


@keras.saving.register_keras_serializable(package="tensorpiece")
class TFBertTokenizer(SpecLayer):
    """Takes the place of `transformers.TFBertTokenizer`, and gives the ids of `AutoTokenizer`.

    New code should use `Tokenizer`.

    Args:
        vocab_list: The tokens, in the order of their ids.
        do_lower_case: Whether texts are lowercased.
        cls_token_id: By default it is the id of `[CLS]`.
        sep_token_id: By default it is the id of `[SEP]`.
        pad_token_id: By default it is the id of `[PAD]`.
        padding: `"longest"` or `"max_length"`.
        truncation: Whether rows are cut to `max_length`.
        max_length: The most tokens in a row.
        pad_to_multiple_of: Rounds the width up.
        return_token_type_ids: Adds `token_type_ids`.
        return_attention_mask: Adds `attention_mask`.
        use_fast_bert_tokenizer: It changes nothing.
        **kwargs: Keras's arguments for a layer, and TF Text's `suffix_indicator`, `unknown_token`, `max_bytes_per_word`
            and `support_detokenization`.
    """

    def __init__(
        self,
        vocab_list: list[str],
        do_lower_case: bool,
        cls_token_id: int | None = None,
        sep_token_id: int | None = None,
        pad_token_id: int | None = None,
        padding: str = "longest",
        truncation: bool = True,
        max_length: int = 512,
        pad_to_multiple_of: int | None = None,
        return_token_type_ids: bool = True,
        return_attention_mask: bool = True,
        use_fast_bert_tokenizer: bool = True,
        **kwargs: Any,
    ) -> None:
        from tensorpiece.tokenizer.loading.sources import read_bare_vocabulary

        refuse_unknown(kwargs, (*LAYER_ARGUMENTS, *_TF_TEXT_ARGUMENTS))
        settings = pop_arguments(kwargs, _TF_TEXT_ARGUMENTS)
        ids = dict(zip(_ROLE_IDS, (cls_token_id, sep_token_id, pad_token_id), strict=True))
        needed = ["unk_token", *(name.removesuffix("_id") for name, value in ids.items() if value is None)]
        spec = read_bare_vocabulary(
            vocab_list, do_lower_case, {"unk_token": settings.get("unknown_token", "[UNK]")}, needed
        ).spec
        values = (
            padding,
            truncation,
            max_length,
            pad_to_multiple_of,
            return_token_type_ids,
            return_attention_mask,
        )
        options = _updated(_DEFAULTS, dict(zip(_CALL_ARGUMENTS, values, strict=True)))
        super().__init__(Definition(_with_tf_text_settings(_with_ids(spec, ids), settings), options), **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Self:
        """Loads the tokenizer of a BERT checkpoint.

        Args:
            pretrained_model_name_or_path: A checkpoint on the Hub or on disk. A folder with only `vocab.txt` needs
                `do_lower_case`.
            **kwargs: The constructor's arguments, and the Hub's.

        Returns:
            A `TFBertTokenizer`.
        """
        from tensorpiece.tokenizer.loading import sources

        refuse_unknown(kwargs, (*_ARGUMENTS, *sources.PRETRAINED_ARGUMENTS))
        arguments = pop_arguments(kwargs, sources.PRETRAINED_ARGUMENTS)
        return cls._from_spec(sources.read_pretrained(pretrained_model_name_or_path, arguments), kwargs)

    @classmethod
    def from_tokenizer(cls, tokenizer: Reference, **kwargs: Any) -> Self:
        """Copies a BERT tokenizer of transformers.

        Args:
            tokenizer: The tokenizer to copy.
            **kwargs: The constructor's arguments.

        Returns:
            A `TFBertTokenizer`.
        """
        from tensorpiece.tokenizer.loading.reference import read_reference, with_lowercase

        refuse_unknown(kwargs, _ARGUMENTS)
        if kwargs.get("do_lower_case") is not None:
            tokenizer = with_lowercase(tokenizer, kwargs["do_lower_case"])
        return cls._from_spec(read_reference(tokenizer), kwargs)

    @classmethod
    def _from_spec(cls, loaded: Loaded, arguments: dict[str, Any]) -> Self:
        loaded.warn()
        spec = _with_ids(loaded.spec, pop_arguments(arguments, _ROLE_IDS))
        spec = _with_tf_text_settings(spec, pop_arguments(arguments, _TF_TEXT_ARGUMENTS))
        options = _updated(_DEFAULTS, pop_arguments(arguments, _CALL_ARGUMENTS))
        return cls._from_definition(Definition(spec, options), pop_arguments(arguments, LAYER_ARGUMENTS))

    @classmethod
    def _from_definition(cls, definition: Definition, arguments: dict[str, Any]) -> Self:
        layer = cls.__new__(cls)  # The old constructor's arguments can't describe every tokenizer.
        SpecLayer.__init__(layer, definition, **arguments)
        return layer

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Makes the object from its config, which may be of an earlier format."""
        # A config that transformers 4 wrote holds the constructor's arguments.
        return cls(**config) if "vocab_list" in config else super().from_config(config)

    @property
    def vocab_list(self) -> list[str]:
        """The tokens, in the order of their ids."""
        return [token or "" for token in self._spec.spellings()]

    @property
    def do_lower_case(self) -> bool:
        """Whether texts are lowercased."""
        return "A" not in self._spec.longest_form("A")

    padding = property(lambda self: self._options.padding, doc="As it was constructed.")
    truncation = property(lambda self: bool(self._options.truncation), doc="As it was constructed.")
    pad_to_multiple_of = property(lambda self: self._options.pad_to_multiple_of, doc="As it was constructed.")
    return_token_type_ids = property(lambda self: self._options.return_token_type_ids, doc="As it was constructed.")
    return_attention_mask = property(lambda self: self._options.return_attention_mask, doc="As it was constructed.")

    @no_autograph
    def __call__(
        self, text: TextLike, text_pair: TextLike | None = None, *args: Any, **kwargs: Any
    ) -> dict[str, tf.Tensor]:
        """Tokenizes texts, or pairs of texts.

        Args:
            text: A scalar or `[batch]` strings. A `[batch, 2]` input is read as pairs.
            text_pair: The second text of each pair.
            *args: The options of `**kwargs`, in that order.
            **kwargs: `padding`, `truncation`, `max_length`, `pad_to_multiple_of`, `return_token_type_ids` and
                `return_attention_mask`, for this call.

        Returns:
            A dict of int64 `[batch, length]` tensors, which are `input_ids`, `attention_mask` and `token_type_ids`.
        """
        pop_arguments(kwargs, KERAS_CALL_ARGUMENTS)
        refuse_unknown(kwargs, _CALL_ARGUMENTS)
        if len(args) > len(_CALL_ARGUMENTS):
            raise TypeError(f"Too many arguments. After `text_pair` come only: {', '.join(_CALL_ARGUMENTS)}.")
        kwargs |= zip(_CALL_ARGUMENTS, args, strict=False)
        if text_pair is not None:
            kwargs["text_pair"] = as_strings("text_pair", text_pair, False)
        return super().__call__(as_strings("text", text, False), **kwargs)

    @no_autograph
    def call(self, text: AnyTensor, text_pair: AnyTensor | None = None, **kwargs: Any) -> dict[str, tf.Tensor]:
        """Keras runs this in a call, once the arguments are tensors."""
        inputs = {"text": text} if text_pair is None else {"text": text, "text_pair": text_pair}
        if _holds_pairs(text, text_pair):
            inputs = dict(zip(("text", "text_pair"), tf.unstack(text, 2, axis=1), strict=True))
        options = _updated(self._options, kwargs)
        outputs = self._encode(options, {name: _as_vector(value) for name, value in inputs.items()})
        return {name: tf.cast(outputs[name], tf.int64) for name in _KEYS if name in outputs}

    def compute_output_spec(
        self, text: AnyTensor, text_pair: AnyTensor | None = None, **kwargs: Any
    ) -> dict[str, keras.KerasTensor]:
        """Gives the outputs' shapes and types, for a Functional model."""
        options = _updated(self._options, kwargs)
        options.check(self._spec, pair=_holds_pairs(text, text_pair) or text_pair is not None)
        batch = keras.KerasTensor(text.shape[:1] or (1,), "string")
        outputs = shapes.output_shapes(options, {"text": batch})
        return {name: keras.KerasTensor(tuple(outputs[name]), "int64") for name in _KEYS if name in outputs}


def _updated(options: Options, changes: dict[str, Any]) -> Options:
    options = options.updated(changes)
    one_of("padding", options.padding, ("longest", "max_length"))
    if options.padding == "max_length":
        return dataclasses.replace(options, pad_to_multiple_of=None)  # The old class ignored it here.
    return options


def _with_ids(spec: Spec, ids: dict[str, int | None]) -> Spec:
    given = {name[:3]: integer(name, value, least=0) for name, value in ids.items() if value is not None}
    roles = spec.roles | given
    if given.keys() & {"cls", "sep"}:
        return dataclasses.replace(spec, roles=roles, template=bert_template(roles["cls"], roles["sep"]))
    return dataclasses.replace(spec, roles=roles) if given else spec


def _with_tf_text_settings(spec: Spec, settings: dict[str, Any]) -> Spec:
    for name in settings.keys() & _TF_TEXT_DEFAULTS:
        if settings[name] is not _TF_TEXT_DEFAULTS[name]:
            raise ValueError(f"tensorpiece can't reproduce TF Text's `{name}={settings[name]!r:.40}`. Drop it.")
    if not settings.keys() & {"suffix_indicator", "max_bytes_per_word", "unknown_token"}:
        return spec
    if not isinstance(spec.model, WordPiece):
        raise ValueError(f"{sorted(settings)} are settings of WordPiece, and this tokenizer has another model.")
    limit = optional_integer("max_bytes_per_word", settings.get("max_bytes_per_word"))
    model = {
        "vocab": {token: token_id for token_id, token in enumerate(spec.tokens)},
        "continuing_subword_prefix": settings.get("suffix_indicator", spec.model.prefix),
        "max_input_chars_per_word": limit or spec.model.max_word_length,
        "unk_token": settings.get("unknown_token", spec.tokens[spec.model.unknown_id]),
    }
    return dataclasses.replace(spec, model=WordPiece.read(model))


def _holds_pairs(text: AnyTensor, text_pair: AnyTensor | None) -> bool:
    shape = tf.TensorShape(text.shape)
    if shape.rank is None or shapes.static_batch_shape(text, False).rank < 2:
        return False
    if text_pair is not None or not shape.is_compatible_with([None, 2]):
        raise ValueError(
            f"`text` must be [batch], or [batch, 2] for pairs with no `text_pair`. Received the shape {shape}. "
            "`Tokenizer` takes any shape."
        )
    return True


def _as_vector(text: tf.Tensor) -> tf.Tensor:
    if text.shape.rank is None:
        text = checked(text, tf.rank(text) < 2, "Pairs in one tensor need a known rank: use tf.ensure_shape.")
    return text if text.shape.rank == 1 else tf.reshape(text, [-1])
