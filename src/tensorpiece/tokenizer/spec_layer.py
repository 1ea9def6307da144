"""A layer that is a spec and its options."""

import dataclasses
from typing import Any, NamedTuple, Self

from tensorpiece.common.layer import TakesText, VersionedLayer
from tensorpiece.tokenizer import stored_specs
from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.runner import runner_for
from tensorpiece.tokenizer.spec import Spec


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
        return self._options.max_length

    def _settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self._options) | {"spec": stored_specs.pack(self._spec)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        spec = stored_specs.unpack(settings.pop("spec"))
        return cls._from_definition(Definition(spec, stored_specs.options_from(settings)), settings)

    @classmethod
    def _from_definition(cls, definition: Definition, arguments: dict[str, Any]) -> Self:
        return cls(definition, **arguments)


def definition_of(layer: SpecLayer) -> Definition:
    """For the rest of this package. It is no method, so that users don't come to rely on it."""
    return Definition(layer._spec, layer._options)
