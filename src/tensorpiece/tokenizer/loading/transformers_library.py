"""Imports transformers, which is slow and is needed only to load or write a tokenizer."""

import logging
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import tokenizers
    import transformers

Backend: TypeAlias = "tokenizers.Tokenizer"
# The tokenizer whose ids we reproduce. `read_reference` also takes a bare `Backend`.
Reference: TypeAlias = "transformers.PreTrainedTokenizerBase"


def _is_worth_telling(record: logging.LogRecord) -> bool:
    return "PyTorch was not found" not in record.getMessage()


def import_transformers() -> ModuleType:
    """Without its notice that PyTorch is missing, which this package never needs."""
    logger = logging.getLogger("transformers")
    logger.addFilter(_is_worth_telling)
    try:
        import transformers
    finally:
        logger.removeFilter(_is_worth_telling)
    return transformers
