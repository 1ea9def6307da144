"""The stored form of layers."""

from tensorpiece.storage.configs import FORMAT_VERSION, migrated, options_from, reading
from tensorpiece.storage.specs import decompress, pack, unpack

__all__ = ["FORMAT_VERSION", "decompress", "migrated", "options_from", "pack", "reading", "unpack"]
