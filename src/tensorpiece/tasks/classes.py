"""The classes of a classifier or tagger, and labels as users give them: as names, positions or numbers."""

import numbers
import re
from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow as tf

from tensorpiece.common.arguments import integer
from tensorpiece.common.columns import Column, assert_none, flat_values
from tensorpiece.common.rows import gather, shaped_like
from tensorpiece.tokenizer.options import IGNORED_LABEL

# Stands for -100 among labels that have been turned into names.
_IGNORED_NAME = "\0ignored"

# The names of a model's classes, or their number.
LabelNames = int | Iterable[str] | Iterable[int]


def default_names(count: int) -> list[str]:
    return [f"LABEL_{number}" for number in range(count)]


def are_placeholders(names: Iterable[str]) -> bool:
    """Whether each name only spells its position, as `LABEL_0` and `0` do."""
    return all(re.fullmatch(rf"(label|class)?_?{place}", name, re.IGNORECASE) for place, name in enumerate(names))


def labels_as_metadata(names: list[str]) -> dict[str, list[str]]:
    """For a file of weights. Placeholders say nothing of what a head's outputs mean."""
    return {} if names == default_names(len(names)) else {"labels": names}


def label_names(labels: LabelNames | None) -> tuple[list[str], bool]:
    """Distinct names from a list of them or from their number, and whether they were given as integers."""
    if isinstance(labels, str | set | frozenset | dict):
        raise TypeError(f"`labels` must be a list of names in the order of their ids. Received: {labels!r:.80}")
    if not isinstance(labels, Iterable):
        return default_names(integer("labels", labels)), False
    names = list(labels)
    are_integers = all(isinstance(name, numbers.Integral) and not isinstance(name, bool) for name in names)
    are_strings = all(isinstance(name, str) and name for name in names)
    if not names or not (are_integers or are_strings) or len(set(names)) < len(names):
        raise ValueError(
            f"`labels` must be distinct strings, distinct integers or their number. Received: {names!r:.200}"
        )
    return list(map(str, names)), are_integers


class LabelSet:
    """With `are_integers` the names are numbers, such as stars, and an integer label is a name and no position."""

    def __init__(self, names: Iterable[str], are_integers: bool) -> None:
        self.names = list(names)
        self.are_integers = are_integers

    def __len__(self) -> int:
        return len(self.names)

    def named(self, ids: tf.Tensor) -> tf.Tensor:
        with tf.device("CPU"):
            return gather(tf.constant(self.names), ids)

    def from_class_label(self, column_name: str, column: Column, class_names: list[str]) -> Column:
        """Numbers that stand for `class_names`, as this model's names. Rows of one-hot floats stand for numbers."""
        own = self._matched(class_names)
        if own is None:
            if len(class_names) > len(self) or not (are_placeholders(class_names) or are_placeholders(self.names)):
                raise ValueError(
                    f"The data's `{column_name}` has the classes {class_names!r:.300}, and this model "
                    f"{self.names!r:.300}. Rename the data's classes, or load the model with `labels=` set to them."
                )
            own = self.names[: len(class_names)]
        if column.dtype.is_floating and len(class_names) > 1 and column.shape[1:] == [len(class_names)]:
            column = tf.argmax(column, 1)
        ids = tf.cast(flat_values(column), tf.int32)
        is_ignored = tf.equal(ids, IGNORED_LABEL)
        problem = f"The column `{column_name}` has examples with no class, as test splits do. Drop them. Their labels:"
        ids = assert_none(ids, ids[((ids < 0) | (ids >= len(own))) & ~is_ignored][:3], problem)
        return shaped_like(column, gather([*own, _IGNORED_NAME], tf.where(is_ignored, len(own), ids)))

    def has_order_of(self, class_names: list[str]) -> bool:
        """Whether a number that stands for one of `class_names` means the same as a plain integer label."""
        own = self._matched(class_names)
        if own is None:
            return are_placeholders(class_names) or are_placeholders(self.names)
        return own == (list(map(str, range(len(own)))) if self.are_integers else self.names[: len(own)])

    def _matched(self, class_names: list[str]) -> list[str] | None:
        """This model's name for each of these. Case counts only where it tells two names apart."""
        if set(class_names) <= set(self.names):
            return class_names
        by_folded = {name.casefold(): name for name in self.names}
        folded = [name.casefold() for name in class_names]
        if len(by_folded) == len(self) and len(set(folded)) == len(folded) and by_folded.keys() >= set(folded):
            return [by_folded[name] for name in folded]
        return None

    def ids(self, labels: Column, may_be_blank: bool = False) -> Column:
        """Names or numbers as int32 ids, in the same shape. With `may_be_blank`, "" and -100 give -100."""
        values = flat_values(labels)
        if values.dtype == tf.string:
            distinct, places = tf.unique(values)
            matches = tf.equal(distinct[:, None], self.names)
            is_blank = tf.equal(values, "") | tf.equal(values, _IGNORED_NAME)
        else:
            self._refuse_numerals()
            distinct, places = tf.unique(tf.cast(values, tf.float64))
            meanings = list(map(int, self.names)) if self.are_integers else range(len(self))
            matches = tf.equal(distinct[:, None], np.array(meanings, np.float64))
            is_blank = tf.equal(tf.cast(values, tf.float64), IGNORED_LABEL)
        is_known = gather(tf.reduce_any(matches, 1), places)
        ids = tf.where(is_known, gather(tf.argmax(matches, 1, tf.int32), places), IGNORED_LABEL)
        problem = f"A label is not one of the model's {len(self)} names"
        if not self.are_integers:
            problem += ", nor a number below that"
        unknown = values[~(is_known | (is_blank & may_be_blank))][:3]
        return shaped_like(
            labels, assert_none(ids, unknown, f"{problem}. The names are {self.names!r:.300}. Received:")
        )

    def is_ignored(self, labels: tf.Tensor) -> tf.Tensor:
        """Which labels say -100, as a number or through a `ClassLabel`. A blank name doesn't."""
        if labels.dtype == tf.string:
            return tf.equal(labels, _IGNORED_NAME)
        return tf.equal(tf.cast(labels, tf.float64), IGNORED_LABEL)

    def weights(self, class_weight: Mapping[int | str, float]) -> list[float]:
        """A weight for each class. One that isn't named weighs 1."""
        if not isinstance(class_weight, Mapping):
            raise TypeError(f"`class_weight` must be a dict from labels to weights. Received: {class_weight!r:.80}")
        weights: dict[int, float] = {}
        for label, weight in class_weight.items():
            number = int(self.ids(tf.constant(label)))
            if number in weights or not isinstance(weight, numbers.Real) or not 0 <= float(weight) < float("inf"):
                raise ValueError(
                    f"`class_weight` needs one weight of 0 or more for {label!r}. Received: {class_weight}"
                )
            weights[number] = float(weight)
        return [weights.get(number, 1.0) for number in range(len(self))]

    def _refuse_numerals(self) -> None:
        if self.are_integers:
            return
        numerals = {int(name): place for place, name in enumerate(self.names) if re.fullmatch(r"-?[0-9]+", name)}
        moved = [number for number, place in numerals.items() if number != place and 0 <= number < len(self)]
        if moved:
            number = min(moved)
            raise ValueError(
                f"This model's labels are numerals, so the integer {number} could mean the label '{number}', or the "
                f"label {self.names[number]!r} at that position. Pass the labels as strings. Or, if integers are the "
                "labels themselves, load the model with integers as its `labels`."
            )
