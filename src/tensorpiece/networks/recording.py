"""Keeps each layer's states and attention weights, in such a way that gradients reach them."""

from keras import ops

from tensorpiece.networks.blocks.context import Recorder
from tensorpiece.networks.blocks.layouts import Layout
from tensorpiece.networks.tensors import Tensor, cast


class LayerOutputs(Recorder):
    """`shape` is that of the user's ids, `[..., length]`. Attention weights need the padded layout."""

    def __init__(self, shape: tuple[Tensor, ...], dtype: str, keeps_states: bool, keeps_attentions: bool) -> None:
        self._shape = shape
        self._dtype = dtype
        self._keeps_states = keeps_states
        self.keeps_attentions = keeps_attentions
        self.hidden_states: list[Tensor] = []
        self.attentions: list[Tensor] = []

    def states(self, states: Tensor, layout: Layout) -> Tensor:
        if not self._keeps_states:
            return states
        by_row = layout.unflatten(cast(states, self._dtype))
        self.hidden_states.append(ops.reshape(by_row, (*self._shape, states.shape[-1])))
        # The kept states may have fewer bits. So the values go on as they came, and only the gradient takes the detour.
        kept = ops.cast(layout.flatten(ops.reshape(self.hidden_states[-1], ops.shape(by_row))), states.dtype)
        return ops.stop_gradient(states) + (kept - ops.stop_gradient(kept))

    def attention(self, weights: Tensor, layout: Layout) -> Tensor:
        if not self.keeps_attentions:
            return weights
        *leading, length = self._shape
        of_real_queries = weights * ops.cast(layout.is_real, weights.dtype)[:, None, :, None]
        self.attentions.append(ops.reshape(of_real_queries, (*leading, weights.shape[1], length, length)))
        return ops.reshape(self.attentions[-1], ops.shape(weights))
