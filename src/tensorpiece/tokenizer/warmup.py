"""The requests of an export's warm-up. TensorFlow prepares each route of a tokenizer when a batch first takes it."""

from collections.abc import Sequence

import tensorflow as tf

from tensorpiece.common.exporting import Request, request_with
from tensorpiece.tokenizer.spec_layer import SpecLayer, definition_of
from tensorpiece.tokenizer.text.sharding import SMALL_BATCH_BYTES

# Serving refuses to load a version whose warm-up has more rows than its `max_batch_size`.
_MOST_ROWS = 8
# Marks out of order, and a word that has more bytes than BERT's limit has characters.
_RARE_TEXTS = ("a\u0301\u0323", "α" * 51)


def warmup_requests(
    tokenizer: SpecLayer, specs: Sequence[tf.TensorSpec], cuts_long_texts: bool | None = None, large_bytes: int = 0
) -> list[Request]:
    """One text, two, a few rare ones, a medium batch, and with `large_bytes` a large one. All are within the limits.

    Unless the export `cuts_long_texts`, as truncation does, a text has so few bytes that two of them fit.
    """
    spec, options = definition_of(tokenizer)
    if cuts_long_texts is None:
        cuts_long_texts = options.truncation in (True, "longest_first")
    limits = [options.max_text_bytes, options.max_word_bytes // 4, options.max_batch_bytes // (2 * _MOST_ROWS)]
    if options.max_length and not cuts_long_texts:
        limits.append(options.max_length // 2 - 4)
    longest = max(min(limits), 1)

    def batch_of(part: str, total_bytes: int) -> list[str]:
        size = min(total_bytes // _MOST_ROWS + 1, longest)
        return [(part * size)[:size]] * _MOST_ROWS

    rare = [*(token.content for token in spec.added_tokens[-1:]), *_RARE_TEXTS]
    batches = [["a"], ["a", "a"], [text for text in rare if len(text.encode()) <= longest]]
    batches.append(batch_of("the sea ", SMALL_BATCH_BYTES))
    if large_bytes:  # No cut of one long word can be proven, so it takes the longest route.
        batches.append(batch_of("sea", large_bytes))
    return [request_with(texts, specs) for texts in batches if texts]
