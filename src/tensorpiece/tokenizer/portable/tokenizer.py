"""The whole portable tokenizer, and what it refuses."""

import tensorflow as tf

from tensorpiece.tokenizer.options import Options, require_pad_token
from tensorpiece.tokenizer.portable.layout import padded_outputs
from tensorpiece.tokenizer.portable.normalizing import LetterNormalizer
from tensorpiece.tokenizer.portable.text_bytes import TextBytes, code_points
from tensorpiece.tokenizer.portable.words import WordPieces
from tensorpiece.tokenizer.sequence.truncation import Span, truncate
from tensorpiece.tokenizer.spec import Spec
from tensorpiece.tokenizer.text.models.wordpiece import WordPiece
from tensorpiece.tokenizer.text.normalizers.characters import Characters
from tensorpiece.tokenizer.text.pre_tokenizers.bert import BertPreTokenizer
from tensorpiece.tokenizer.text.routing import Limits, within_limits

_MISSING_OPTIONS = ("is_split_into_words", "return_offsets_mapping", "return_overflowing_tokens")


def not_portable(what: str) -> ValueError:
    return ValueError(f"An export without TF Text can't have {what}. Use the default export.")


class PortableTokenizer:
    def __init__(self, spec: Spec) -> None:
        match spec.normalizers, spec.pre_tokenizers, spec.model:
            case [Characters() as characters], [BertPreTokenizer() as splitting], WordPiece() as model:
                _check(spec, characters)
            case _:
                found = [type(part).__name__ for part in (*spec.normalizers, *spec.pre_tokenizers, spec.model)]
                raise not_portable(f"a tokenizer of {', '.join(found)}: it covers WordPiece with BERT's normalizer")
        self._spec = spec
        self._normalizer = LetterNormalizer(spec, characters, splitting)
        self._word_pieces = WordPieces(spec, model, self._normalizer)

    def encode(self, options: Options, texts: list[TextBytes]) -> dict[str, tf.Tensor]:
        """`[rows, length]` outputs for a batch of texts, or for two batches that pair up."""
        is_pair = len(texts) == 2
        options.check(self._spec, is_pair)
        _check_options(options, is_pair)
        require_pad_token(self._spec)
        joined = tf.concat([_within_limits(each, options).joined() for each in texts], 0)
        pieces = self._word_pieces(self._normalizer(code_points(joined), options.split_special_tokens))

        whole = [pieces.texts]
        if is_pair:
            count = tf.shape(texts[0].texts)[0]
            whole = [
                Span(*(values[:count] for values in pieces.texts)),
                Span(*(values[count:] for values in pieces.texts)),
            ]
        frame = self._spec.template.frame(is_pair, options.add_special_tokens)
        kept = whole
        if options.truncation and options.max_length is not None:
            budget = tf.constant(options.max_length - frame.special_count)
            kept = truncate(whole, budget, options.truncation, options.truncation_side)
        return padded_outputs(self._spec, options, frame, pieces, whole, kept)


def _within_limits(texts: TextBytes, options: Options) -> TextBytes:
    """Only TensorFlow, which alone has strings, can raise an error."""
    if texts.texts.dtype != tf.string:
        return texts
    return TextBytes(within_limits(Limits(options.max_text_bytes, options.max_batch_bytes), texts.texts))


def _check(spec: Spec, characters: Characters) -> None:
    if "\0\ufffd".translate(characters.table()):
        raise not_portable("a normalizer that keeps control characters, as BERT's does with clean_text=False")
    strips = any(token.lstrip or token.rstrip for token in spec.added_tokens if not token.normalized)
    for token in spec.added_tokens:
        if "\0" in token.pattern or "\ufffd" in token.pattern:
            raise not_portable(f"the added token {token.content!r}, which has U+0000 or U+FFFD")
        if strips and token.normalized and token.content != token.content.strip():
            raise not_portable(f"the added token {token.content!r} beside one that strips white space")


def _check_options(options: Options, is_pair: bool) -> None:
    for name in _MISSING_OPTIONS:
        if getattr(options, name):
            raise not_portable(f"`{name}=True`")
    if not options.padding:
        raise not_portable("`padding=False`")
    if options.truncation == "only_second" and not is_pair:
        raise not_portable('`truncation="only_second"` with no pairs')
    if options.padding == "max_length" and not options.truncation:
        raise not_portable('`padding="max_length"` with `truncation=False`')
