"""Components that split normalized text into words."""

from tensorpiece.tokenizer.spec import PreTokenizer
from tensorpiece.tokenizer.text.pre_tokenizers import (
    bert,
    byte_level,
    cased_split,
    digits,
    literal_split,
    metaspace,
    punctuation,
    split,
    whitespace,
    whitespace_split,
)

PRE_TOKENIZERS: tuple[type[PreTokenizer], ...] = (
    bert.BertPreTokenizer,
    byte_level.ByteLevel,
    digits.Digits,
    metaspace.Metaspace,
    punctuation.Punctuation,
    cased_split.CasedSplit,
    literal_split.LiteralSplit,
    split.Split,
    whitespace.Whitespace,
    whitespace_split.WhitespaceSplit,
)
