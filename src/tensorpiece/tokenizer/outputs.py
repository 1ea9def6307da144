"""The tokenizer's outputs that have one entry for each token."""

from typing import NamedTuple

from tensorpiece.tokenizer.spec import Spec


class Output(NamedTuple):
    option: str | None  # The option that asks for it.
    fill: int | None  # What pads it. None if the tokenizer decides.


TOKEN_OUTPUTS = {
    "input_ids": Output(None, None),
    "token_type_ids": Output("return_token_type_ids", None),
    "attention_mask": Output("return_attention_mask", 0),
    "special_tokens_mask": Output("return_special_tokens_mask", 1),
    "offset_mapping": Output("return_offsets_mapping", 0),
    "word_ids": Output("return_word_ids", -1),
    "sequence_ids": Output("return_sequence_ids", -1),
}


def token_fills(spec: Spec) -> dict[str, int]:
    own = {"input_ids": spec.roles.get("pad", 0), "token_type_ids": spec.pad_type_id}
    return {name: own[name] if output.fill is None else output.fill for name, output in TOKEN_OUTPUTS.items()}
