"""Decides for each feature of a batch whether it follows the tokens, and what fills it."""

import difflib
from collections.abc import Collection, Iterable, Mapping

import tensorflow as tf

from tensorpiece.batching.collation import Collation
from tensorpiece.common.columns import Column, assert_none
from tensorpiece.common.conversion import widened
from tensorpiece.common.graph import checked
from tensorpiece.common.rows import flatten, lengths_of
from tensorpiece.common.types import Nest
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.outputs import TOKEN_OUTPUTS
from tensorpiece.tokenizer.sequence.padding import pad

LABEL_NAMES = ("labels", "label", "label_ids")
_ANSWER_NAMES = ("start_positions", "end_positions")


class DeclaredFeatures:
    """The features that the user said belong to each example, or to each token."""

    def __init__(self, per_example: Iterable[str], per_token: Iterable[str]) -> None:
        self.per_example = _names("per_example", per_example)
        self.per_token = _names("per_token", per_token)
        if both := set(self.per_example) & {*self.per_token, *TOKEN_OUTPUTS}:
            raise ValueError(f"`per_example` names {sorted(both)}, which have one entry for each token.")

    def check_spelling(self, present: Collection[str]) -> None:
        """A name may be absent, as labels are when predicting. But not beside one that is nearly the same."""
        names = {*self.per_example, *self.per_token}
        for name in names.difference(present):
            if close := difflib.get_close_matches(name, set(present) - names - set(TOKEN_OUTPUTS), 1, 0.8):
                raise ValueError(f"`per_example` or `per_token` names {name!r}. Did you mean {close[0]!r}?")


class Features:
    """Collates the features that go with one batch of ids."""

    def __init__(self, collation: Collation, input_ids: Column, declared: DeclaredFeatures) -> None:
        self._collation = collation
        self._input_ids = input_ids
        self._declared = declared

    def of_encoding(self, features: Mapping[str, Nest], fills: dict[str, int], label_fill: int) -> dict[str, Nest]:
        answers = self._moved_answers(features)
        return {
            name: self._collation.apply(name, self.with_a_row_each(name, value), fills[name])
            if name in fills
            else self.of_nest((name,), value, label_fill if name in LABEL_NAMES else None, answers.get(name))
            for name, value in features.items()
        }

    def of_nest(self, path: tuple[str, ...], nest: Nest, label_fill: int | None, moved: Nest = None) -> Nest:
        """Labels if there is a `label_fill`, and otherwise features that 0 fills."""
        if not isinstance(nest, Mapping):
            return tf.nest.map_structure(lambda value: self._one(path, value, label_fill, moved), nest)
        answers = self._moved_answers(nest)
        return {name: self.of_nest((*path, name), item, label_fill, answers.get(name)) for name, item in nest.items()}

    def _one(self, path: tuple[str, ...], value: Column, label_fill: int | None, moved: Nest) -> Column:
        name = path[-1]
        value = self.with_a_row_each(path[-1], value)
        is_label = label_fill is not None and value.dtype != tf.string
        fill = label_fill if is_label else 0

        def per_token() -> tf.Tensor:
            return self._collation.apply(name, value, fill)

        def per_example() -> Column:
            if moved is not None:
                return moved
            return pad(value, fill)[0] if isinstance(value, tf.RaggedTensor) else value

        is_sequence = (value.shape.rank or 0) > 1
        for declared_name in reversed(path):
            if declared_name in self._declared.per_example:
                return per_example()
            if declared_name in self._declared.per_token:
                if not is_sequence:
                    raise ValueError(f"`per_token` names `{name}`, which has no sequences. Its shape: {value.shape}")
                return per_token()
        if not is_sequence or (moved is not None and value.shape[1] == 1):
            return per_example()

        varies = isinstance(value, tf.RaggedTensor) or value.shape[1] is None
        must_follow = varies and is_label and moved is None
        fits = self._collation.has_one_per_token(value)
        if tf.executing_eagerly():
            return self._if_certain(name, value, fill, per_token()) if fits or must_follow else per_example()
        if varies:
            return per_token() if must_follow else tf.cond(fits, per_token, per_example)
        # A fixed size, as of one-hot labels, belongs to the example unless the tokens have that size too.
        if value.shape[1] != self._input_ids.shape[1]:
            return per_example()
        return self._if_certain(name, value, fill, per_token())

    def _if_certain(self, name: str, value: Column, fill: int | None, collated: tf.Tensor) -> tf.Tensor:
        """`collated`, unless it differs from a `value` that could as well belong to the example.

        It can't if its rows differ in length, it has ignored labels, or it is a copy of the ids.
        """
        values, splits = flatten(value)
        if isinstance(values, tf.RaggedTensor):
            return collated
        lengths = lengths_of(splits)
        is_certain = tf.reduce_any(tf.not_equal(lengths, lengths[:1])) | _same(values, flatten(self._input_ids)[0])
        if fill and fill < 0:
            is_certain |= tf.reduce_any(tf.equal(widened(values, fill), fill))
        is_unchanged = _same(values, flatten(collated)[0])
        problem = (
            f"`{name}` is as long as the rows of ids, and the data can't show whether to cut and pad it with them. "
            f"Give the collator `per_token=[{name!r}]` if so, or `per_example=[{name!r}]` to keep it. Its length:"
        )
        return assert_none(collated, lengths[: tf.cast(~(is_certain | is_unchanged), tf.int32)], problem)

    def with_a_row_each(self, name: str, value: Column) -> Column:
        if not tf.is_tensor(value) or not value.shape.rank:
            return value
        problem = f"`{name}` must have one row for each row of input_ids."
        rows = value.shape[0]
        wanted = self._input_ids.shape[0]
        if rows is not None and wanted is not None:
            if rows != wanted:
                raise ValueError(f"{problem} It has {rows} rows, and input_ids has {wanted}.")
            return value
        return checked(value, tf.equal(_row_count(value), _row_count(self._input_ids)), problem)

    def _moved_answers(self, features: Mapping[str, Nest]) -> dict[str, tf.Tensor]:
        positions = {
            name: self.with_a_row_each(name, features[name])
            for name in _ANSWER_NAMES
            if tf.is_tensor(features.get(name)) and features[name].shape.rank in (1, 2)
        }
        dense = [
            pad(value, IGNORED_LABEL)[0] if isinstance(value, tf.RaggedTensor) else widened(value, 2**15)
            for value in positions.values()
        ]
        return dict(zip(positions, self._collation.moved(dense), strict=True)) if dense else {}


def _row_count(value: Column) -> tf.Tensor:
    return value.nrows(tf.int32) if isinstance(value, tf.RaggedTensor) else tf.shape(value)[0]


def _same(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor | bool:
    if first.shape.rank != second.shape.rank or (first.dtype == tf.string) != (second.dtype == tf.string):
        return False
    size = tf.minimum(tf.size(first), tf.size(second))
    common = [tf.reshape(values, [-1])[:size] for values in (first, second)]
    if first.dtype != tf.string:
        common = [tf.cast(values, tf.float64) for values in common]
    return tf.equal(tf.size(first), tf.size(second)) & tf.reduce_all(tf.equal(*common))


def _names(argument: str, names: Iterable[str]) -> list[str]:
    if names is None:
        names = []
    names = [names] if isinstance(names, str) or not isinstance(names, Iterable) else [*names]
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"`{argument}` must be a list of feature names. Received: {names!r}")
    return names
