"""`Sequential`, a stack of layers on texts."""

from typing import Any

import keras

from tensorpiece.common import internals
from tensorpiece.model.base import FunctionalModel
from tensorpiece.tokenizer.spec_layer import SpecLayer, definition_of


@keras.saving.register_keras_serializable(package="tensorpiece")
class Sequential(FunctionalModel):
    """A `tp.Model` that passes one input of strings, named `text`, through a stack of layers. It has no `add`.

    Args:
        *args: A list of layers, of which the first takes strings. If that layer has `is_split_into_words=True`, the
            input has a row of words for each text.
        **kwargs: Those of `tp.Model`, such as `name` and `check_padding`. The list may also be passed as `layers`.

    Examples:
        >>> tokenizer = tp.Tokenizer.from_vocab(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "tea"])
        >>> model = tp.Sequential([tokenizer, tp.TokenEmbedding(tokenizer.vocab_size, 8), tp.Pooling()])
        >>> model(["tea", "tea tea"]).shape
        TensorShape([2, 8])
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if internals.has_inputs_and_outputs(args, kwargs):  # As Keras calls it to load or to clone one.
            super().__init__(*args, **kwargs)
            return
        if "layers" in kwargs:
            args = (*args, kwargs.pop("layers"))
        layers = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else ()
        if not layers or not all(isinstance(layer, keras.layers.Layer) for layer in layers):
            raise TypeError(
                "A Sequential takes one list of all its layers, with no `keras.Input`: it makes its own input of "
                f"strings. For other inputs, use `tp.Model(inputs, outputs)`. Received: {args!r:.200}"
            )
        text = keras.Input((None,) if _takes_words(layers[0]) else (), dtype="string", name="text")
        outputs = text
        for layer in layers:
            outputs = layer(outputs)
        super().__init__(inputs=text, outputs=outputs, **kwargs)

    @property
    def layers(self) -> list[keras.layers.Layer]:
        """As in `keras.Sequential`, the input isn't among them."""
        return [layer for layer in super().layers if not isinstance(layer, keras.layers.InputLayer)]


def _takes_words(layer: keras.layers.Layer) -> bool:
    tokenizer = getattr(layer, "tokenizer", layer)
    return isinstance(tokenizer, SpecLayer) and definition_of(tokenizer).options.is_split_into_words
