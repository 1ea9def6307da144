"""Byte-pair encoding on counted words, which is how the tokenizers library trains WordPiece too."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping

CONTINUATION = "##"

Pair = tuple[str, str]


def merged_pieces(word_counts: Mapping[str, int]) -> Iterator[str]:
    """Joins the most frequent pair of neighbouring pieces again and again, and yields each result.

    Of equally frequent pairs the shortest goes first, since more unseen words will have it. Then spelling decides.

    >>> list(merged_pieces({"tea": 2, "ten": 1}))
    ['te', 'tea', 'ten']
    """
    words = [[word[0], *(CONTINUATION + character for character in word[1:])] for word in word_counts]
    counts = list(word_counts.values())
    pair_counts: dict[Pair, int] = defaultdict(int)
    words_with: dict[Pair, set[int]] = defaultdict(set)
    for number, pieces in enumerate(words):
        for pair in itertools.pairwise(pieces):
            pair_counts[pair] += counts[number]
            words_with[pair].add(number)

    def entry(pair: Pair) -> tuple[int, int, Pair]:
        return -pair_counts[pair], len(_joined(pair).removeprefix(CONTINUATION)), pair

    queue = sorted(map(entry, pair_counts))
    while queue:
        negative_count, _, best = heapq.heappop(queue)
        if -negative_count != pair_counts[best]:  # Other merges have changed its count since it was queued.
            if pair_counts[best]:
                heapq.heappush(queue, entry(best))
            continue
        piece = _joined(best)
        yield piece
        new_pairs = set()
        for number in words_with.pop(best):
            for pair in itertools.pairwise(words[number]):
                pair_counts[pair] -= counts[number]
            words[number] = _merged(words[number], best, piece)
            for pair in itertools.pairwise(words[number]):
                pair_counts[pair] += counts[number]
                if piece in pair:
                    words_with[pair].add(number)
                    new_pairs.add(pair)
        for pair in new_pairs:
            heapq.heappush(queue, entry(pair))


def _joined(pair: Pair) -> str:
    return pair[0] + pair[1].removeprefix(CONTINUATION)


def _merged(pieces: list[str], pair: Pair, joined: str) -> list[str]:
    result: list[str] = []
    for piece in pieces:
        if piece == pair[1] and result and result[-1] == pair[0]:
            result[-1] = joined
        else:
            result.append(piece)
    return result
