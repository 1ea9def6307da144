"""What a tokenizer is: frozen, validated data."""

from tensorpiece.tokenizer.spec.components import (
    Component,
    Decoder,
    Model,
    Normalizer,
    NotPortableError,
    PreTokenizer,
    Settings,
    not_portable,
    unsupported,
)
from tensorpiece.tokenizer.spec.core import AddedToken, Spec
from tensorpiece.tokenizer.spec.template import Frame, Template, bert_template
from tensorpiece.tokenizer.spec.unicode import (
    CODE_POINTS,
    SURROGATES,
    CharacterMap,
    Ranges,
    from_ranges,
    require,
    require_ranges,
    to_ranges,
)

__all__ = [
    "CODE_POINTS",
    "SURROGATES",
    "AddedToken",
    "CharacterMap",
    "Component",
    "Decoder",
    "Frame",
    "Model",
    "Normalizer",
    "NotPortableError",
    "PreTokenizer",
    "Ranges",
    "Settings",
    "Spec",
    "Template",
    "bert_template",
    "from_ranges",
    "not_portable",
    "require",
    "require_ranges",
    "to_ranges",
    "unsupported",
]
