"""Reads a layer's config, of this format or an earlier one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorpiece.common.migrations import MIGRATIONS

FORMAT_VERSION = 6


@contextmanager
def reading(layer_name: str) -> Iterator[None]:
    """Turns what goes wrong into one clear error."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Damage can surface anywhere, from zlib to a kernel's builder.
        raise ValueError(
            f"The saved config of this {layer_name} is damaged ({type(error).__name__}: {error}). "
            "Restore the file from a copy, or save the model again."
        ) from error


def migrated(config: dict[str, Any], layer_name: str) -> dict[str, Any]:
    """A copy of `config` in today's format, less its version."""
    config = dict(config)
    version = config.pop("format_version", None)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"This {layer_name} was saved in format version {version}, and this release of tensorpiece "
            f"reads up to version {FORMAT_VERSION}. Upgrade tensorpiece."
        )
    with reading(layer_name):
        if type(version) is not int or version < 1:
            raise ValueError(f"format_version is {version!r}")
        for older in range(version, FORMAT_VERSION):
            config = MIGRATIONS[older](config)
    return config
