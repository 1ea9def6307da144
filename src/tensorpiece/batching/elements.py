"""Reads the sequences of one dataset element."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tensorpiece.batching.collation import real_length
from tensorpiece.common.graph import checked
from tensorpiece.common.types import Nest
from tensorpiece.tokenizer.outputs import TOKEN_OUTPUTS

Path = tuple[str | int, ...]


def require_dataset(dataset: object) -> None:
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(
            f"Expected a tf.data.Dataset. Received {type(dataset).__name__}. Make one with "
            "`tf.data.Dataset.from_tensor_slices` or `from_generator`."
        )


def map_elements(dataset: tf.data.Dataset, function: Callable[[Nest], Nest]) -> tf.data.Dataset:
    """`dataset.map`, but a tuple reaches `function` whole."""
    spec = dataset.element_spec
    return dataset.map(
        tf.autograph.experimental.do_not_convert(
            lambda *parts: function(tf.nest.pack_sequence_as(spec, tf.nest.flatten(parts)))
        )
    )


def leaves(nest: Nest, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each tensor with its path, in the order of `tf.nest.flatten`."""
    if isinstance(nest, Mapping):
        for key in sorted(nest):
            yield from leaves(nest[key], (*path, key))
    elif isinstance(nest, tuple | list):
        for index, item in enumerate(nest):
            yield from leaves(item, (*path, index))
    else:
        yield path, nest


def encodings(nest: Nest) -> Iterator[Mapping[str, Nest]]:
    """The dicts that hold `input_ids`."""
    if isinstance(nest, Mapping) and "input_ids" in nest:
        yield nest
    elif isinstance(nest, Mapping | tuple | list):
        for item in nest.values() if isinstance(nest, Mapping) else nest:
            yield from encodings(item)


def with_known_ranks(element: Nest) -> Nest:
    """Reads a number tensor of unknown shape as one sequence, and a string as one text."""

    def ranked(path: Path, value: Nest) -> Nest:
        if not tf.is_tensor(value) or value.shape.rank is not None:
            return value
        rank, reading = (0, "one string") if value.dtype == tf.string else (1, "a 1-D sequence")
        problem = (
            f"The feature at {list(path)} has no static shape, so it is read as {reading}, but its rank is "
            f"not {rank}. Declare its shape with tf.ensure_shape. Its rank:"
        )
        value = checked(value, tf.equal(tf.rank(value), rank), problem, tf.rank(value))
        return tf.reshape(value, [-1] * rank)

    return tf.nest.pack_sequence_as(element, [ranked(path, value) for path, value in leaves(element)])


def sequence_lengths(element: Nest) -> dict[Path, tf.Tensor]:
    """The length of each sequence, less any padding that an attention mask shows. Strings count in bytes."""
    lengths = {}
    token_features = {
        id(encoding[name]): encoding for encoding in encodings(element) for name in encoding.keys() & TOKEN_OUTPUTS
    }
    for path, value in leaves(element):
        if id(value) in token_features:
            lengths[path] = real_length(token_features[id(value)])
        elif isinstance(value, tf.RaggedTensor):
            lengths[path] = value.nrows(tf.int32)
        elif tf.is_tensor(value) and value.shape.rank:
            lengths[path] = tf.shape(value)[0]
        elif tf.is_tensor(value) and value.dtype == tf.string:
            lengths[path] = tf.strings.length(value)
    return lengths
