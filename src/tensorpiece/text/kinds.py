"""Every kind of component, by the stage that it belongs to."""

from tensorpiece.spec import Component, Decoder, Model, Normalizer, PreTokenizer
from tensorpiece.text.decoders import DECODERS
from tensorpiece.text.models import MODELS
from tensorpiece.text.normalizers import NORMALIZERS
from tensorpiece.text.pre_tokenizers import PRE_TOKENIZERS

KINDS: dict[type[Component], tuple[type[Component], ...]] = {
    Normalizer: NORMALIZERS,
    PreTokenizer: PRE_TOKENIZERS,
    Model: MODELS,
    Decoder: DECODERS,
}
