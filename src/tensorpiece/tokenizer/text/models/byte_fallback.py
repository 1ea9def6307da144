"""Byte fallback: what the vocabulary lacks is spelled in tokens such as `<0xE2>`, one for each byte."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import Rows, gather, row_ids, splice

NO_BYTE_TOKEN = -1


def byte_token(byte: int) -> str:
    return f"<0x{byte:02X}>"


def byte_ids(tokens: Sequence[str | None]) -> np.ndarray:
    """Each byte's id, or `NO_BYTE_TOKEN`."""
    ids = {token: number for number, token in enumerate(tokens) if token and token.startswith("<0x")}
    return np.array([ids.get(byte_token(byte), NO_BYTE_TOKEN) for byte in range(256)], np.int32)


def bytes_of_all(strings: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.io.decode_raw(tf.strings.reduce_join(strings), tf.uint8), tf.int32)


def with_bytes(tokens: Rows, places: tf.Tensor, ids: tf.Tensor, splits: tf.Tensor, chosen: tf.Tensor) -> Rows:
    """Replaces the token at each of `places` by a `chosen` row of `ids`. Each new token has the old one's span."""
    owners = tf.tensor_scatter_nd_update(tf.zeros([tf.size(splits) - 1], tf.int32), chosen[:, None], places)
    inherited = {name: gather(values, gather(owners, row_ids(splits))) for name, values in tokens.fields.items()}
    spliced = splice(tokens.fields, places, Rows(inherited | {"ids": ids}, splits), chosen)
    return Rows(spliced.fields, gather(spliced.splits, tokens.splits))
