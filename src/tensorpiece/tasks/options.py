"""Refuses the options of a tokenizer or an encoder that a task model wouldn't follow."""

from collections.abc import Mapping
from typing import Any

from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.options import OPTION_NAMES, Options
from tensorpiece.tokenizer.spec_layer import definition_of

# An option -> the values that the model follows, and what to do about any other.
Followed = dict[str, tuple[tuple[object, ...], str]]

_IN_A_CALL = "Pass it in a call of `model.tokenizer`."
_LONG_TEXTS = 'For windows of your own, see the recipe "A document that is longer than the model".'
_OF_ALL: Followed = {
    "return_overflowing_tokens": ((False,), _LONG_TEXTS),
    "stride": ((0,), _LONG_TEXTS),
    "is_split_into_words": ((False,), "A TokenClassifier takes it in `infer` and `export`."),
    "padding": (("longest", "max_length"), f"The network reads dense batches. {_IN_A_CALL}"),
    "return_attention_mask": ((True,), f"The network needs the mask. {_IN_A_CALL}"),
    **dict.fromkeys(
        ("return_special_tokens_mask", "return_word_ids", "return_sequence_ids", "return_offsets_mapping"),
        ((False,), _IN_A_CALL),
    ),
    "offset_unit": (("character",), _IN_A_CALL),
    "output": ((None,), "Use an `Encoder`."),
    "keras_mask": ((True,), "Use an `Encoder`."),
}
WITH_TARGETS: Followed = _OF_ALL | {
    "padding": (("longest",), _IN_A_CALL),
    "pad_to_multiple_of": ((None,), _IN_A_CALL),
}
USUAL: Followed = _OF_ALL | {"max_target_length": ((None,), "Only a TextGenerator has targets.")}
WITH_OWN_TEMPLATE: Followed = USUAL | {"add_special_tokens": ((True,), "This task always adds them.")}
_OWN_PAIRS = "It cuts only the text of a pair, and pads on the right to the longest."
WITH_OWN_PAIRS: Followed = WITH_OWN_TEMPLATE | {
    "truncation": (("longest_first", "only_first"), _OWN_PAIRS),
    "padding": (("longest",), _OWN_PAIRS),
    "padding_side": (("right",), _OWN_PAIRS),
    "pad_to_multiple_of": ((None,), _OWN_PAIRS),
}
# Those of a `Tokenizer` that is passed in. Its others only shape the outputs of its own calls.
_OF_A_GIVEN_TOKENIZER = ("return_overflowing_tokens", "is_split_into_words", "add_special_tokens", "truncation")


def refuse_unfollowed(model_name: str, keywords: Mapping[str, Any], followed: Followed) -> None:
    given = {name: value for name, value in keywords.items() if value is not None}
    canonical = Options().updated({name: value for name, value in given.items() if name in OPTION_NAMES})
    given = {name: getattr(canonical, name, value) for name, value in given.items()}
    if isinstance(tokenizer := keywords.get("tokenizer"), Tokenizer):
        given |= {name: getattr(definition_of(tokenizer).options, name) for name in _OF_A_GIVEN_TOKENIZER}
    for name, (values, advice) in followed.items():
        if name in given and given[name] not in values:
            raise ValueError(f"`{name}={given[name]!r}` would have no effect on a {model_name}. {advice}")
