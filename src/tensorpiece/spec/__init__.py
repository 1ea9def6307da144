"""What a tokenizer is: frozen, validated data."""

from tensorpiece.spec.components import Component, Decoder, Model, Normalizer, PreTokenizer, Settings, unsupported
from tensorpiece.spec.core import AddedToken, Spec
from tensorpiece.spec.template import Frame, Template, bert_template
from tensorpiece.spec.unicode import (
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
    "PreTokenizer",
    "Ranges",
    "Settings",
    "Spec",
    "Template",
    "bert_template",
    "from_ranges",
    "require",
    "require_ranges",
    "to_ranges",
    "unsupported",
]
