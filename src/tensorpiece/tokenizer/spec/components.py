"""The four sorts of component in a tokenizer's pipeline.

A component is a frozen dataclass. Its class name is its stored `kind`, and its fields are the stored format.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

if TYPE_CHECKING:
    import tensorflow as tf

    from tensorpiece.tokenizer.portable.stream import PortableModel, PortableSteps
    from tensorpiece.tokenizer.spec.core import Spec
    from tensorpiece.tokenizer.text.steps import Steps, WordTokenizer

# A component as the reference's tokenizer.json has it.
Settings = dict[str, Any]


def unsupported(what: str) -> ValueError:
    return ValueError(f"tensorpiece can't reproduce {what}. Its page on supported tokenizers lists what it can.")


class NotPortableError(ValueError):
    what: str  # The thing that was refused.


def not_portable(what: str) -> NotPortableError:
    error = NotPortableError(f"An export without TF Text can't have {what}. Use the default export.")
    error.what = what
    return error


class Component:
    reads: ClassVar[tuple[str, ...]] = ()  # The reference's types that this stands for.

    @classmethod
    def read(cls, settings: Settings) -> Self:
        """Asks the reference whatever is needed to do without it later, or raises `unsupported`."""
        return cls()


class _TextComponent(Component):
    is_portable: ClassVar[bool] = False  # Whether each of its steps is a table, or has the method `portable`.

    def steps(self) -> "Steps":
        """What runs in the graph: tables, rewriters and splitters."""
        raise NotImplementedError

    def portable_steps(self) -> "PortableSteps":
        """The same in plain ops."""
        if not self.is_portable:
            raise not_portable(f"the tokenizer's component {type(self).__name__}")
        return cast("PortableSteps", self.steps())

    def can_prove_cut(self, side: str) -> bool:
        """Whether dropping this side of a text changes only the words near the cut."""
        return True


class Normalizer(_TextComponent):
    strips_whitespace: ClassVar[bool] = False

    def longest_form(self, text: str) -> str:
        return text

    def growing_characters(self) -> Iterable[str]:
        return ()

    def spoiled_by_cut(self) -> str:
        """The most text that comes out differently at a cut."""
        return ""

    def table(self) -> dict[int, str]:
        """What becomes of single characters, at worst."""
        return {}


class PreTokenizer(_TextComponent):
    drops_whitespace: ClassVar[bool] = False

    @property
    def splits_locally(self) -> bool:
        """Whether two neighbouring characters alone decide if a word starts between them."""
        return False


class Model(Component):
    # The default of `max_word_bytes`, for a model whose cost grows with the length of a word.
    max_word_bytes: ClassVar[int | None] = None

    @classmethod
    def read_tokens(cls, settings: Settings) -> tuple[str | None, ...]:
        tokens: list[str | None] = [None] * (max(settings["vocab"].values(), default=-1) + 1)
        for token, token_id in settings["vocab"].items():
            tokens[token_id] = token
        if len(tokens) - tokens.count(None) < len(settings["vocab"]):
            raise unsupported("a vocabulary in which two tokens have one id")
        return tuple(tokens)

    def check(self, tokens: Sequence[str | None]) -> None:
        """Raises if the model doesn't go with these tokens."""
        raise NotImplementedError

    def tokenizer(self, spec: "Spec") -> "WordTokenizer":
        """What runs in the graph."""
        raise NotImplementedError

    def portable(self, spec: "Spec") -> "PortableModel":
        """The same without TF Text."""
        raise not_portable(f"the tokenizer's model {type(self).__name__}")


class Decoder(Component):
    # Up to the first decoder that joins tokens, each token is spelled alone, and only once. The rest run in the graph.
    joins_tokens: ClassVar[bool] = False

    def in_graph(self, tokens: "tf.Tensor", splits: "tf.Tensor") -> tuple["tf.Tensor", "tf.Tensor"]:
        """Rows of tokens as strings -> new ones. A decoder that can't follow one that joins tokens has none."""
        return tokens, splits

    def spell(self, token: bytes, is_first: bool) -> bytes:
        """A token's part of the text."""
        return token

    def finish(self, texts: "tf.Tensor") -> "tf.Tensor":
        """Works on the joined texts, in the graph."""
        return texts
