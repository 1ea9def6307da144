"""Single tokens to ids and back. It holds no TensorFlow resource, which a reload or a remote worker could lose."""

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import gather
from tensorpiece.common.types import Data, Nest, TextLike
from tensorpiece.tokenizer.spec import Spec

_NO_ID = -1


class TokenTable:
    def __init__(self, spec: Spec) -> None:
        self._tokens = spec.token_strings()
        self.ids = {token: number for number, token in enumerate(self._tokens) if token is not None}
        self.ids |= {token.content: token.id for token in spec.added_tokens}
        self._unknown_id = spec.roles.get("unk")
        with tf.init_scope():
            hashes = _hashes(tf.constant(list(self.ids))).numpy()
        order = np.argsort(hashes)
        self._sorted_hashes = constant(hashes[order])
        self._sorted_ids = constant(np.array(list(self.ids.values()), np.int32)[order])
        # The last entry stands for every id that has no token.
        self._strings = constant(np.array([(token or "").encode() for token in [*self._tokens, None]], object))

    def to_tokens(self, ids: Data) -> Nest:
        if isinstance(ids, tf.RaggedTensor):
            return ids.with_flat_values(self.to_tokens(ids.flat_values))
        if tf.is_tensor(ids):
            if not ids.dtype.is_integer:
                raise TypeError(f"Ids must be integers. Received a tensor of {ids.dtype.name}.")
            ids = tf.cast(ids, tf.int64)
            return gather(self._strings, tf.where((ids >= 0) & (ids < len(self._tokens)), ids, len(self._tokens)))
        if np.iterable(ids) and not isinstance(ids, str | bytes):
            return [self.to_tokens(item) for item in ids]
        if not isinstance(ids, int | np.integer):
            raise TypeError(f"Ids must be integers. Received: {ids!r:.60}")
        return self._tokens[ids] if 0 <= ids < len(self._tokens) else None

    def to_ids(self, tokens: TextLike) -> Nest:
        if isinstance(tokens, tf.RaggedTensor):
            return tokens.with_flat_values(self.to_ids(tokens.flat_values))
        if tf.is_tensor(tokens):
            places = tf.searchsorted(self._sorted_hashes, _hashes(tf.reshape(tokens, [-1])))
            ids = tf.reshape(gather(self._sorted_ids, tf.minimum(places, len(self.ids) - 1)), tf.shape(tokens))
            unknown_id = _NO_ID if self._unknown_id is None else self._unknown_id
            return tf.where(tf.equal(gather(self._strings, ids), tokens), ids, unknown_id)
        if isinstance(tokens, str | bytes):
            token = tokens.decode(errors="replace") if isinstance(tokens, bytes) else tokens
            return self.ids.get(token, self._unknown_id)
        if not np.iterable(tokens):
            raise TypeError(f"Tokens must be strings. Received: {tokens!r:.60}")
        return [self.to_ids(item) for item in tokens]


def _hashes(tokens: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(tokens, 2**62)
