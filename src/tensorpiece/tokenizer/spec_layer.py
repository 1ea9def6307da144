"""A layer that is a spec and its options."""

import dataclasses
import hashlib
import json
import weakref
from typing import Any, NamedTuple, Self

import numpy as np

from tensorpiece.common.layer import TakesText, VersionedLayer
from tensorpiece.common.types import Store
from tensorpiece.tokenizer import stored_specs
from tensorpiece.tokenizer.encoding import Outputs
from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.runner import runner_for
from tensorpiece.tokenizer.spec import Spec

_DIGEST = "vocabulary"
# A layer -> the open weights file that it has refused.
_REFUSED_FILES: weakref.WeakKeyDictionary["SpecLayer", weakref.ref[Any]] = weakref.WeakKeyDictionary()


class Definition(NamedTuple):
    """All that a tokenizer layer is."""

    spec: Spec
    options: Options


def _role_id(role: str) -> property:
    return property(lambda layer: layer._spec.roles.get(role), doc=f"The {role} token's id, or None.")


class SpecLayer(TakesText, VersionedLayer):
    """A layer that is a spec and its options."""

    def __init__(self, definition: Definition, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        spec, options = definition
        options.check(spec)
        self._spec = spec
        self._options = options
        self._runner = runner_for(spec)

    pad_token_id = _role_id("pad")
    unk_token_id = _role_id("unk")
    cls_token_id = _role_id("cls")
    sep_token_id = _role_id("sep")
    mask_token_id = _role_id("mask")
    bos_token_id = _role_id("bos")
    eos_token_id = _role_id("eos")

    @property
    def vocab_size(self) -> int:
        """One more than the highest id, added tokens included: the rows that an embedding needs."""
        return self._spec.vocab_size

    @property
    def max_length(self) -> int | None:
        """The most tokens in a row, or None if there is no limit."""
        return self._options.max_length

    def _encode(self, options: Options, inputs: dict[str, Any]) -> Outputs:
        return self._runner.encode(options, inputs)

    def save_own_variables(self, store: Store) -> None:
        """Writes its part of a weight file."""
        super().save_own_variables(store)
        store[_DIGEST] = np.frombuffer(vocabulary_digest(self._spec).encode(), np.uint8)

    def load_own_variables(self, store: Store) -> None:
        """Refuses weights that were trained on other ids. Files before format 5 have no digest."""
        stored = {name: store[name] for name in list(store.keys())}
        digest = stored.pop(_DIGEST, None)
        if digest is not None and np.asarray(digest).tobytes().decode() != vocabulary_digest(self._spec):
            _REFUSED_FILES[self] = weakref.ref(store)
        # Keras tries a layer that failed again at its other paths, where nothing is stored, and reports the last try.
        if self in _REFUSED_FILES and _REFUSED_FILES[self]() is store:
            raise ValueError(
                f"The file's weights are for another vocabulary than that of {self.name!r}, so they would give other "
                "answers. Use the tokenizer that they were trained with. `keras.saving.load_model` restores it from a "
                ".keras file, and `save_pretrained` keeps it beside a file of weights."
            )
        super().load_own_variables(stored)

    def _settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self._options) | {"spec": stored_specs.pack(self._spec)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        spec = stored_specs.unpack(settings.pop("spec"))
        return cls._from_definition(Definition(spec, stored_specs.options_from(settings)), settings)

    @classmethod
    def _from_definition(cls, definition: Definition, arguments: dict[str, Any]) -> Self:
        return cls(definition, **arguments)


def vocabulary_digest(spec: Spec) -> str:
    """Tells apart two vocabularies in which any id has another token. Weight files hold it, so it never changes."""
    return hashlib.sha256(json.dumps(spec.token_strings()).encode()).hexdigest()[:16]


def definition_of(layer: SpecLayer) -> Definition:
    """For the rest of this package. It is no method, so that users don't come to rely on it."""
    return Definition(layer._spec, layer._options)
