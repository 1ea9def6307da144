"""The types of the keyword arguments that `from_pretrained` takes for a network, for editors."""

from collections.abc import Mapping

from tensorpiece.common.files import Location
from tensorpiece.tokenizer.keywords import CheckpointKeywords
from tensorpiece.tokenizer.layer import Tokenizer


class NetworkKeywords(CheckpointKeywords, total=False):
    tokenizer: Tokenizer | Location
    dropout: float | None
    load_weights: bool
    output_hidden_states: bool
    output_attentions: bool
    keras_mask: bool
    padding_free: bool


class ClassifierKeywords(NetworkKeywords, total=False):
    num_labels: int
    id2label: Mapping[int, str]
    label2id: Mapping[str, int]
