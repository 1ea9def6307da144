"""`from_corpus(model="bpe")` beside the trainer of tokenizers: the tokens of held-out texts, and the time to learn."""

import random
import time

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import tokenizers
from timing import print_table

import tensorpiece as tp

SPECIAL_TOKENS = ["[PAD]", "[CLS]", "[SEP]", "[MASK]"]


def compared(name: str, texts: list[str], held_out: list[str], vocab_size: int) -> dict[str, object]:
    start = time.process_time()
    ours = tp.Tokenizer.from_corpus(texts, vocab_size, model="bpe", add_special_tokens=False, padding=False)
    seconds = time.process_time() - start
    theirs = tokenizers.ByteLevelBPETokenizer()
    theirs.train_from_iterator(texts, vocab_size, min_frequency=0, show_progress=False, special_tokens=SPECIAL_TOKENS)
    ids = ours(held_out)["input_ids"]
    decoded = [text.decode() for text in ours.decode(ids).numpy()]
    return {
        "Corpus": name,
        "MB": round(sum(len(text.encode()) for text in texts) / 1e6, 1),
        "Vocabulary": ours.vocab_size,
        "CPU seconds": round(seconds, 1),
        "Held-out tokens": len(ids.flat_values),
        "With tokenizers' trainer": sum(map(len, theirs.encode_batch(held_out))),
        "Texts that don't come back": sum(text != back for text, back in zip(held_out, decoded, strict=True)),
    }


def bpe(data: corpora.Corpora) -> None:
    tp.Tokenizer.from_corpus(["Imports transformers, which isn't timed."], model="bpe")
    everything = [*data.multilingual, *data.queries, *data.test_queries, *map(" ".join, data.sentences)]
    random.Random(0).shuffle(everything)
    held_out = len(everything) // 20
    rows = [
        compared("Queries", data.queries, data.test_queries, 2000),
        compared("All texts", everything[held_out:], everything[:held_out], 30522),
    ]
    print_table("A byte-level BPE from a corpus", rows)


if __name__ == "__main__":
    corpora.run_parts(__doc__, bpe)
