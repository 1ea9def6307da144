"""How long sources and targets may be, and whether longer ones are cut or refused."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import tensorflow as tf

from tensorpiece.common.arguments import optional_integer
from tensorpiece.common.columns import assert_none
from tensorpiece.networks.network import NO_LIMIT, Network
from tensorpiece.tasks.text_generation.ragged_ids import lengths_in

T = TypeVar("T")
# T5 has no last position, but its attention needs memory for the square of a row's length.
LIMIT_WITHOUT_POSITIONS = 4096


class LengthSettings(NamedTuple):
    """What the user has asked for."""

    max_source_length: int | None = None
    truncates_sources: bool = False
    max_target_length: int | None = None
    truncates_targets: bool = False


def asked_lengths(
    stored: Mapping[str, Any], source: int | None, target: int | None, truncation: bool | str | None
) -> LengthSettings:
    """A length asks for a cut, unless `truncation` is off. What isn't given stays as it was stored."""
    settings = LengthSettings(**{name: stored[name] for name in LengthSettings._fields if name in stored})
    if source is not None:
        settings = settings._replace(
            max_source_length=optional_integer("max_source_length", source), truncates_sources=True
        )
    if target is not None:
        settings = settings._replace(
            max_target_length=optional_integer("max_target_length", target), truncates_targets=True
        )
    if truncation is not None:
        truncates = truncation not in (False, "do_not_truncate")
        settings = settings._replace(truncates_sources=truncates, truncates_targets=truncates)
    return settings


class Lengths:
    """The most tokens of a `source` and a `target`. In a decoder alone, both together must also fit the `positions`."""

    def __init__(self, settings: LengthSettings, network: Network, tokenizer_limit: int) -> None:
        self.settings = settings
        self.positions = network.max_positions
        self.truncates_sources = settings.truncates_sources
        self.truncates_targets = settings.truncates_targets
        most = LIMIT_WITHOUT_POSITIONS if self.positions == NO_LIMIT else self.positions
        self.source = settings.max_source_length or (tokenizer_limit if self.truncates_sources else most)
        self.target = settings.max_target_length or ((self.truncates_targets and network.usual_length) or most)
        if self.target > self.positions:
            raise ValueError(f"`max_target_length` is beyond the model's {self.positions} positions.")

    def advice(self, side: str) -> str:
        cutting = f"Shorten it, or load the model with `truncation=True` or a `max_{side}_length` to cut it."
        if self.positions == NO_LIMIT:
            return f"{cutting} A `max_{side}_length` may also be higher, if you have the memory."
        return cutting


def fitting(ids: tf.RaggedTensor, most: tf.Tensor | int, rows: tf.Tensor, what: str, advice: str) -> tf.RaggedTensor:
    return ids.with_values(if_fitting(ids.values, lengths_in(ids), most, rows, what, advice))


def if_fitting(value: T, lengths: tf.Tensor, most: tf.Tensor | int, rows: tf.Tensor, what: str, advice: str) -> T:
    found = tf.stack([tf.cast(rows, tf.int32), lengths, most + tf.zeros_like(lengths)], 1)
    problem = f"A {what} doesn't fit the model. {advice} Its row, its tokens and the most that fit:"
    return assert_none(value, tf.reshape(found[lengths > most][:1], [-1]), problem)
