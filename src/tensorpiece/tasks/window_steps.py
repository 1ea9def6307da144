"""Where long texts are split into windows, this keeps each step to `batch_size` rows."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tensorpiece.batching.elements import leaves, map_elements
from tensorpiece.common.graph import plain_python
from tensorpiece.model import datasets
from tensorpiece.model.parser import Examples
from tensorpiece.tasks.parser import TaskParser
from tensorpiece.tokenizer.options import IGNORED_LABEL

_EXAMPLES_AT_ONCE = 512


def has_windows(parser: TaskParser, spec: Examples) -> bool:
    """Whether batches like this may have more rows than examples."""
    return parser.splits_texts and "input_ids" not in spec.inputs and not (spec.labels and "text" in spec.inputs)


def window_count(parser: TaskParser, examples: Examples) -> int:
    """The rows that examples in memory make. Any that the parser can't lay out are thereby refused before training."""
    count = len(examples.rows)
    sizes = [tf.strings.length(texts) for texts in examples.inputs.values()]
    sizes = [each if each.shape.rank == 1 else tf.reduce_sum(each + 1, 1) for each in sizes]
    if tf.reduce_max(tf.add_n(sizes)) <= (parser.tokenizer.max_length or 0) // 2:  # Hardly a token is under a byte.
        return count
    return rows_of_all_batches(parser, examples)


def rows_of_all_batches(parser: TaskParser, examples: Examples) -> int:
    numbers = tf.range(len(examples.rows))
    parts = (numbers[start : start + _EXAMPLES_AT_ONCE] for start in range(0, len(numbers), _EXAMPLES_AT_ONCE))
    return sum(len(parser.batch(datasets.rows_of(examples, part)).targets) for part in parts)


def in_bounded_steps(
    batches: tf.data.Dataset, step_inputs: Callable[[Examples], tuple[Any, ...]], batch_size: int | None
) -> tf.data.Dataset:
    """The batches' windows, batched anew. With no `batch_size`, a step has as many rows as their batch had examples.

    With two examples in a batch, the batches `a a a b` and `c d d` become the steps `a a`, `a b`, `c d` and `d`.
    """

    def with_sizes(batch: Examples) -> tuple[tf.Tensor, tuple[Any, ...]]:
        step = step_inputs(batch)
        size = tf.size(batch.rows) if batch_size is None else batch_size
        return tf.fill(tf.shape(step[1])[:1], tf.cast(size, tf.int64)), step

    rows = map_elements(batches, with_sizes).unbatch()
    spec = rows.element_spec[1]
    fills = [tf.constant(_fill(path), each.dtype) for path, each in leaves(spec)]

    def padded(size: tf.Tensor, group: tf.data.Dataset) -> tf.data.Dataset:
        steps = map_elements(group, lambda row: row[1])
        return steps.padded_batch(size, padding_values=tf.nest.pack_sequence_as(spec, fills))

    size_of_row = plain_python(lambda size, *_: size)
    return rows.group_by_window(size_of_row, plain_python(padded), window_size_func=size_of_row)


def _fill(path: tuple[str | int, ...]) -> int:
    """`path` leads into `(tokens, targets, weights)`."""
    if path == (1,):
        return IGNORED_LABEL
    return -1 if path == (0, "word_bounds") else 0
