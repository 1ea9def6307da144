"""The tokenizer of the exports that ask for plain ops."""

from collections.abc import Sequence

import tensorflow as tf

from tensorpiece.common.graph import checked
from tensorpiece.tokenizer.encoding import Outputs, laid_out
from tensorpiece.tokenizer.options import Options, require_pad_token
from tensorpiece.tokenizer.portable.pipeline import PortablePipeline
from tensorpiece.tokenizer.portable.text_bytes import END_BYTE, TextBytes
from tensorpiece.tokenizer.spec import Spec, not_portable
from tensorpiece.tokenizer.text.batch_tokenizer import asked_of_pipeline
from tensorpiece.tokenizer.text.routing import Limits, sizes_within_limits

UNEQUAL_PAIRS = "text and text_pair must be equally many."


class PortableTokenizer:
    """Tokenizes each batch whole and in one piece, since ONNX and LiteRT have no strings to cut or to share out."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._pipeline = PortablePipeline(spec)

    def encode(self, options: Options, texts: list[TextBytes]) -> Outputs:
        """The outputs for a batch of texts, or for two batches that pair up."""
        is_pair = len(texts) == 2
        options.check(self._spec, is_pair)
        if options.is_split_into_words:
            raise not_portable("`is_split_into_words=True`")
        if options.padding:
            require_pad_token(self._spec)
        data = joined_within_limits(texts, options)
        tokens = self._pipeline.on_bytes(data, *asked_of_pipeline(options, options.return_word_ids))
        return laid_out(self._spec, options, tf.constant(options.max_length or 0), tokens, is_pair)


def joined_within_limits(texts: Sequence[TextBytes], options: Options) -> tf.Tensor:
    """The bytes of the first texts, and then those of the second. `END_BYTE` stands before and after each text."""
    sizes = [each.sizes() for each in texts]
    data = tf.concat([[END_BYTE], *(each.joined(own) for each, own in zip(texts, sizes, strict=True))], 0)
    if len(texts) == 2:
        data = checked(data, tf.equal(tf.size(sizes[0]), tf.size(sizes[1])), UNEQUAL_PAIRS)
    return sizes_within_limits(Limits(options.max_text_bytes, options.max_batch_bytes), tf.concat(sizes, 0), data)
