"""The `Tokenizer` layer."""

import dataclasses
import inspect
import json
import os
from collections.abc import Iterable
from typing import Any, Literal, Self, Unpack, cast

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.common import exporting
from tensorpiece.common.arguments import integer, one_of, pop_arguments, refuse_unknown
from tensorpiece.common.conversion import as_tensor
from tensorpiece.common.files import Location
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.layer import KERAS_CALL_ARGUMENTS, LAYER_ARGUMENTS, chosen_output
from tensorpiece.common.staging import staged
from tensorpiece.common.strings import as_strings, declares_texts_per_row
from tensorpiece.common.types import AnyTensor, Nest, NumberLike, TextLike
from tensorpiece.tokenizer.encoding import SAMPLE_MAPPING, Outputs
from tensorpiece.tokenizer.keywords import CallKeywords, CopyKeywords, PretrainedKeywords, VocabularyKeywords
from tensorpiece.tokenizer.loading.loaded import Loaded
from tensorpiece.tokenizer.loading.transformers_library import Reference
from tensorpiece.tokenizer.options import OPTION_NAMES, Options, require_pad_token
from tensorpiece.tokenizer.portable.text_bytes import TextBytes
from tensorpiece.tokenizer.spec import not_portable
from tensorpiece.tokenizer.spec_layer import Definition, SpecLayer
from tensorpiece.tokenizer.text.sharding import large_batch_bytes
from tensorpiece.tokenizer.warmup import warmup_requests

EXPORTED_OPTIONS = "tensorpiece_options"


