"""Stores which parts of a network are frozen. Keras keeps that only for layers that a config lists."""

from typing import Any

import keras

from tensorpiece.common.internals import all_layers


def frozen_parts(network: keras.layers.Layer) -> list[bool]:
    return [not part.trainable for part in _parts(network)]


def restore_frozen(network: keras.layers.Layer, frozen: list[bool]) -> None:
    for part, is_frozen in zip(_parts(network), frozen, strict=True):
        part.trainable = not is_frozen


def _parts(network: keras.layers.Layer) -> list[Any]:
    """Each layer before what is inside it, since setting `trainable` on a layer sets it on all of that."""
    return [*(layer for layer in all_layers(network) if layer.weights), *network.weights]
