"""Components that turn words into tokens."""

from tensorpiece.tokenizer.spec import Model
from tensorpiece.tokenizer.text.models import bpe, unigram, wordpiece

MODELS: tuple[type[Model], ...] = (
    bpe.BPE,
    bpe.BPEWithBytes,
    unigram.UnigramWithBytes,
    unigram.Unigram,
    wordpiece.WordPiece,
)
