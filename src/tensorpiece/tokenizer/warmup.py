"""Texts for an export's warm-up. TensorFlow prepares each route of a tokenizer when a batch first takes it."""

from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.spec import Spec
from tensorpiece.tokenizer.text.sharding import SMALL_BATCH_BYTES

_LONGEST_TEXT = 1000
_MOST_ROWS = 512
# Marks out of order, and a word that has more bytes than BERT's limit has characters.
_RARE_TEXTS = ("a\u0301\u0323", "α" * 51)


def warmup_batches(spec: Spec, options: Options, room: int | None, large_bytes: int = 0) -> list[list[str]]:
    """One text, a few rare ones, a medium batch, and on request a large one. All are within the limits.

    A text has at most half as many bytes as there is `room` for tokens, so that two of them fit.
    """
    size = max(min((room or 2**30) // 2 - 4, _LONGEST_TEXT, options.max_text_bytes, options.max_word_bytes // 4), 1)
    added = [token.content for token in spec.added_tokens[-1:]]
    batches = [["a"], ["a", "a"], [text for text in (*added, *_RARE_TEXTS) if len(text.encode()) <= size]]
    text = ("the sea " * _LONGEST_TEXT)[:size]
    batches += [[text] * min(total // size + 1, _MOST_ROWS) for total in (SMALL_BATCH_BYTES, large_bytes) if total]
    return [batch for batch in batches if batch and 2 * size * len(batch) <= options.max_batch_bytes]
