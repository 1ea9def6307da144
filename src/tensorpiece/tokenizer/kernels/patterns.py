"""Writes RE2 patterns. Every character is escaped, so that a token is never read as syntax."""

from collections.abc import Collection, Iterable
from typing import Any

import tensorflow as tf

from tensorpiece.tokenizer.spec import Ranges

# RE2 gives up its fast automaton at about 9,000 states, and is then a hundred times slower.
_MOST_STATES = 6000
LONGEST_PREFIX = 32


def literal(text: str) -> str:
    return "".join(char if char.isascii() and char.isalnum() else f"\\x{{{ord(char):x}}}" for char in text)


def any_of(ranges: Ranges) -> str:
    """One character of `ranges`. With no ranges it matches nothing."""
    if not ranges:
        return r"[^\x00-\x{10ffff}]"
    return "[" + "".join(f"\\x{{{first:x}}}-\\x{{{last:x}}}" for first, last in ranges) + "]"


def affordable_depth(texts: Collection[str]) -> int:
    """How many characters of each text a pattern can spell out while RE2 stays fast."""
    states = 0
    for depth in range(LONGEST_PREFIX):
        states += sum(len(prefix[-1].encode()) for prefix in {text[: depth + 1] for text in texts if len(text) > depth})
        if depth and states > _MOST_STATES:
            return depth
    return LONGEST_PREFIX


def start_of_any(texts: Iterable[str], depth: int) -> str:
    """Matches the first `depth` characters of any of `texts`."""
    trie: dict[str, Any] = {}
    for text in sorted(texts):
        node = trie
        for char in text[:depth]:
            node = node.setdefault(char, {})
        node[""] = {}
    return _alternatives(trie)


def _alternatives(node: dict[str, Any]) -> str:
    if "" in node:
        return ""
    branches = [literal(char) + _alternatives(child) for char, child in node.items()]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"


def can_overlap(texts: Collection[str]) -> bool:
    """Whether the end of one can be the start of one."""
    beginnings = {text[:end] for text in texts for end in range(1, len(text))}
    return any(text[start:] in beginnings for text in texts for start in range(1, len(text)))


def found_in(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    """Whether `pattern` occurs in each of the texts, which may be invalid UTF-8."""
    # Unlike a full match of `.*pattern.*`, a search skips ahead to a literal first byte.
    marked = tf.strings.regex_replace(texts, pattern, b"\xff", replace_global=False)
    return tf.not_equal(marked, texts)


def found_in_any(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    """False only if no text has `pattern`. One search of the joined texts costs less than one of each."""
    return found_in(tf.strings.reduce_join(texts), pattern)


def find_all(text: tf.Tensor, pattern: str) -> tuple[tf.Tensor, tf.Tensor]:
    """The starts and ends of the matches in one text, which must not have the byte 0xFF."""
    # TF Text's regex_split would give positions, but it captures a group, which RE2's fast automaton can't.
    marked = tf.strings.regex_replace(text[None], pattern, b"\xff\\0\xff")
    gaps_and_matches = tf.raw_ops.StringSplit(input=marked, delimiter=b"\xff", skip_empty=False).values
    ends = tf.cumsum(tf.strings.length(gaps_and_matches))
    return ends[:-1:2], ends[1::2]
