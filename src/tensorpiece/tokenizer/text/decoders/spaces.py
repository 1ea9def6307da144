"""What the reference does with no decoder."""

from dataclasses import dataclass

from tensorpiece.tokenizer.spec import Decoder


@dataclass(frozen=True)
class Spaces(Decoder):
    def spell(self, token: bytes, is_first: bool) -> bytes:
        return token if is_first else b" " + token
