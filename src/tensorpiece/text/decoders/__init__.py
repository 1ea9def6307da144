"""Components that join tokens into text."""

from tensorpiece.spec import Decoder
from tensorpiece.text.decoders import byte_level, cleanup, metaspace, spaces, wordpiece

DECODERS: tuple[type[Decoder], ...] = (
    byte_level.ByteLevel,
    cleanup.Cleanup,
    metaspace.Metaspace,
    spaces.Spaces,
    wordpiece.WordPiece,
)
