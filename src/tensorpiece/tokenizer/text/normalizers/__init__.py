"""Components that rewrite text before it is split."""

from tensorpiece.tokenizer.spec import Normalizer
from tensorpiece.tokenizer.text.normalizers import characters, composition, precompiled, prepend, replace, strip

NORMALIZERS: tuple[type[Normalizer], ...] = (
    characters.Characters,
    composition.Composition,
    precompiled.Precompiled,
    prepend.Prepend,
    replace.RegexReplace,
    replace.Replace,
    strip.Strip,
)
