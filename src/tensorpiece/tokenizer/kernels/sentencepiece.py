"""The SentencePiece kernel, with a model that segments one word as the reference's Unigram or BPE does."""

import hashlib
import struct
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tensorpiece.common import internals
from tensorpiece.common.protobuf import field
from tensorpiece.tokenizer.kernels.longest_match import Matches

# On this grid float32 sums are exact up to 256, so equal sums tie as they do in the reference's float64.
_SCORE_GRID = 2.0**-16
_UNKNOWN_PIECE = 2
_UNIGRAM = 1
_BPE = 2


class SentencePiece:
    """Segments words. A piece's index is its position, and unknown text gets `unknown_index`."""

    def __init__(self, model_type: int, pieces: Sequence[str | None], scores: Sequence[float]) -> None:
        self.unknown_index = len(pieces)
        self._model = _model_proto(model_type, pieces, scores)
        self._name = "tensorpiece_" + hashlib.sha256(self._model).hexdigest()

    def __call__(self, words: tf.Tensor, with_offsets: bool) -> Matches:
        # The op sits in the graph that uses it, and finds the loaded model by name or loads it. No Python
        # object owns the resource, so no reload, re-export or remote worker can lose it.
        handle = internals.sentencepiece_op(model=self._model, shared_name=self._name)
        settings = {"nbest_size": 0, "alpha": 1.0, "add_bos": False, "add_eos": False, "reverse": False}
        if not with_offsets:
            indices, splits = internals.sentencepiece_tokenize_op(handle, words, **settings)
            return Matches(indices, tf.cast(splits, tf.int32), None, None)
        outputs = internals.sentencepiece_tokenize_with_offsets_op(handle, words, **settings)
        return Matches(*(tf.cast(output, tf.int32) for output in outputs))


def unigram_kernel(tokens: Sequence[str | None], scores: Sequence[float]) -> SentencePiece:
    pieces = [token or "" for token in tokens]
    centered = _centered_scores(pieces, np.array(scores)).tolist()
    # Of equal pieces the last counts. The cost of unknown text derives from the lowest score, which one more keeps.
    last_ids = {piece: piece_id for piece_id, piece in enumerate(pieces)}
    counted = [piece if last_ids[piece] == piece_id else None for piece_id, piece in enumerate(pieces)]
    return SentencePiece(_UNIGRAM, [*counted, None], [*centered, float(_on_grid(min(scores)))])


def bpe_kernel(
    tokens: Sequence[str | None], ranks: Sequence[int], keeps_positions: bool
) -> tuple[SentencePiece, str, dict[int, str]]:
    """The kernel; a character that is the piece after the tokens, and merges with none; and how to respell text.

    With `keeps_positions`, respelling changes no character's number of bytes.
    """
    used = set("".join(filter(None, tokens)))
    spares = (char for char in map(chr, range(0x10FFFD, 0, -1)) if char not in used)
    spare = next(spares)
    respelling = {}
    if "\0" in used:  # No piece may have it. Its stand-in has one byte too, if any such is free.
        respelling[0] = next((char for char in map(chr, range(1, 0x80)) if char not in used), "")
        if not respelling[0] and not keeps_positions:
            respelling[0] = next(spares)
        if not respelling[0]:
            raise ValueError("tensorpiece can't reproduce a BPE vocabulary of characters that has all of ASCII.")
    pieces = [token and token.translate(respelling) for token in tokens]
    return SentencePiece(_BPE, [*pieces, spare], [*(-rank for rank in ranks), 0]), spare, respelling


def _model_proto(model_type: int, pieces: Sequence[str | None], scores: Sequence[float]) -> bytes:
    # No text has the byte 0xFF, so a piece that starts with it only holds its place.
    spelled = (piece.encode() if piece else b"\xff%d" % index for index, piece in enumerate(pieces))
    messages = [field(1, piece) + struct.pack("<Bf", 0x15, score) for piece, score in zip(spelled, scores, strict=True)]
    messages.append(field(1, b"\xffunknown") + bytes([0x18, _UNKNOWN_PIECE]))
    # A trie with no keys, as the kernel logs a line when there is none. add_dummy_prefix,
    # remove_extra_whitespaces and escape_whitespaces are all off.
    no_rules = field(2, struct.pack("<I", 1024) + bytes(1024 + 1))
    no_normalizer = field(3, no_rules + bytes([0x18, 0, 0x20, 0, 0x28, 0]))
    return b"".join(field(1, message) for message in messages) + field(2, bytes([0x18, model_type])) + no_normalizer


def _centered_scores(pieces: list[str], scores: np.ndarray) -> np.ndarray:
    """Refunds each character's average cost, to keep the sums of long words near zero, where they are exact.

    Every segmentation of a word covers the same characters, so all gain alike and the best stays the best.
    """
    lengths = np.fromiter(map(len, pieces), np.int64)
    characters = np.frombuffer("".join(pieces).encode("utf-32-le"), "<u4")
    owners = np.repeat(np.arange(len(pieces)), lengths)
    # Special pieces have a score of zero, which is no probability.
    weights = np.where(scores < 0, np.exp(np.minimum(scores, 0)), 0)[owners]
    costs = np.bincount(characters, weights * -scores[owners] / lengths[owners])
    average_costs = costs / np.maximum(np.bincount(characters, weights), np.finfo(float).tiny)
    # Ties are most common in a run of one character, such as a line of dashes. If a piece repeats a character,
    # refund what it costs in a run, so that a run of any length sums to about zero.
    run_costs = np.full_like(average_costs, np.inf)
    is_run = np.array([piece == piece[:1] * len(piece) for piece in pieces])[owners]
    np.minimum.at(run_costs, characters[is_run], (-scores[owners] / lengths[owners])[is_run])
    repeated = characters[is_run & (lengths[owners] > 1)]
    average_costs[repeated] = run_costs[repeated]
    # A character with no piece of its own may be unknown, and the cost of that can't be changed.
    refunds = np.zeros_like(average_costs)
    own_pieces = characters[lengths[owners] == 1]
    refunds[own_pieces] = _on_grid(average_costs[own_pieces])
    return _on_grid(scores) + np.bincount(owners, refunds[characters], len(pieces))


def _on_grid(scores: np.ndarray | float) -> np.ndarray:
    return np.round(scores / _SCORE_GRID) * _SCORE_GRID
