"""A map from sequences of numbers to numbers, which a graph can walk from many positions at once."""

import functools
import itertools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import gather
from tensorpiece.tokenizer.portable.chains import repeat

DEAD = 0
ROOT = 1
# A turn of a loop costs as much as several ops.
_STEPS_IN_A_TURN = 3
_SYMBOL_BITS = 32


class Trie:
    """Each node has a small hash table of its children, with no collisions.

    The child for a symbol is the node `base + symbol % size`, if that node has this symbol, and otherwise `DEAD`. A
    node with children for `a`, `c` and `e`, which are 97, 99 and 101, has the size 3, and its children lie in the order
    `c a e`. A child has a higher number than its parent, so the deepest node that a walk has reached is its highest.

    Args:
        entries: The value of each sequence. No symbol is negative.
        missing: The value of all other sequences.
    """

    def __init__(self, entries: Mapping[tuple[int, ...], int], missing: int) -> None:
        lengths = np.fromiter(map(len, entries), np.int64, len(entries))
        flat = np.fromiter(itertools.chain.from_iterable(entries), np.int64)
        firsts = np.cumsum(lengths) - lengths
        values = np.fromiter(entries.values(), np.int32, len(entries))
        self.depth = int(lengths.max(initial=0))

        # The last three are of the entry that ends at a node, and of the longest one on the way there.
        unused = {"bases": 0, "sizes": 1, "symbols": -1, "values": missing, "longest": missing, "lengths": 0}
        self._arrays = arrays = {name: np.full(2, fill, np.int32) for name, fill in unused.items()}
        nodes = np.full(len(entries), ROOT, np.int64)
        for level in range(self.depth):
            going = np.flatnonzero(lengths > level)
            edges, edge_of = np.unique(nodes[going] << _SYMBOL_BITS | flat[firsts[going] + level], return_inverse=True)
            parents, symbols = np.divmod(edges, 2**_SYMBOL_BITS)
            owners, owner_of = np.unique(parents, return_inverse=True)
            sizes = _table_sizes(owner_of, symbols)
            arrays["sizes"][owners] = sizes
            arrays["bases"][owners] = len(arrays["bases"]) + np.cumsum(sizes) - sizes
            children = arrays["bases"][parents] + symbols % sizes[owner_of]
            for name, fill in unused.items():
                arrays[name] = np.pad(arrays[name], (0, sizes.sum()), constant_values=fill)
            arrays["symbols"][children] = symbols
            for name in ("longest", "lengths"):
                arrays[name][children] = arrays[name][parents]
            nodes[going] = children[edge_of]
            ended = np.flatnonzero(lengths == level + 1)
            arrays["values"][nodes[ended]] = arrays["longest"][nodes[ended]] = values[ended]
            arrays["lengths"][nodes[ended]] = level + 1
        # A graph holds only the tables that it reads.
        self._table = functools.cache(lambda name: constant(arrays[name]))

    def step(self, nodes: tf.Tensor | int, symbols: tf.Tensor) -> tf.Tensor:
        """The child of each node. `nodes` may be one number for all symbols."""
        if isinstance(nodes, int):
            bases, sizes = (self._arrays[name][nodes] for name in ("bases", "sizes"))
        else:
            bases, sizes = (gather(self._table(name), nodes) for name in ("bases", "sizes"))
        children = symbols % sizes + bases
        return tf.where(tf.equal(gather(self._table("symbols"), children), symbols), children, DEAD)

    def values(self, nodes: tf.Tensor) -> tf.Tensor:
        return gather(self._table("values"), nodes)

    def lookup(self, *symbols: tf.Tensor) -> tf.Tensor:
        """The value of each sequence. There is one argument for the first symbols, one for the second, and so on."""
        return self.values(functools.reduce(self.step, symbols, ROOT))

    def longest_matches(self, symbols: tf.Tensor, roots: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """For each position, the value and the length of the longest entry there, or `missing` and 0.

        With `roots`, each walk starts from a node of its own, whose depth counts into the length.
        """
        padded = tf.pad(symbols, [[0, self.depth + _STEPS_IN_A_TURN]])
        shape = tf.shape(symbols)

        def walk(distance: tf.Tensor, nodes: tf.Tensor, deepest: tf.Tensor) -> list[tf.Tensor]:
            for _ in range(_STEPS_IN_A_TURN):
                nodes = self.step(nodes, tf.slice(padded, distance, shape))
                deepest = tf.maximum(deepest, nodes)
                distance += 1
            return [distance, nodes, deepest]

        first = self.step(ROOT if roots is None else roots, symbols)
        _, _, deepest = repeat(lambda _, nodes, __: tf.reduce_max(nodes) > DEAD, walk, [tf.constant([1]), first, first])
        return gather(self._table("longest"), deepest), gather(self._table("lengths"), deepest)


def codes_of(text: str) -> tuple[int, ...]:
    return tuple(map(ord, text))


def _table_sizes(owners: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    """For each owner, a small size at which its symbols have distinct remainders."""
    sizes = np.bincount(owners)
    while len(owners):
        slots = np.sort(owners << _SYMBOL_BITS | symbols % sizes[owners])
        collides = np.zeros(len(sizes), bool)
        collides[slots[1:][slots[1:] == slots[:-1]] >> _SYMBOL_BITS] = True
        sizes[collides] += 1 + sizes[collides] // 256
        symbols = symbols[collides[owners]]
        owners = owners[collides[owners]]
    return sizes
