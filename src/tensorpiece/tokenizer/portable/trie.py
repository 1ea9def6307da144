"""Finds the longest entry that starts at each position, and follows such matches from one to the next."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import loop
from tensorpiece.common.rows import gather, true_indices

NO_MATCH = -1
_DEAD = 0
_ROOT = 1
# A turn of a loop costs as much as several ops.
_STEPS_IN_A_TURN = 3
# After so many places that don't fit, a node's children go behind all others.
_MOST_TRIES = 200


class Trie:
    """A double array: a node's child for a symbol is at `base[node] + symbol`, if `parent` there names that node.

    A child always has a higher number than its parent. So the deepest node that a walk has reached is its highest.
    """

    def __init__(self, entries: Mapping[tuple[int, ...], int], symbol_count: int) -> None:
        """The symbols are from 1 up to `symbol_count`."""
        self._depth = max(map(len, entries))
        self._bases, self._parents, self._values, self._lengths = _double_array(entries, symbol_count)

    def longest_matches(self, symbols: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For each position, the value and the length of the longest entry there, or `NO_MATCH` and 0."""
        bases = tf.constant(self._bases)
        parents = tf.constant(self._parents)
        padded = tf.pad(symbols, [[0, self._depth + _STEPS_IN_A_TURN]])

        def walk(state: list[tf.Tensor]) -> list[tf.Tensor]:
            places, nodes, deepest = state
            for _ in range(_STEPS_IN_A_TURN):
                children = gather(bases, nodes) + gather(padded, places)
                nodes = tf.where(tf.equal(gather(parents, children), nodes), children, _DEAD)
                deepest = tf.maximum(deepest, nodes)
                places += 1
            return [places, nodes, deepest]

        roots = tf.fill(tf.shape(symbols), _ROOT)
        start = [tf.range(tf.size(symbols)), roots, roots]
        _, _, deepest = loop(lambda state: tf.reduce_max(state[1]) > _DEAD, walk, start)
        return gather(self._values, deepest), gather(self._lengths, deepest)


def reached(seeds: tf.Tensor, jumps: tf.Tensor) -> tf.Tensor:
    """Whether each position lies on a chain from one of the `seeds`. A jump to the number of positions ends a chain.

    Each turn doubles the jumps. From the seed 0, the jumps `1 2 3 4` reach `1`. As `2 3 4 4`, they then reach `2 3`.
    """
    count = tf.size(jumps)
    jumps = tf.concat([jumps, [count]], 0)

    def extend(state: list[tf.Tensor]) -> list[tf.Tensor]:
        found, targets, jumps = state
        found = tf.concat([found, gather(targets, true_indices(targets < count))], 0)
        jumps = gather(jumps, jumps)
        return [found, gather(jumps, found), jumps]

    start = [seeds, gather(jumps, seeds), jumps]
    found, _, _ = loop(lambda state: tf.reduce_min(state[1]) < count, extend, start)
    return tf.scatter_nd(tf.expand_dims(found, 1), tf.ones_like(found), [count]) > 0


def _double_array(entries: Mapping[tuple[int, ...], int], symbol_count: int) -> np.ndarray:
    """`[4, nodes]`: the base, the parent, and the value and length of the longest entry on the way to each node."""
    tree: dict[Any, Any] = {}
    for entry, value in entries.items():
        branch = tree
        for symbol in entry:
            branch = branch.setdefault(symbol, {})
        branch[None] = value

    unused = (0, -1, NO_MATCH, 0)
    nodes = {_DEAD: unused, _ROOT: unused}
    is_used = bytearray([1, 1])
    waiting = deque([(_ROOT, tree, 1)])
    while waiting:
        node, branch, depth = waiting.popleft()
        symbols = sorted(symbol for symbol in branch if symbol is not None)
        if not symbols:
            continue
        base = _free_base(is_used, symbols, node + 1)
        is_used.extend(bytes(max(base + symbols[-1] + 1 - len(is_used), 0)))
        _, parent, value, length = nodes[node]
        nodes[node] = (base, parent, value, length)
        for symbol in symbols:
            child = branch[symbol]
            nodes[base + symbol] = (0, node, child[None], depth) if None in child else (0, node, value, length)
            waiting.append((base + symbol, child, depth + 1))
            is_used[base + symbol] = 1
    table = np.tile(np.array(unused, np.int32), (len(is_used) + symbol_count, 1))
    table[list(nodes)] = list(nodes.values())
    return np.ascontiguousarray(table.T)


def _free_base(is_used: bytearray, symbols: list[int], lowest: int) -> int:
    """A base from which each symbol leads to a free place, and the first to one from `lowest` on."""
    lowest = max(lowest, symbols[0])
    place = lowest - 1
    for _ in range(_MOST_TRIES):
        place = is_used.find(0, place + 1)
        if place < 0:
            break
        base = place - symbols[0]
        if not any(base + symbol < len(is_used) and is_used[base + symbol] for symbol in symbols):
            return base
    return max(len(is_used), lowest) - symbols[0]
