"""Trains a tokenizer on a corpus. The same texts give the same ids, in any order and in any process."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tokenizers
from tokenizers.normalizers import NFC, BertNormalizer, Lowercase, Normalizer
from tokenizers.pre_tokenizers import BertPreTokenizer, ByteLevel, FixedLength, PreTokenizer

from tensorpiece.tokenizer.loading import sources
from tensorpiece.tokenizer.loading.loaded import Loaded
from tensorpiece.tokenizer.loading.merging import CONTINUATION, merged_pieces
from tensorpiece.tokenizer.loading.transformers_library import import_transformers
from tensorpiece.tokenizer.text.pre_tokenizers.byte_level import ALPHABET, bytes_of

# WordPiece reads a longer word as unknown. BPE learns from it in parts, as a merge takes time for the whole of a word.
_LONGEST_WORD = 100
# So much of the corpus is in memory at once.
_CHUNK_CHARACTERS = 2**22
_FOR_FILES = "To read the lines of files, pass `tf.data.TextLineDataset(paths)`."


def train_wordpiece(texts: Iterable[str], size: int, lowercase: bool, arguments: dict[str, Any]) -> Loaded:
    """A BERT tokenizer, whose ids are for the special tokens, the characters, and then ever rarer pieces."""
    arguments = arguments | {"strip_accents": arguments.get("strip_accents") or False}
    normalizer: Normalizer = BertNormalizer(
        handle_chinese_chars=arguments.get("tokenize_chinese_chars", True),
        strip_accents=arguments["strip_accents"],
        lowercase=lowercase,
    )
    if not arguments["strip_accents"]:  # `ñ` can be typed as one character or as two, and both must get the same ids.
        normalizer = tokenizers.normalizers.Sequence([NFC(), normalizer])
    special_tokens = _special_tokens(arguments)
    counts = _word_counts(_between_spaces(_without(special_tokens, texts)), normalizer, BertPreTokenizer())
    characters = sorted({character for word in counts for character in word})
    continuations = sorted({CONTINUATION + character for word in counts for character in word[1:]})
    vocabulary = dict.fromkeys([*special_tokens, *characters, *continuations])
    if len(vocabulary) > size:
        raise ValueError(f"The corpus's characters alone take {len(vocabulary)} tokens. Raise `vocab_size={size}`.")
    for piece in merged_pieces({word: count for word, count in counts.items() if len(word) <= _LONGEST_WORD}):
        if len(vocabulary) == size:
            break
        vocabulary[piece] = None
    return sources.read_bare_vocabulary(list(vocabulary), lowercase, arguments, ["unk_token"], normalizer)


def train_bpe(texts: Iterable[str], size: int, lowercase: bool, arguments: dict[str, Any]) -> Loaded:
    """GPT-2's pipeline in BERT's template. Its ids are for the special tokens, the bytes, and then the merges."""
    for name in ("unk_token", "strip_accents", "tokenize_chinese_chars"):
        if arguments.pop(name, None):
            raise ValueError(f'`{name}` is for `model="wordpiece"`. A BPE keeps every character as it is, so drop it.')
    arguments = sources.BERT_TOKENS | arguments | {"unk_token": None}
    special_tokens = _special_tokens(arguments)
    for token in special_tokens:
        if bytes_of(token) not in (None, token.encode()):
            raise ValueError(f"A byte-level BPE would decode the special token {token!r} wrongly. Spell it in ASCII.")
    if (least := len({*special_tokens, *ALPHABET})) > size:
        raise ValueError(f"The bytes and the special tokens alone take {least} tokens. Raise `vocab_size={size}`.")
    normalizer = Lowercase() if lowercase else None
    splitter = ByteLevel(add_prefix_space=False)
    in_parts = tokenizers.pre_tokenizers.Sequence([splitter, FixedLength(_LONGEST_WORD)])
    counts = _word_counts((Counter([text]) for text in _without(special_tokens, texts)), normalizer, in_parts)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=min(size, least + sum(map(len, counts))),  # The trainer reserves memory for all that it is asked.
        special_tokens=special_tokens,
        initial_alphabet=list(ALPHABET),
        show_progress=False,
    )
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    # The trainer gets counted words, because it would read the corpus from other threads, which some streams forbid.
    backend.train_from_iterator(counts.elements(), trainer)
    backend.normalizer = normalizer
    backend.pre_tokenizer = splitter
    backend.decoder = tokenizers.decoders.ByteLevel()
    arguments["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    tokenizer = import_transformers().TokenizersBackend(tokenizer_object=backend, **arguments)
    return sources.read_with_bert_template(tokenizer)


def _special_tokens(arguments: Mapping[str, Any]) -> list[str]:
    with_roles = [token for name, default in sources.BERT_TOKENS.items() if (token := arguments.get(name, default))]
    return with_roles + sources.extra_special_tokens(arguments)


def _word_counts(chunks: Iterable[Counter[str]], normalizer: Normalizer | None, splitter: PreTokenizer) -> Counter[str]:
    counts: Counter[str] = Counter()
    for chunk in chunks:
        for text, count in chunk.items():
            for word, _ in splitter.pre_tokenize_str(text if normalizer is None else normalizer.normalize_str(text)):
                counts[word] += count
    if not counts:
        raise ValueError("The corpus has no words.")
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
    """The parts of the texts between special tokens, which a tokenizer takes out before it looks for words."""
    pattern = re.compile("|".join(map(re.escape, sorted(special_tokens, key=len, reverse=True))))
    return (part for text in texts for part in (pattern.split(text) if special_tokens else [text]))


def _batches(corpus: Iterable[str] | tf.data.Dataset) -> Iterable[Any]:
    if isinstance(corpus, tf.data.Dataset):
        if getattr(corpus.element_spec, "dtype", None) != tf.string:
            raise TypeError(f"The dataset must hold only texts. Map it to them first. It has: {corpus.element_spec}")
        if corpus.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError("This dataset never ends. Drop its `repeat`, or use `take`.")
        return corpus
    if isinstance(corpus, str | bytes | os.PathLike):
        raise TypeError(f"The corpus must be many texts. Received one {type(corpus).__name__}. {_FOR_FILES}")
    if isinstance(corpus, Mapping) or hasattr(corpus, "columns") or hasattr(corpus, "column_names"):
        raise TypeError(f"The corpus must be many texts, such as a list or a column. Received {type(corpus).__name__}.")
    return [corpus] if tf.is_tensor(corpus) else corpus


def texts_of(corpus: Iterable[str] | tf.data.Dataset) -> Iterator[str]:
    text = ""
    only_files = True
    for batch in _batches(corpus):
        for text in np.ravel(np.asarray(getattr(batch, "flat_values", batch), object)):
            if not isinstance(text, str | bytes):
                fix = _FOR_FILES if isinstance(text, os.PathLike) else "Fill or drop missing values."
                raise TypeError(f"The corpus must hold strings, and has {text!r:.60}. {fix}")
            text = text.decode(errors="replace") if isinstance(text, bytes) else text
            only_files = only_files and os.path.isfile(text)
            yield text
    if text and only_files:
        raise ValueError(f"Every text of the corpus is the name of a file, such as {text!r}. {_FOR_FILES}")
