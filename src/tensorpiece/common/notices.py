"""Warnings that are given once."""

import warnings


class Notices:
    """Python's own filter forgets what it has shown whenever a library touches it, which Keras and tf.data do."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def once(self, message: str) -> None:
        if message not in self._given:
            self._given.add(message)
            warnings.warn(message, stacklevel=2)
