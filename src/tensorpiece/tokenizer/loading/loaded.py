"""What loading a tokenizer gives."""

import warnings
from typing import NamedTuple

from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.spec import Spec


class Loaded(NamedTuple):
    spec: Spec
    options: Options  # The checkpoint's defaults.
    warnings: tuple[str, ...] = ()  # Kept as data, so that a cached load gives them too.

    def warn(self) -> None:
        for message in self.warnings:
            warnings.warn(message, stacklevel=4)
