"""The `TextEmbedder` model."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.checkpoints.reader import WeightReader, reader_for
from tensorpiece.checkpoints.sentence_modules import Recipe, read_recipe, write_recipe
from tensorpiece.checkpoints.weights import StoredWeights
from tensorpiece.checkpoints.writing import Contents, write_weights
from tensorpiece.common.arguments import one_of
from tensorpiece.encoder.layer import Encoder, contents_of, load_encoder
from tensorpiece.networks.backbone import Mode, Tokens
from tensorpiece.networks.blocks.activations import ACTIVATIONS
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.config import Json
from tensorpiece.networks.pooling import POOLINGS, pool
from tensorpiece.networks.tensors import Tensor, cast
from tensorpiece.networks.weight_map import WeightMap
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import losses, stored_heads
from tensorpiece.tasks.base import Location, TaskModel
from tensorpiece.tasks.datasets import BATCH_SIZE
from tensorpiece.tasks.embedding.parser import EmbeddingParser
from tensorpiece.tasks.inference import Answers, Served, a_few_rows_at_a_time
from tensorpiece.tasks.serving import Request
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.spec_layer import definition_of

# Each dense layer has a folder of its own, in which it is called "linear".
_DENSE_NAMES = WeightMap({"head.dense.{}": "linear"})


@keras.saving.register_keras_serializable(package="tensorpiece")
class TextEmbedder(TaskModel):
    """A vector for each text, as sentence-transformers gives it. `infer` and the export give `embedding`.

    It trains on pairs that belong together with in-batch negatives, as in MultipleNegativesRankingLoss, or on scored
    pairs with the CoSENT loss.
    """

    _parser: EmbeddingParser

    def __init__(
        self, encoder: Encoder, recipe: Mapping[str, Any] | None = None, read: Reader | None = None, **kwargs: Any
    ) -> None:
        super().__init__(encoder, **kwargs)
        if recipe is None or recipe.keys() != dataclasses.asdict(Recipe()).keys():
            raise TypeError("Make a TextEmbedder with `from_pretrained`.")
        self._recipe = Recipe(**recipe)
        for mode in self._recipe.pooling:
            one_of("pooling", mode, POOLINGS)
        if self._recipe.lowercase and "A" in definition_of(self.tokenizer).spec.longest_form("A"):
            raise ValueError("tensorpiece doesn't implement sentence-transformers' do_lower_case on a cased tokenizer.")
        self._parser = EmbeddingParser(type(self).__name__, encoder, self._prompt(), self._recipe.pools_prompt)
        network = self._backbone.network
        if network.pooler is not None:  # It is only kept for `save_pretrained`.
            for variable in network.pooler.variables.values():
                variable.trainable = False
        scope = Scope(self.compute_dtype) / "head" / "dense"
        width = network.width * len(self._recipe.pooling)
        for number, step in enumerate(step for step in self._recipe.steps if step["kind"] == "Dense"):
            width = Linear(scope / number, width, step["width"], step["bias"]).outputs
        self._add_head_weights(scope.blocks.values(), read)

    @classmethod
    def from_pretrained(
        cls, name_or_folder: Location, pooling: str | None = None, normalize: bool | None = None, **options: Any
    ) -> Self:
        """Loads a sentence-transformers model, or any checkpoint with mean pooling. `options` are the `Encoder`'s."""
        pretrained = Pretrained(name_or_folder, options)
        has_own_modules = pretrained.named is pretrained.base or pretrained.named.file("modules.json")
        checkpoint = pretrained.named if has_own_modules else pretrained.base
        recipe, length, folders = read_recipe(checkpoint)
        if pooling is not None:
            recipe.pooling = [pooling]
        if normalize is not None:
            if recipe.steps[-1:] == [{"kind": "Normalize"}]:
                recipe.steps.pop()
            if one_of("normalize", normalize, (True, False)):
                recipe.steps.append({"kind": "Normalize"})
        if length and options.get("max_length") is None and "tokenizer" not in options:
            options["max_length"] = min(length, pretrained.network.max_positions)
        arguments = stored_heads.model_arguments(options)
        read = reader_for(pretrained)
        encoder = load_encoder(Encoder, pretrained, read, options, pretrained.has_pooler)
        dense = [WeightReader(StoredWeights(checkpoint, "", f"{folder}/"), _DENSE_NAMES) for folder in folders]
        model = cls(
            encoder,
            dataclasses.asdict(recipe),
            lambda block, key: dense[int(block.name.rpartition(".")[2])](block, key),
            **arguments,
        )
        for reader in (read, *dense):
            reader.check(pretrained.name)
        return model

    @property
    def prompts(self) -> dict[str, str]:
        return dict(self._recipe.prompts)

    def infer(
        self,
        text: Any,
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int = BATCH_SIZE,
        jit_compile: bool | None = None,
    ) -> Answers:
        """The vectors of one text or many, in their order. Each text follows `prompt`, or the one of that name."""
        texts, is_single = self._texts(text=text)
        settings = self._prompt_setting(prompt_name, prompt)
        return self._answers(self._request(texts, jit_compile), texts, is_single, batch_size, settings)

    def export(
        self,
        path: Location,
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        jit_compile: bool | None = None,
        verbose: bool | None = None,
    ) -> None:
        """Writes a SavedModel that takes `text`, and gives what `infer` does with this prompt."""
        self._export(
            path, self._request(self.input_names, jit_compile), verbose, self._prompt_setting(prompt_name, prompt)
        )

    def _prompt(self, name: str | None = None, prompt: str | None = None) -> str:
        if prompt is not None:
            if name is not None or not isinstance(prompt, str):
                raise ValueError("Give either `prompt`, which is one string, or `prompt_name`.")
            return prompt
        if name is None:
            name = self._recipe.default_prompt_name
        if name is not None and name not in self._recipe.prompts:
            raise ValueError(f"This model has no prompt named {name!r}. It has: {list(self._recipe.prompts)}.")
        return "" if name is None else self._recipe.prompts[name]

    def _prompt_setting(self, name: str | None, prompt: str | None) -> dict[str, np.ndarray]:
        """A tensor, so that a new prompt needs no new trace."""
        prompt = self._prompt(name, prompt)
        return {"prompt": np.array(prompt, object)} if prompt or self._prompt() else {}

    def _as_tensors(self, inputs: Any) -> Any:
        if isinstance(inputs, tuple) and len(inputs) > 1 and all(isinstance(part, Mapping) for part in inputs):
            return tuple(map(super()._as_tensors, inputs))  # The sides of a training batch.
        return super()._as_tensors(inputs)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        embed = super().call
        return tuple(embed(side, training) for side in inputs) if isinstance(inputs, tuple) else embed(inputs, training)

    def _outputs(self, tokens: Tokens, mode: Mode) -> Tensor:
        states = self._backbone.states(tokens, mode)[-1]
        skipped = ops.sum(tokens["prompt_mask"], 1, keepdims=True) if "prompt_mask" in tokens else 0
        pooled = [pool(pooling, states, tokens["attention_mask"], skipped) for pooling in self._recipe.pooling]
        vectors = ops.concatenate(pooled, axis=-1)
        dense = (block for block in self._head_weights.blocks if isinstance(block, Linear))
        for step in self._recipe.steps:
            if step["kind"] == "Dense":
                vectors = ACTIVATIONS[step["activation"]](cast(next(dense)(vectors), "float32"))
            else:
                vectors = _unit(vectors)
        return vectors[:, : self._recipe.truncate_dim]

    def _serve(self, request: Request, inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        outputs = functools.partial(self._outputs, mode=Mode(compiled=request.jit_compile))
        return {"embedding": a_few_rows_at_a_time(outputs, self._parser.tokens(inputs, settings.get("prompt")))}

    def _compared(self, tokens: Any, targets: Tensor, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Losses and metrics see a choice, unless the user's loss compares scores with cosines.

        Without scores, each anchor chooses among all positives and negatives, and its own number is the right choice.
        With scores, each two pairs that differ in score are a choice of the closer one.
        """
        if not _are_scores(targets):
            cosines = ops.matmul(_unit(outputs[0]), ops.transpose(_unit(ops.concatenate(list(outputs[1:])))))
            return ops.arange(ops.shape(cosines)[0], dtype="int32"), cosines * losses.COSINE_SCALE
        cosines = _cosines(outputs)
        margins = (ops.expand_dims(cosines, 1) - cosines) * losses.COSINE_SCALE
        choices = ops.where(ops.expand_dims(targets, 1) > targets, 1, IGNORED_LABEL)
        return choices, ops.stack([ops.zeros_like(margins), margins], axis=-1)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        if not _are_scores(y):
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        if losses.is_sparse(self.loss):  # The default.
            return losses.CoSENT()(y, _cosines(y_pred))
        return keras.Model.compute_loss(self, x, y, _cosines(y_pred), sample_weight, training)

    def _contents(self) -> Contents:
        return contents_of(self.encoder)

    def _write_more(self, folder: Path) -> None:
        paths = write_recipe(folder, self._recipe, self._backbone.network.width, self.tokenizer.max_length)
        weights: dict[str, dict[str, np.ndarray]] = {block.name: {} for block in self._head_weights.blocks}
        for block, key, value in self._head_weights.values():
            weights[block.name].update(_DENSE_NAMES.written(block, key, value))
        for path, own in zip(paths, weights.values(), strict=True):
            write_weights(path / "model.safetensors", own)

    def _settings(self) -> Json:
        return {"recipe": dataclasses.asdict(self._recipe)}


def _are_scores(targets: Tensor) -> bool:
    return keras.backend.is_float_dtype(targets.dtype)


def _unit(vectors: Tensor) -> Tensor:
    return vectors * ops.rsqrt(ops.maximum(ops.sum(ops.square(vectors), -1, keepdims=True), 1e-24))


def _cosines(pair: Sequence[Tensor]) -> Tensor:
    return ops.sum(_unit(pair[0]) * _unit(pair[1]), axis=-1)
