"""Every kind of component, by the stage that it belongs to."""

from tensorpiece.tokenizer.spec import Component, Decoder, Model, Normalizer, PreTokenizer
from tensorpiece.tokenizer.text.decoders import DECODERS
from tensorpiece.tokenizer.text.models import MODELS
from tensorpiece.tokenizer.text.normalizers import NORMALIZERS
from tensorpiece.tokenizer.text.pre_tokenizers import PRE_TOKENIZERS

KINDS: dict[type[Component], tuple[type[Component], ...]] = {
    Normalizer: NORMALIZERS,
    PreTokenizer: PRE_TOKENIZERS,
    Model: MODELS,
    Decoder: DECODERS,
}
