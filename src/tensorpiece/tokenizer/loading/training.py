"""Trains a BERT vocabulary on a corpus, with the trainer of the tokenizers library."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpiece.common.arguments import integer
from tensorpiece.tokenizer.loading.sources import BERT_TOKENS


def trained_vocabulary(corpus: Any, size: int, lowercase: bool, arguments: Mapping[str, Any]) -> dict[str, int]:
    """`arguments` are those of `from_vocab`, so that the corpus is normalized as later texts will be."""
    import tokenizers

    special_tokens = [token for name, default in BERT_TOKENS.items() if (token := arguments.get(name, default))]
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece())
    backend.normalizer = tokenizers.normalizers.BertNormalizer(
        handle_chinese_chars=arguments.get("tokenize_chinese_chars", True),
        strip_accents=arguments.get("strip_accents"),
        lowercase=lowercase,
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=integer("vocab_size", size), special_tokens=special_tokens, show_progress=False
    )
    backend.train_from_iterator(_texts(_batches(corpus)), trainer)
    vocabulary = backend.get_vocab()
    if len(vocabulary) == len(special_tokens):
        raise ValueError("The corpus has no words.")
    if len(vocabulary) > size:
        raise ValueError(f"The corpus's characters alone take {len(vocabulary)} tokens. Raise `vocab_size={size}`.")
    return vocabulary


def _batches(corpus: Any) -> Iterable[Any]:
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
