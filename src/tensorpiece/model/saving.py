"""Saving and loading in which a failure changes nothing."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import keras

from tensorpiece.common.files import staged_file


def replacing_when_done(path: Any, ending: str, may_replace: bool) -> contextlib.AbstractContextManager[Any]:
    """Where to write a file. Open files, other formats and asking before replacing are left to Keras."""
    is_named = isinstance(path, str | os.PathLike) and os.fspath(path).endswith(ending)
    if is_named and may_replace:
        return staged_file(path)
    return contextlib.nullcontext(path)


@contextlib.contextmanager
def restoring_on_failure(model: keras.Model) -> Iterator[None]:
    """Keras loads layer by layer, and raises only after the last."""
    variables = [*model.weights, *getattr(getattr(model, "optimizer", None), "variables", ())]
    values = [variable.numpy() for variable in variables]
    try:
        yield
    except BaseException:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        raise
