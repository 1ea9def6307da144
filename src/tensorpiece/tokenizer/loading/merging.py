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
        if not pair_counts[best]:
            continue
        if -negative_count != pair_counts[best]:  # Other merges have changed its count since it was queued.
            heapq.heappush(queue, entry(best))
            continue
        piece = _joined(best)
        yield piece
        new_pairs = set()
        for number in words_with.pop(best):
            for old, new in _merge(words[number], best, piece):
                pair_counts[old] -= counts[number]
                pair_counts[new] += counts[number]
                words_with[new].add(number)
                new_pairs.add(new)
        pair_counts[best] = 0
        for pair in new_pairs:
            heapq.heappush(queue, entry(pair))


def _joined(pair: Pair) -> str:
    return pair[0] + pair[1].removeprefix(CONTINUATION)


def _merge(pieces: list[str], pair: Pair, joined: str) -> Iterator[tuple[Pair, Pair]]:
    """Puts `joined` in each place of `pair`, and yields the pairs beside it, as they were and as they now are."""
    left, right = pair
    place = 0
    while place < len(pieces) - 1:
        if pieces[place] == left and pieces[place + 1] == right:
            pieces[place : place + 2] = [joined]
            if place > 0:
                yield (pieces[place - 1], left), (pieces[place - 1], joined)
            if place < len(pieces) - 1:
                yield (right, pieces[place + 1]), (joined, pieces[place + 1])
        place += 1
