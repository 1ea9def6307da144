"""The `Tokenizer` layer."""

import dataclasses
import inspect
import json
import os
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.common import exporting
from tensorpiece.common.arguments import one_of, pop_arguments, refuse_unknown
from tensorpiece.common.conversion import as_tensor
from tensorpiece.common.files import Location
from tensorpiece.common.graph import plain_python
from tensorpiece.common.layer import KERAS_CALL_ARGUMENTS, LAYER_ARGUMENTS, chosen_output
from tensorpiece.common.staging import staged
from tensorpiece.common.strings import as_strings, declares_texts_per_row
from tensorpiece.tokenizer.encoding import SAMPLE_MAPPING, Outputs
from tensorpiece.tokenizer.loading.loaded import Loaded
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

    Make one with `from_pretrained`, `from_tokenizer`, `from_vocab` or `from_corpus`. Each takes the options that
    docs/api.md lists, and a call can override them.

    >>> tokenizer = Tokenizer.from_pretrained("google-bert/bert-base-uncased")
    >>> tokenizer("Hello world")["input_ids"].numpy().tolist()
    [101, 7592, 2088, 102]
    """

    def __init__(self, definition: Definition | None = None, *, output: str | None = None, **kwargs: Any) -> None:
        """The constructors call this. A subclass passes `definition` on, and may add arguments of its own."""
        if not isinstance(definition, Definition):
            raise TypeError("Make a Tokenizer with `from_pretrained`, `from_tokenizer` or `from_vocab`.")
        super().__init__(definition, **kwargs)
        self._output_name = None if output is None else one_of("output", output, self._options.output_names())

    @classmethod
    def from_pretrained(cls, name_or_folder: str | os.PathLike[str], **options: Any) -> Self:
        """Loads a checkpoint's tokenizer, or a `tokenizer.json`. It takes Hub arguments such as `revision`."""
        from tensorpiece.tokenizer.loading import sources

        refuse_unknown(options, (*OPTION_NAMES, *cls._layer_arguments(), *sources.PRETRAINED_ARGUMENTS))
        arguments = pop_arguments(options, sources.PRETRAINED_ARGUMENTS)
        return cls._from_loaded(sources.read_pretrained(name_or_folder, arguments), options)

    @classmethod
    def from_tokenizer(cls, transformers_tokenizer: Any, **options: Any) -> Self:
        """Copies a transformers tokenizer or a `tokenizers.Tokenizer` as it is now, with its added tokens."""
        from tensorpiece.tokenizer.loading.reference import ROLE_ARGUMENTS, read_reference

        refuse_unknown(options, (*OPTION_NAMES, *cls._layer_arguments(), *ROLE_ARGUMENTS))
        return cls._from_loaded(read_reference(transformers_tokenizer, pop_arguments(options, ROLE_ARGUMENTS)), options)

    @classmethod
    def from_vocab(cls, path_or_tokens: Any, lowercase: bool = True, **options: Any) -> Self:
        """Makes a BERT tokenizer from a `vocab.txt` or a list of tokens. An id is a line number."""
        from tensorpiece.tokenizer.loading import sources

        refuse_unknown(options, (*OPTION_NAMES, *cls._layer_arguments(), *sources.VOCABULARY_ARGUMENTS))
        arguments = pop_arguments(options, sources.VOCABULARY_ARGUMENTS)
        needed = ["unk_token", *["cls_token", "sep_token"] * (options.get("add_special_tokens") is not False)]
        return cls._from_loaded(sources.read_bare_vocabulary(path_or_tokens, lowercase, arguments, needed), options)

    @classmethod
    def from_corpus(
        cls, texts_or_dataset: Any, vocab_size: int = 30522, lowercase: bool = True, **options: Any
    ) -> Self:
        """Trains a BERT vocabulary. The same texts give the same ids, in any order and in any process.

        Args:
            texts_or_dataset: Any iterable of texts, or a `tf.data.Dataset` of them. It is read once, as a stream.
            vocab_size: The most tokens, special ones included.
            lowercase: Whether texts are lowercased.
            **options: Those of `from_vocab`. `extra_special_tokens`, such as `["[start]"]`, get the ids after BERT's.

        Raises:
            ValueError: If the corpus has no words, or more characters than `vocab_size` has room for.
        """
        from tensorpiece.tokenizer.loading import sources, training

        refuse_unknown(options, (*OPTION_NAMES, *cls._layer_arguments(), *sources.VOCABULARY_ARGUMENTS))
        vocabulary = training.trained_vocabulary(texts_or_dataset, vocab_size, lowercase, options)
        return cls.from_vocab(vocabulary, lowercase, **options)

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

    @plain_python
    def __call__(self, text: Any = None, text_pair: Any = None, *, text_target: Any = None, **options: Any) -> Any:
        """Tokenizes texts or pairs.

        Returns:
            A dict of int32 tensors, each with the shape of the input plus `[length]`. `text_target` adds
            `labels`; alone, it is tokenized as `text` is, but to `max_target_length`. With `output`, that one tensor.
        """
        pop_arguments(options, KERAS_CALL_ARGUMENTS)
        call_arguments = pop_arguments(options, ("output", "keeps_row_axis"))
        resolved = self._options.updated(options) if options else self._options
        if isinstance(text, TextBytes):
            if text_target is not None:
                raise not_portable("`text_target`")
            outputs = self._runner.portable.encode(resolved, [each for each in (text, text_pair) if each is not None])
            return chosen_output(outputs, call_arguments.get("output") or self._output_name)
        if text is None and text_pair is None and text_target is not None:
            text = text_target
            text_target = None
            options["max_length"] = resolved.for_targets().max_length
        if text is None:
            raise TypeError("`text` must hold strings. Received None.")
        inputs = {
            "text_pair": as_strings("text_pair", text_pair, resolved.is_split_into_words),
            "text_target": as_strings("text_target", text_target, False),
        }
        given = {name: value for name, value in inputs.items() if value is not None}
        # Keras saves the arguments of a call with the model, so they are passed on as plain values.
        options = {name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()}
        if declares_texts_per_row(text) and not (resolved.is_split_into_words or resolved.return_overflowing_tokens):
            call_arguments["keeps_row_axis"] = True
        text = as_strings("text", text, resolved.is_split_into_words)
        return super().__call__(text, **given, **call_arguments, **options)

    @plain_python
    def call(
        self,
        text: Any,
        text_pair: Any = None,
        text_target: Any = None,
        output: str | None = None,
        keeps_row_axis: bool = False,
        **options: Any,
    ) -> Any:
        outputs = self._encode(*self._resolve(text, text_pair, text_target, options))
        if keeps_row_axis and text.shape[1:] == [1]:
            outputs = {name: tf.expand_dims(values, 1) for name, values in outputs.items()}
        return chosen_output(outputs, output or self._output_name)

    def compute_output_spec(
        self,
        text: Any,
        text_pair: Any = None,
        text_target: Any = None,
        output: str | None = None,
        keeps_row_axis: bool = False,
        **options: Any,
    ) -> Any:
        resolved, inputs = self._resolve(text, text_pair, text_target, options)
        outputs = {
            name: keras.KerasTensor(tuple(shape), "int32", ragged=not resolved.padding and name != SAMPLE_MAPPING)
            for name, shape in self._runner.output_shapes(resolved, inputs).items()
        }
        return chosen_output(outputs, output or self._output_name)

    def _resolve(
        self, text: Any, text_pair: Any, text_target: Any, changes: dict[str, Any]
    ) -> tuple[Options, dict[str, Any]]:
        options = self._options.updated(changes) if changes else self._options
        options.check_multiple()
        inputs = {"text": text, "text_pair": text_pair, "text_target": text_target}
        return options, {name: value for name, value in inputs.items() if value is not None}

    @plain_python
    def decode(self, ids: Any, skip_special_tokens: bool = False) -> tf.Tensor:
        """Turns `[..., length]` ids, dense or ragged, into `[...]` strings. Ids such as -100 are left out."""
        ids = as_tensor(ids)
        if not ids.dtype.is_integer:
            raise TypeError(f"`decode` takes integer ids. Received {ids.dtype.name}. For logits, take `argmax`.")
        return self._runner.decode(ids, bool(skip_special_tokens))

    def get_vocab(self) -> dict[str, int]:
        """Each token's id, added tokens included."""
        return dict(self._runner.token_table.ids)

    @plain_python
    def convert_ids_to_tokens(self, ids: Any) -> Any:
        """A tensor for a tensor, also in a graph, and otherwise strings. An id with no token gives "" or None."""
        return self._runner.token_table.to_tokens(ids)

    @plain_python
    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        """The reverse. A token that isn't in the vocabulary gives the unknown token's id, or else -1 or None."""
        return self._runner.token_table.to_ids(tokens)

    def save_pretrained(self, folder: Location) -> None:
        """Writes the files from which `AutoTokenizer` and `from_pretrained` give the same ids."""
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
        """Writes a SavedModel whose `serving_default` takes a string vector `text`, and with `pairs` a second.

        With `portable=True` it needs no TF Text. With `format="onnx"` or `"litert"` it is one file that takes bytes.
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


def require_tokenizer(tokenizer: Any) -> Tokenizer:
    if not isinstance(tokenizer, Tokenizer):
        raise TypeError(
            f"`tokenizer` must be a tensorpiece Tokenizer. Received {type(tokenizer).__name__}. "
            "Convert a transformers tokenizer with `Tokenizer.from_tokenizer`."
        )
    return tokenizer
