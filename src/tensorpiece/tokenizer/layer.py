"""The `Tokenizer` layer."""

import dataclasses
import inspect
import json
import os
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.common.arguments import pop_arguments, refuse_unknown
from tensorpiece.common.conversion import as_tensor
from tensorpiece.common.graph import plain_python
from tensorpiece.common.layer import KERAS_CALL_ARGUMENTS, LAYER_ARGUMENTS
from tensorpiece.common.strings import as_strings
from tensorpiece.tokenizer.encoding import SAMPLE_MAPPING, Outputs
from tensorpiece.tokenizer.loading.loaded import Loaded
from tensorpiece.tokenizer.options import OPTION_NAMES, Options, require_pad_token
from tensorpiece.tokenizer.spec_layer import Definition, SpecLayer

EXPORTED_OPTIONS = "assets.extra/tensorpiece_options.json"


@keras.saving.register_keras_serializable(package="tensorpiece")
class Tokenizer(SpecLayer):
    """Tokenizes strings inside the graph, with the ids of `transformers.AutoTokenizer`.

    Make one with `from_pretrained`, `from_tokenizer` or `from_vocab`. Each takes the options that
    docs/api.md lists, and a call can override them.

    >>> tokenizer = Tokenizer.from_pretrained("google-bert/bert-base-uncased")
    >>> tokenizer("Hello world")["input_ids"].numpy().tolist()
    [101, 7592, 2088, 102]
    """

    def __init__(self, definition: Definition | None = None, **kwargs: Any) -> None:
        """The three constructors call this. A subclass passes `definition` on, and may add arguments of its own."""
        if not isinstance(definition, Definition):
            raise TypeError("Make a Tokenizer with `from_pretrained`, `from_tokenizer` or `from_vocab`.")
        super().__init__(definition, **kwargs)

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
    def _layer_arguments(cls) -> tuple[str, ...]:
        """Keras's, and those that a subclass has added."""
        _, *parameters = inspect.signature(cls.__init__).parameters.values()
        named = (p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        return (*LAYER_ARGUMENTS, *(name for name in named if name != "definition"))

    @classmethod
    def _from_loaded(cls, loaded: Loaded, arguments: dict[str, Any]) -> Self:
        layer_arguments = pop_arguments(arguments, cls._layer_arguments())
        options = loaded.options.updated(arguments)
        options.check_multiple()
        loaded.warn()
        return cls(Definition(loaded.spec, options), **layer_arguments)

    @plain_python
    def __call__(self, text: Any = None, text_pair: Any = None, *, text_target: Any = None, **options: Any) -> Outputs:
        """Tokenizes texts or pairs.

        Returns:
            A dict of int32 tensors, each with the shape of the input plus `[length]`. `text_target` adds
            `labels`; alone, it is tokenized as `text` is, but to `max_target_length`.
        """
        pop_arguments(options, KERAS_CALL_ARGUMENTS)
        resolved = self._options.updated(options) if options else self._options
        if text is None and text_pair is None and text_target is not None:
            text, text_target = text_target, None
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
        return super().__call__(as_strings("text", text, resolved.is_split_into_words), **given, **options)

    @plain_python
    def call(self, text: Any, text_pair: Any = None, text_target: Any = None, **options: Any) -> Outputs:
        return self._runner.encode(*self._resolve(text, text_pair, text_target, options))

    def compute_output_spec(
        self, text: Any, text_pair: Any = None, text_target: Any = None, **options: Any
    ) -> dict[str, keras.KerasTensor]:
        resolved, inputs = self._resolve(text, text_pair, text_target, options)
        return {
            name: keras.KerasTensor(tuple(shape), "int32", ragged=not resolved.padding and name != SAMPLE_MAPPING)
            for name, shape in self._runner.output_shapes(resolved, inputs).items()
        }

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

    def export(self, path: str | os.PathLike[str], pairs: bool = False) -> None:
        """Writes a SavedModel whose `serving_default` takes a string vector `text`, and with `pairs` a second."""
        if not self._options.padding:
            raise ValueError("A serving signature can't return ragged tensors. Export a tokenizer that pads.")
        require_pad_token(self._spec)
        shape = [None, None] if self._options.is_split_into_words else [None]
        names = ["text", "text_pair"] if pairs else ["text"]
        module = tf.Module()
        module.serve = tf.function(
            (lambda text, text_pair: self(text, text_pair)) if pairs else (lambda text: self(text)),
            input_signature=[tf.TensorSpec(shape, tf.string, name) for name in names],
            autograph=False,
        )
        tf.saved_model.save(module, os.fspath(path), signatures={"serving_default": module.serve})
        # `tensorpiece verify` asks the reference for the same.
        record = Path(path, EXPORTED_OPTIONS)
        record.parent.mkdir(exist_ok=True)
        record.write_text(json.dumps(dataclasses.asdict(self._options) | {"pad_token_id": self.pad_token_id}, indent=2))


def require_tokenizer(tokenizer: Any) -> Tokenizer:
    if not isinstance(tokenizer, Tokenizer):
        raise TypeError(
            f"`tokenizer` must be a tensorpiece Tokenizer. Received {type(tokenizer).__name__}. "
            "Convert a transformers tokenizer with `Tokenizer.from_tokenizer`."
        )
    return tokenizer
