"""Trains a BERT vocabulary on a corpus. The same words give the same ids, in any order and in any process."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpiece.common.arguments import integer
from tensorpiece.tokenizer.loading.merging import CONTINUATION, merged_pieces
from tensorpiece.tokenizer.loading.sources import BERT_TOKENS, extra_special_tokens

# WordPiece reads a longer word as unknown.
_LONGEST_WORD = 100
# So much of the corpus is in memory at once.
_CHUNK_CHARACTERS = 2**22


def trained_vocabulary(
    corpus: Iterable[str] | tf.data.Dataset, size: int, lowercase: bool, arguments: Mapping[str, Any]
) -> list[str]:
    """The special tokens, the characters, and then ever rarer pieces.

    `arguments` are those of `from_vocab`, so that the corpus is normalized as later texts will be.
    """
    size = integer("vocab_size", size)
    special_tokens = [token for name, default in BERT_TOKENS.items() if (token := arguments.get(name, default))]
    special_tokens += extra_special_tokens(arguments)
    counts = _word_counts(_without(special_tokens, _texts(_batches(corpus))), lowercase, arguments)
    if not counts:
        raise ValueError("The corpus has no words.")
    characters = sorted({character for word in counts for character in word})
    continuations = sorted({CONTINUATION + character for word in counts for character in word[1:]})
    vocabulary = dict.fromkeys([*special_tokens, *characters, *continuations])
    if len(vocabulary) > size:
        raise ValueError(f"The corpus's characters alone take {len(vocabulary)} tokens. Raise `vocab_size={size}`.")
    for piece in merged_pieces({word: count for word, count in counts.items() if len(word) <= _LONGEST_WORD}):
        if len(vocabulary) == size:
            break
        vocabulary[piece] = None
    return list(vocabulary)


def _word_counts(texts: Iterable[str], lowercase: bool, arguments: Mapping[str, Any]) -> Counter[str]:
    import tokenizers

    normalizer = tokenizers.normalizers.BertNormalizer(
        handle_chinese_chars=arguments.get("tokenize_chinese_chars", True),
        strip_accents=arguments.get("strip_accents"),
        lowercase=lowercase,
    )
    splitter = tokenizers.pre_tokenizers.BertPreTokenizer()
    counts: Counter[str] = Counter()
    for chunk in _between_spaces(texts):
        for stretch, count in chunk.items():
            for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(stretch)):
                counts[word] += count
    return counts


def _between_spaces(texts: Iterable[str]) -> Iterator[Counter[str]]:
    """Counts what stands between spaces, a chunk of the corpus at a time. Each is then normalized only once."""
    chunk: Counter[str] = Counter()
    characters = 0
    for text in texts:
        chunk.update(text.split(" "))
        characters += len(text)
        if characters > _CHUNK_CHARACTERS:
            yield chunk
            chunk = Counter()
            characters = 0
    yield chunk


def _without(special_tokens: list[str], texts: Iterable[str]) -> Iterator[str]:
    """A tokenizer takes these out of a text before it looks for words."""
    pattern = re.compile("|".join(map(re.escape, sorted(special_tokens, key=len, reverse=True))) or " ")
    return (pattern.sub(" ", text) for text in texts)


def _batches(corpus: Iterable[str] | tf.data.Dataset) -> Iterable[Any]:
    if isinstance(corpus, tf.data.Dataset):
        if getattr(corpus.element_spec, "dtype", None) != tf.string:
            raise TypeError(f"The dataset must hold only texts. Map it to them first. It has: {corpus.element_spec}")
        if corpus.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError("This dataset never ends. Drop its `repeat`, or use `take`.")
        return corpus
    if isinstance(corpus, str | bytes | Mapping) or hasattr(corpus, "columns") or hasattr(corpus, "column_names"):
        raise TypeError(f"The corpus must be many texts, such as a list or a column. Received {type(corpus).__name__}.")
    return [corpus] if tf.is_tensor(corpus) else corpus


def _texts(batches: Iterable[Any]) -> Iterator[str]:
    for batch in batches:
        for text in np.ravel(np.asarray(getattr(batch, "flat_values", batch), object)):
            if not isinstance(text, str | bytes):
                raise TypeError(f"The corpus must hold strings, and has {text!r:.60}. Fill or drop missing values.")
            yield text.decode(errors="replace") if isinstance(text, bytes) else text
