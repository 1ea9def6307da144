"""Takes batches apart, so that the padding check can put any of their rows together."""

import itertools
import string

import numpy as np
import tensorflow as tf

from tensorpiece.batching.elements import Path, leaves
from tensorpiece.common.types import Nest, Tensors
from tensorpiece.model.predicting import joined
from tensorpiece.model.preprocessor import row_picker

_MADE_UP_WORDS = (1, 5, 20, 80)
_MADE_UP_LENGTH = 12


class TrialRows:
    """A batch of inputs. For a column that came padded, `is_real` has a `[rows, width]` mask."""

    def __init__(self, inputs: Tensors, is_real: dict[Path, np.ndarray]) -> None:
        self.inputs = inputs
        self.is_real = is_real
        # Each row's size, for each thing that may be padded.
        self.lengths = {path: mask.sum(1) for path, mask in is_real.items()}
        for path, column in leaves(inputs):
            if isinstance(column, tf.RaggedTensor):
                self.lengths[path] = column.row_lengths().numpy()
            if isinstance(column, tf.Tensor | tf.RaggedTensor) and column.dtype == tf.string:
                inner_axes = list(range(1, column.shape.rank))
                self.lengths[*path, "bytes"] = tf.reduce_sum(tf.strings.length(column), inner_axes).numpy()

    def take(self, rows: tuple[int, ...], texts: dict[Path, str] | None = None) -> Tensors:
        """These rows, with no more padding than the longest of them causes. `texts` replace those of some columns."""
        picked = row_picker(self.inputs)(tf.constant(rows))
        columns = []
        for path, column in leaves(picked):
            if path in self.is_real:
                column = tf.boolean_mask(column, self.is_real[path][list(rows)].any(0), axis=1)
            if texts and (*path, "bytes") in texts:
                column = tf.where(column == "", column, texts[*path, "bytes"])
            columns.append(column)
        return tf.nest.pack_sequence_as(picked, columns)

    def with_one_character(self, lengths: np.ndarray) -> "TrialRows":
        """The shortest row with its texts cut to a character, and the longest row."""

        def cut(column: Tensors) -> Tensors:
            if not isinstance(column, tf.Tensor) or column.dtype != tf.string:
                return column
            return tf.concat([tf.strings.substr(column[:1], 0, 1, unit="UTF8_CHAR"), column[1:]], 0)

        return TrialRows(tf.nest.map_structure(cut, self.take((int(lengths.argmin()), int(lengths.argmax())))), {})


def widths_of(inputs: Tensors) -> dict[Path, int]:
    return {path: each.shape[1] for path, each in leaves(inputs) if isinstance(each, tf.Tensor) and each.shape.rank > 1}


def taken_apart(batches: list[Tensors], varying: set[Path]) -> list[TrialRows]:
    """`varying` are the dense columns whose width differs among batches. Only those can have been padded to fit one."""
    if not varying:
        whole = batches[0] if len(batches) == 1 else joined(batches)
        return [TrialRows(tf.nest.map_structure(_as_tensor, whole), {})]
    columns = [dict(leaves(batch)) for batch in batches]
    masks = {path: [_is_filled(batch[path]) for batch in columns] for path in varying}
    is_real: list[dict[Path, np.ndarray]] = [{} for _ in batches]
    for path in varying:
        # Columns that are equally wide in each batch share their axis, as ids and token types do.
        alike = [other for other in varying if [each.shape for each in masks[other]] == [m.shape for m in masks[path]]]
        telling = [other for other in alike if other[-1] == "attention_mask"] or alike
        if padded := [masks[other] for other in telling if _shows_padding(masks[other])]:
            for number, of_batch in enumerate(zip(*padded, strict=True)):
                is_real[number][path] = np.any(of_batch, 0)
    return list(map(TrialRows, batches, is_real))


def _as_tensor(column: Tensors | np.ndarray) -> Tensors:
    return tf.constant(column) if isinstance(column, np.ndarray) else column


def _is_filled(column: tf.Tensor) -> np.ndarray:
    return tf.reduce_any(column != tf.zeros([], column.dtype), list(range(2, column.shape.rank))).numpy()


def _shows_padding(masks: list[np.ndarray]) -> bool:
    """Whether rows differ in their number of zeros, and all have them at one end. Other zeros are values."""
    steps = np.concatenate([np.diff(mask.astype(int), axis=1).ravel() for mask in masks])
    return not ((steps > 0).any() and (steps < 0).any()) and any(len(set(mask.sum(1))) > 1 for mask in masks)


def made_up(specs: Nest, most_words: int) -> TrialRows:
    """Rows that fit the specs of batches: texts of several lengths, and ones for numbers."""
    counts = [*(count for count in _MADE_UP_WORDS if count < most_words), most_words]
    texts = [" ".join(itertools.islice(itertools.cycle(string.ascii_lowercase), count)) for count in counts]

    def rows_for(spec: tf.TensorSpec) -> tf.Tensor:
        open_size = 2 if spec.dtype == tf.string else _MADE_UP_LENGTH
        shape = [len(texts), *(open_size if size is None else size for size in spec.shape[1:])]
        if spec.dtype != tf.string:
            return tf.ones(shape, spec.dtype)
        return tf.broadcast_to(tf.reshape(texts, [-1, *[1] * (len(shape) - 1)]), shape)

    return TrialRows(tf.nest.map_structure(rows_for, specs), {})
