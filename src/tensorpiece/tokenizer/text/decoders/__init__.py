"""Components that join tokens into text."""

from tensorpiece.tokenizer.spec import Decoder
from tensorpiece.tokenizer.text.decoders import byte_level, cleanup, metaspace, sequence, spaces, wordpiece

DECODERS: tuple[type[Decoder], ...] = (
    byte_level.ByteLevel,
    cleanup.Cleanup,
    metaspace.Metaspace,
    sequence.ByteFallback,
    sequence.Fuse,
    sequence.Replace,
    sequence.Strip,
    spaces.Spaces,
    wordpiece.WordPiece,
)
