"""Tests on the user's own rows whether a row's answer depends on how far its batch is padded."""

import collections
import math

import keras
import tensorflow as tf

from tensorpiece.batching.elements import Path
from tensorpiece.common.types import Data, Nest, Tensors
from tensorpiece.encoder.text_network import tokenizers_in
from tensorpiece.model import datasets
from tensorpiece.model.nest_preprocessor import NestPreprocessor
from tensorpiece.model.trial import NO_DOUBT, SAME_LENGTH, UNSTABLE, Trial
from tensorpiece.model.trial_rows import TrialRows, made_up, taken_apart, widths_of

_USUAL_MAX_LENGTH = 512


def check_padding(model: keras.Model, data: Data) -> None:
    """Tests that a short row's answer doesn't move beside a long row. It changes no weight, state or seed.

    A `tp.Model` does this by itself. Trainable weights that are all zeros get other values for the test, as in `fit`.

    Args:
        model: Any Keras model.
        data: Rows of several lengths, in any form that `tp.Model.predict` takes. Of a dataset, the first eight batches
            are read. Batches that all have one width pass.

    Raises:
        ValueError: If the model reads padding, or if this data can't tell.

    Examples:
        >>> ids = keras.Input((None,), dtype="int32")
        >>> vectors = keras.layers.Embedding(10, 4, mask_zero=True)(ids)
        >>> tp.check_padding(keras.Model(ids, tp.Pooling()(vectors)), [[1, 2], [3, 4, 5, 6]])
    """
    preprocessor = getattr(model, "_preprocessor", lambda: NestPreprocessor(model, tokenizers_in(model)))()
    batches = datasets.read_batches(preprocessor, (data, None, None), None, with_labels=False)
    first, _ = datasets.first_inputs(batches)
    cannot_tell = f"Can't tell whether padding changes the answers of {model.name!r}:"
    if not first:
        raise ValueError(f"{cannot_tell} there are no rows.")
    check = PaddingCheck()
    all_rows = check.taken_apart(first)
    if not (model.built and all_rows[0].lengths):
        model(preprocessor.model_inputs(all_rows[0].take((0,))))
    trial = Trial(model, preprocessor.model_inputs, will_train=True)
    for path, doubt in check.run(trial, all_rows).items():
        if doubt != SAME_LENGTH or not trial.gives_one_length(all_rows[0], path):
            raise ValueError(f"{cannot_tell} {doubt}.")
    if check.varying(first) and not any(rows.is_real for rows in all_rows):
        raise ValueError(f"{cannot_tell} the batches show none. Pass their `attention_mask`, or pad with 0.")
    # A single batch that one of its rows fills may have been padded to that row.
    if len(first) == 1 and datasets.may_be_padded(batches):
        (rows,) = taken_apart(first, set(widths_of(first[0])))
        try:
            for path, mask in rows.is_real.items():
                if mask.all(1).any():
                    trial.doubt(rows, rows.lengths[path], may_fail=True)
        except ValueError as error:
            fix = "Pass several batches, which show whether the width varies"
            raise ValueError(f"{cannot_tell} they depend on the width, and this data has only one. {fix}.") from error


def check_on_made_up_texts(model: keras.Model, specs: Nest) -> None:
    """For `export`, which has no data. `specs` are those of batches."""
    limits = [tokenizer.max_length or _USUAL_MAX_LENGTH for tokenizer in tokenizers_in(model)]
    if all(spec.shape.rank for spec in tf.nest.flatten(specs)):
        rows = made_up(specs, max(limits, default=_USUAL_MAX_LENGTH))
        PaddingCheck().run(Trial(model, lambda inputs: inputs, will_train=False), [rows])


class PaddingCheck:
    """What a model's data and tests have shown so far. A test before training doesn't count for `fit`."""

    def __init__(self) -> None:
        self._widths: dict[Path, set[int]] = collections.defaultdict(set)
        # For an input and `will_train`: the longest row tried, which is infinite once other rows can show nothing new.
        self._longest: dict[tuple[Path, bool], float] = {}
        self._settled: set[bool] = set()

    def is_needed(self, will_train: bool) -> bool:
        return not self._settled & {True, will_train}

    def varying(self, batches: list[Tensors]) -> set[Path]:
        """The dense inputs that have come in several widths, now or earlier."""
        for batch in batches:
            for path, width in widths_of(batch).items():
                self._widths[path].add(width)
        return {path for path in widths_of(batches[0]) if len(self._widths[path]) > 1}

    def taken_apart(self, batches: list[Tensors]) -> list[TrialRows]:
        return taken_apart(batches, self.varying(batches))

    def run(self, trial: Trial, all_rows: list[TrialRows]) -> dict[Path, str]:
        """Raises if the model reads padding. It returns why nothing is proved, for each input where that is so."""
        doubts = {path: SAME_LENGTH for rows in all_rows for path in rows.lengths}
        for rows in all_rows:
            for path, lengths in rows.lengths.items():
                key = (path, trial.will_train)
                if len(set(lengths)) > 1 and lengths.max() > self._longest.get(key, 0):
                    doubts[path] = trial.doubt(rows, lengths)
                    if doubts[path] == NO_DOUBT and path[-1] == "bytes":
                        # A maximum reads a zero only where all tokens are below it, which few tokens make likely.
                        pair = rows.with_one_character(lengths)
                        trial.doubt(pair, pair.lengths[path], may_fail=True)
                    self._longest[key] = math.inf if doubts[path] in (NO_DOUBT, UNSTABLE) else lengths.max()
        if doubts and all(self._longest.get((path, trial.will_train)) == math.inf for path in doubts):
            self._settled.add(trial.will_train)
        return {path: doubt for path, doubt in doubts.items() if doubt != NO_DOUBT}