@keras.saving.register_keras_serializable(package="tensorpiece")
class Tokenizer(SpecLayer):
    """Tokenizes strings inside the graph, with the ids of `transformers.AutoTokenizer`.

    Make one with `from_pretrained`, `from_tokenizer`, `from_vocab` or `from_corpus`. Each takes
    [`TokenizerOptions`][tensorpiece.TokenizerOptions], which a call can override, and Keras's `name`. Each also takes
    `output`, such as `"input_ids"`, which makes the layer return that one tensor in place of a dict. A subclass passes
    `*args, **kwargs` on to `__init__`, and gets its own named arguments from these constructors.

    The layer sets no Keras mask, so embed its output with `TokenEmbedding`, which does. In any Keras model, it saves a
    digest of its vocabulary with the weights, and `load_weights` refuses a file that has another one.

    `pad_token_id`, `unk_token_id`, `cls_token_id`, `sep_token_id`, `mask_token_id`, `bos_token_id` and `eos_token_id`
    are the ids of its special tokens. Each is None if there is no such token.

    Examples:
        >>> tokenizer = tp.Tokenizer.from_pretrained("google-bert/bert-base-uncased")
        >>> tokenizer("Hello world")["input_ids"].numpy().tolist()
        [101, 7592, 2088, 102]
    """

    def __init__(self, definition: Definition | None = None, *, output: str | None = None, **kwargs: Any) -> None:
        """The constructors call this. A subclass passes `definition` on, and may add arguments of its own."""
        if not isinstance(definition, Definition):
            raise TypeError("Make a Tokenizer with `from_pretrained`, `from_tokenizer`, `from_vocab` or `from_corpus`.")
        super().__init__(definition, **kwargs)
        self._output_name = None if output is None else one_of("output", output, self._options.output_names())

    @classmethod
    def from_pretrained(cls, name_or_folder: str | os.PathLike[str], **options: Unpack[PretrainedKeywords]) -> Self:
        """Loads the tokenizer of a checkpoint.

        Args:
            name_or_folder: A checkpoint on the Hub or on disk, or a `tokenizer.json`.
            **options: [`TokenizerOptions`][tensorpiece.TokenizerOptions]. The Hub's arguments, such as `revision`,
                `cache_dir`, `token`, `subfolder` and `local_files_only`. Overrides as in transformers, such as
                `do_lower_case`, `add_prefix_space`, `add_bos_token`, `add_eos_token`, `legacy`, `fix_mistral_regex` and
                `pad_token`.

        Returns:
            A `Tokenizer`.

        Raises:
            ValueError: If the tokenizer has a component that can't be reproduced. The error names it.
        """
        from tensorpiece.tokenizer.loading import sources

        keywords: dict[str, Any] = dict(options)
        refuse_unknown(keywords, (*OPTION_NAMES, *cls._layer_arguments(), *sources.PRETRAINED_ARGUMENTS))
        arguments = pop_arguments(keywords, sources.PRETRAINED_ARGUMENTS)
        return cls._from_loaded(sources.read_pretrained(name_or_folder, arguments), keywords)

    @classmethod
    def from_tokenizer(cls, transformers_tokenizer: Reference, **options: Unpack[CopyKeywords]) -> Self:
        """Copies another library's tokenizer as it is now, with its added tokens.

        Args:
            transformers_tokenizer: A tokenizer of transformers, or a `tokenizers.Tokenizer`.
            **options: [`TokenizerOptions`][tensorpiece.TokenizerOptions], and special tokens such as `pad_token`. As in
                transformers, a token that is named so is never split, and `decode` can skip it.

        Returns:
            A `Tokenizer`.

        Raises:
            ValueError: If the tokenizer has a component that can't be reproduced. The error names it.
        """
        from tensorpiece.tokenizer.loading.reference import ROLE_ARGUMENTS, read_reference

        keywords: dict[str, Any] = dict(options)
        refuse_unknown(keywords, (*OPTION_NAMES, *cls._layer_arguments(), *ROLE_ARGUMENTS))
        return cls._from_loaded(
            read_reference(transformers_tokenizer, pop_arguments(keywords, ROLE_ARGUMENTS)), keywords
        )

    @classmethod
    def from_vocab(
        cls, path_or_tokens: Location | Iterable[str], lowercase: bool = True, **options: Unpack[VocabularyKeywords]
    ) -> Self:
        """Makes a BERT tokenizer from a vocabulary.

        In a `vocab.txt`, an id is a line number. Blank lines count, and of two equal lines the later one is used.

        Args:
            path_or_tokens: A `vocab.txt`, a list of tokens, or a dict from each token to its id.
            lowercase: Whether texts are lowercased. As in BERT, they then lose their marks too, unless `strip_accents`
                is False.
            **options: [`TokenizerOptions`][tensorpiece.TokenizerOptions], `strip_accents` and `tokenize_chinese_chars`.
                The special tokens `unk_token`, `cls_token`, `sep_token`, `pad_token` and `mask_token`, of which one
                that is None is left out. `extra_special_tokens` is a list of markers such as `"[start]"`, which get ids
                and are never split.

        Returns:
            A `Tokenizer`.

        Raises:
            ValueError: If the vocabulary lacks a special token that is needed.

        Examples:
            >>> tokenizer = tp.Tokenizer.from_vocab(["[PAD]", "[UNK]", "tea", "##s"], cls_token=None, sep_token=None)
            >>> tokenizer("Teas")["input_ids"].numpy().tolist()
            [2, 3]
        """
        from tensorpiece.tokenizer.loading import sources

        keywords: dict[str, Any] = dict(options)
        refuse_unknown(keywords, (*OPTION_NAMES, *cls._layer_arguments(), *sources.VOCABULARY_ARGUMENTS))
        arguments = pop_arguments(keywords, sources.VOCABULARY_ARGUMENTS)
        needed = ["unk_token"]
        if keywords.get("add_special_tokens") is not False:
            needed += ["cls_token", "sep_token"]
        return cls._from_loaded(sources.read_bare_vocabulary(path_or_tokens, lowercase, arguments, needed), keywords)

    @classmethod
    def from_corpus(
        cls,
        texts_or_dataset: Iterable[str] | tf.data.Dataset,
        vocab_size: int = 30522,
        lowercase: bool | None = None,
        *,
        model: Literal["wordpiece", "bpe"] = "wordpiece",
        **options: Unpack[VocabularyKeywords],
    ) -> Self:
        """Trains a vocabulary. The same texts give the same ids, in any order and in any process.

        Args:
            texts_or_dataset: Any iterable of texts, or a `tf.data.Dataset` of them. It is read once, as a stream.
            vocab_size: The most tokens, special ones included.
            lowercase: Whether texts are lowercased. By default they are for WordPiece, and aren't for BPE.
            model: `"wordpiece"` is BERT's, which drops white space and reads a word with an unseen character as
                `[UNK]`. `"bpe"` is GPT-2's byte-level BPE, from whose ids `decode` gives any text back.
            **options: Those of `from_vocab`. Marks, as in `ñ`, are kept unless `strip_accents` is True. That,
                `tokenize_chinese_chars` and `unk_token` are only for WordPiece. `extra_special_tokens` get the ids
                after BERT's special tokens.

        Returns:
            A `Tokenizer`.

        Raises:
            ValueError: If the corpus has no words, only names of files, or more characters than fit `vocab_size`.

        Examples:
            >>> tokenizer = tp.Tokenizer.from_corpus(["The tea is hot."], model="bpe")
            >>> tokenizer.decode(tokenizer("It's 茶!")["input_ids"], skip_special_tokens=True).numpy().decode()
            "It's 茶!"
        """
        from tensorpiece.tokenizer.loading import sources, training

        keywords: dict[str, Any] = dict(options)
        refuse_unknown(keywords, (*OPTION_NAMES, *cls._layer_arguments(), *sources.VOCABULARY_ARGUMENTS))
        trainers = {"wordpiece": training.train_wordpiece, "bpe": training.train_bpe}
        trained = trainers[one_of("model", model, trainers)](
            training.texts_of(texts_or_dataset),
            integer("vocab_size", vocab_size),
            model == "wordpiece" if lowercase is None else one_of("lowercase", lowercase, (True, False)),
            pop_arguments(keywords, sources.VOCABULARY_ARGUMENTS),
        )
        return cls._from_loaded(trained, keywords)

    @classmethod
    def _layer_arguments(cls) -> tuple[str, ...]:
        """Keras's, and those that a subclass has added."""
        _, *parameters = inspect.signature(cls.__init__).parameters.values()
        named = (p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        return (*LAYER_ARGUMENTS, "output", *(name for name in named if name != "definition"))

    @classmethod
    def _from_loaded(cls, loaded: Loaded, arguments: dict[str, Any]) -> Self:
        layer_arguments = pop_arguments(arguments, cls._layer_arguments())
        options = loaded.options.updated(arguments)
        options.check_multiple()
        loaded.warn()
        return cls(Definition(loaded.spec, options), **layer_arguments)

    @no_autograph
    def __call__(
        self,
        text: TextLike | None = None,
        text_pair: TextLike | None = None,
        *,
        text_target: TextLike | None = None,
        **options: Unpack[CallKeywords],
    ) -> dict[str, AnyTensor] | AnyTensor:
        """Tokenizes texts, or pairs of texts.

        | Input shape | Output shape |
        |---|---|
        | `[]` | `[length]` |
        | `[batch]` or `[batch, 1]` | `[batch, length]` |
        | `[batch, choices]`, and so on | `[batch, choices, length]` |
        | `[..., words]` with `is_split_into_words` | `[..., length]` |
        | Any, with `return_overflowing_tokens` | `[windows, length]` |

        The static shape decides, since a graph's rank can't depend on its data. A `[None, None]` signature means
        `[batch, choices]`, so it gives `[batch, 1, length]` even if each row has one text. Declare `[None, 1]` or
        `[None]`. A list of tuples is read as choices too, where transformers reads it as pairs. Pass pairs as two
        arguments.

        Args:
            text: A `str`, `bytes`, list, NumPy array, pandas Series, string tensor or `keras.Input`. A tensor may be
                sparse or ragged, as `tf.io.parse_example` gives it. Invalid UTF-8 is read as `bytes.decode("utf-8",
                "replace")` reads it.
            text_pair: The second text of each pair. An empty one still makes a pair.
            text_target: Targets, which are added as `labels` and padded with -100. Given alone, they come back as
                `input_ids`, as in transformers.
            **options: [`TokenizerOptions`][tensorpiece.TokenizerOptions] and `output`, for this call. transformers'
                `return_tensors="tf"` is taken too, since the outputs are such tensors.

        Returns:
            A dict of int32 tensors with the shapes above. It has `input_ids`, and those that the options add. With
            `output`, it is that one tensor.

        Raises:
            TypeError: If an input doesn't hold strings.
            ValueError: If the options contradict each other, or a batch needs a pad token that the tokenizer lacks.
            tf.errors.InvalidArgumentError: If a text is over one of the limits on bytes.

        Examples:
            >>> pair = tp.Tokenizer.from_pretrained("google-bert/bert-base-uncased")("Who?", "Ada did")
            >>> {name: values.numpy().tolist() for name, values in pair.items()}
            {'input_ids': [101, 2040, 1029, 102, 15262, 2106, 102],
             'token_type_ids': [0, 0, 0, 0, 1, 1, 1],
             'attention_mask': [1, 1, 1, 1, 1, 1, 1]}
        """
        given_options: dict[str, Any] = dict(options)
        pop_arguments(given_options, KERAS_CALL_ARGUMENTS)
        if given_options.pop("return_tensors", None) not in (None, "tf"):
            raise ValueError('`return_tensors` can only be "tf". For an array, call `.numpy()` on an output.')
        call_arguments = pop_arguments(given_options, ("output", "keeps_row_axis"))
        resolved = self._options.updated(given_options) if given_options else self._options
        if isinstance(text, TextBytes):
            if text_target is not None:
                raise not_portable("`text_target`")
            texts = [text] if text_pair is None else [text, cast(TextBytes, text_pair)]
            outputs = self._runner.portable.encode(resolved, texts)
            return chosen_output(outputs, call_arguments.get("output") or self._output_name)
        if text is None and text_pair is None and text_target is not None:
            text = text_target
            text_target = None
            given_options["max_length"] = resolved.for_targets().max_length
        if text is None:
            raise TypeError("`text` must hold strings. Received None.")
        inputs = {
            "text_pair": as_strings("text_pair", text_pair, resolved.is_split_into_words),
            "text_target": as_strings("text_target", text_target, False),
        }
        given = {name: value for name, value in inputs.items() if value is not None}
        # Keras saves the arguments of a call with the model, so they are passed on as plain values.
        given_options = {
            name: value.item() if isinstance(value, np.generic) else value for name, value in given_options.items()
        }
        if declares_texts_per_row(text) and not (resolved.is_split_into_words or resolved.return_overflowing_tokens):
            call_arguments["keeps_row_axis"] = True
        text = as_strings("text", text, resolved.is_split_into_words)
        return super().__call__(text, **given, **call_arguments, **given_options)

    @no_autograph
    def call(
        self,
        text: AnyTensor,
        text_pair: AnyTensor | None = None,
        text_target: AnyTensor | None = None,
        output: str | None = None,
        keeps_row_axis: bool = False,
        **options: Any,
    ) -> dict[str, AnyTensor] | AnyTensor:
        """Keras runs this in a call, once the arguments are tensors."""
        outputs = self._encode(*self._resolve(text, text_pair, text_target, options))
        if keeps_row_axis and text.shape[1:] == [1]:
            outputs = {name: tf.expand_dims(values, 1) for name, values in outputs.items()}
        return chosen_output(outputs, output or self._output_name)

    def compute_output_spec(
        self,
        text: AnyTensor,
        text_pair: AnyTensor | None = None,
        text_target: AnyTensor | None = None,
        output: str | None = None,
        keeps_row_axis: bool = False,
        **options: Any,
    ) -> dict[str, AnyTensor] | AnyTensor:
        """Gives the outputs' shapes and types, for a Functional model."""
        resolved, inputs = self._resolve(text, text_pair, text_target, options)
        outputs = {
            name: keras.KerasTensor(tuple(shape), "int32", ragged=not resolved.padding and name != SAMPLE_MAPPING)
            for name, shape in self._runner.output_shapes(resolved, inputs).items()
        }
        return chosen_output(outputs, output or self._output_name)

    def _resolve(
        self, text: AnyTensor, text_pair: AnyTensor, text_target: AnyTensor, changes: dict[str, Any]
    ) -> tuple[Options, dict[str, Any]]:
        options = self._options.updated(changes) if changes else self._options
        options.check_multiple()
        inputs = {"text": text, "text_pair": text_pair, "text_target": text_target}
        return options, {name: value for name, value in inputs.items() if value is not None}

    @no_autograph
    def decode(self, ids: NumberLike, skip_special_tokens: bool = False) -> tf.Tensor:
        """Turns ids into strings, inside the graph.

        Args:
            ids: `[..., length]` integers, dense or ragged. An id that has no token, such as -100, is left out.
            skip_special_tokens: Whether to leave out `[CLS]`, padding and their like.

        Returns:
            A string tensor of shape `[...]`.

        Raises:
            TypeError: If `ids` doesn't hold integers.
        """
        ids = as_tensor(ids)
        if not ids.dtype.is_integer:
            raise TypeError(f"`decode` takes integer ids. Received {ids.dtype.name}. For logits, take `argmax`.")
        return self._runner.decode(ids, bool(skip_special_tokens))

    def get_vocab(self) -> dict[str, int]:
        """Returns a dict from each token to its id, added tokens included."""
        return dict(self._runner.token_table.ids)

    @no_autograph
    def convert_ids_to_tokens(self, ids: NumberLike) -> Nest:
        """Looks up each id's token.

        Args:
            ids: An integer, lists of integers, or a tensor, also in a graph.

        Returns:
            Tokens in the shape of `ids`. They are a tensor for a tensor, and otherwise Python values. An id that has
            no token gives None, or `""` in a tensor.
        """
        return self._runner.token_table.to_tokens(ids)

    @no_autograph
    def convert_tokens_to_ids(self, tokens: TextLike) -> Nest:
        """Looks up each token's id.

        Args:
            tokens: A string, lists of strings, or a tensor, also in a graph.

        Returns:
            Ids in the shape of `tokens`. They are a tensor for a tensor, and otherwise Python values. A token that
            isn't in the vocabulary gives the unknown token's id. If there is none, it gives None, or -1 in a tensor.
        """
        return self._runner.token_table.to_ids(tokens)

    def save_pretrained(self, folder: Location) -> None:
        """Writes files from which `AutoTokenizer` gives the same ids. `from_pretrained` also gets the options back.

        Args:
            folder: A local folder, or any address of `tf.io.gfile`.

        Raises:
            ValueError: If the tokenizer was loaded from a file whose `format_version` is 3 or less, which lacks some
                of what is needed.
        """
        from tensorpiece.tokenizer.loading import writing

        with staged(folder, "tokenizer_config.json", writing.STALE_TOKENIZER_FILES) as new:
            writing.write_tokenizer(new, self._spec, self._options)

    def export(
        self,
        path: Location | None = None,
        pairs: bool = False,
        *,
        format: str | None = None,
        portable: bool | None = None,
        warmup: bool = True,
        default_signature: str | None = None,
        verbose: bool | None = None,
        filepath: Location | None = None,
    ) -> None:
        """Writes the tokenizer alone, as a SavedModel that takes a string vector named `text`.

        Args:
            path: The folder or the file to write, as in [`Model.export`][tensorpiece.Model.export].
            pairs: Whether it takes a second vector, named `text_pair`.
            format: As in `Model.export`.
            portable: As in `Model.export`.
            warmup: As in `Model.export`.
            default_signature: As in `Model.export`.
            verbose: As in `Model.export`.
            filepath: As in `Model.export`.

        Raises:
            ValueError: If the tokenizer doesn't pad, or if the format can't hold one of its components.
        """
        destination = exporting.destination(path, filepath, format, portable, warmup, default_signature, verbose)
        if not self._options.padding:
            raise ValueError("A serving signature can't return ragged tensors. Export a tokenizer that pads.")
        require_pad_token(self._spec)
        shape = [None, None] if self._options.is_split_into_words else [None]
        specs = [destination.text_spec(name, shape) for name in text_names(pairs)]

        def serve(*texts: tf.Tensor) -> Outputs:
            outputs = self(*map(TextBytes, texts)) if destination.is_portable else self(*texts)
            return outputs if self._output_name is None else {self._output_name: outputs}

        requests = warmup_requests(self, specs, large_bytes=large_batch_bytes(cores=2))
        signature = exporting.Signature(serve, specs, requests, tries_warmup=True)
        exporting.write(destination, signature, metadata=recorded_options(self))

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"output": self._output_name}


def recorded_options(tokenizer: Tokenizer, **others: Any) -> dict[str, str]:
    """An export's metadata, with which `tensorpiece verify` asks the reference for the same."""
    options = dataclasses.asdict(tokenizer._options) | {"pad_token_id": tokenizer.pad_token_id} | others
    return {EXPORTED_OPTIONS: json.dumps(options, indent=2)}


def text_names(pairs: bool) -> tuple[str, ...]:
    """The inputs of an export."""
    return ("text", "text_pair") if one_of("pairs", pairs, (True, False)) else ("text",)


def require_tokenizer(tokenizer: object) -> Tokenizer:
    if not isinstance(tokenizer, Tokenizer):
        raise TypeError(
            f"`tokenizer` must be a tensorpiece Tokenizer. Received {type(tokenizer).__name__}. "
            "Convert a transformers tokenizer with `Tokenizer.from_tokenizer`."
        )
    return tokenizer
