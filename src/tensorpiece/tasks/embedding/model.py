"""The `TextEmbedder` model."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, Unpack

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
from tensorpiece.common.files import Location
from tensorpiece.common.types import Json, Nest, TextLike
from tensorpiece.encoder.keywords import NetworkKeywords
from tensorpiece.encoder.layer import Encoder, contents_of, load_encoder
from tensorpiece.model.datasets import BATCH_SIZE
from tensorpiece.model.gradients import of_all_replicas
from tensorpiece.networks.backbone import Mode, Tokens
from tensorpiece.networks.blocks.activations import ACTIVATIONS
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.pooling import POOLINGS, pool
from tensorpiece.networks.tensors import Tensor, cast
from tensorpiece.networks.weight_map import WeightMap
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import losses, stored_heads
from tensorpiece.tasks.base import TaskModel
from tensorpiece.tasks.embedding.objective import CoSENT, EmbeddingObjective, are_scores, cosines_of, unit
from tensorpiece.tasks.embedding.preprocessor import EmbeddingPreprocessor
from tensorpiece.tasks.infer_inputs import texts_to_infer
from tensorpiece.tasks.inference import Answers, Served
from tensorpiece.tasks.serving import Request, network_outputs
from tensorpiece.tokenizer.layer import recorded_options
from tensorpiece.tokenizer.spec_layer import definition_of

# Each dense layer has a folder of its own, in which it is called "linear".
_DENSE_NAMES = WeightMap({"head.dense.{}": "linear"})


@keras.saving.register_keras_serializable(package="tensorpiece")
class TextEmbedder(TaskModel):
    """Gives each text a vector, as sentence-transformers does.

    It trains on `(anchor, positive)` and any negatives, as MultipleNegativesRankingLoss does, or on `((text,
    text_pair), score)` with the CoSENT loss. A call gives `[..., width]` vectors.

    Examples:
        >>> model = tp.TextEmbedder.from_pretrained("google/bert_uncased_L-2_H-128_A-2")
        >>> model.infer("Where is my parcel?")["embedding"].shape
        (128,)
    """

    _is_portable = True
    _task_preprocessor: EmbeddingPreprocessor
    _objective = EmbeddingObjective()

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
        self._task_preprocessor = EmbeddingPreprocessor(
            type(self).__name__, encoder, self._prompt(), self._recipe.pools_prompt
        )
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
        cls,
        name_or_folder: Location,
        pooling: str | None = None,
        normalize: bool | None = None,
        **options: Unpack[NetworkKeywords],
    ) -> Self:
        """Loads any checkpoint, and pools it as sentence-transformers does.

        Args:
            name_or_folder: A checkpoint on the Hub or on disk, or at any address of `tf.io.gfile`.
            pooling: `"cls"`, `"mean"`, `"max"`, `"mean_sqrt_len_tokens"`, `"weightedmean"` or `"lasttoken"`. By default
                it is the checkpoint's, or else the mean, or for a causal model the last token.
            normalize: Whether the vectors have the length 1. By default it is the checkpoint's setting.
            **options: Those of [`Encoder.from_pretrained`][tensorpiece.Encoder.from_pretrained].

        Returns:
            A `TextEmbedder`.

        Raises:
            ValueError: If a weight is missing or misshapen, or the checkpoint has a setting that isn't implemented. The
                error names it.
        """
        keywords: dict[str, Any] = dict(options)
        pretrained = Pretrained(name_or_folder, keywords)
        has_own_modules = pretrained.named is pretrained.base or pretrained.named.file("modules.json")
        checkpoint = pretrained.named if has_own_modules else pretrained.base
        recipe, length, folders = read_recipe(checkpoint)
        architecture = next(iter(pretrained.config.get("architectures") or ()), "")
        is_causal = architecture.endswith("ForCausalLM") and pretrained.config.get("is_causal", True)
        if is_causal and not checkpoint.file("modules.json"):  # Only the last token has seen the whole text.
            recipe.pooling = ["lasttoken"]
        if pooling is not None:
            recipe.pooling = [pooling]
        if normalize is not None:
            if recipe.steps[-1:] == [{"kind": "Normalize"}]:
                recipe.steps.pop()
            if one_of("normalize", normalize, (True, False)):
                recipe.steps.append({"kind": "Normalize"})
        if length and keywords.get("max_length") is None and "tokenizer" not in keywords:
            keywords["max_length"] = min(length, pretrained.network.max_positions)
        arguments = stored_heads.model_arguments(cls, keywords)
        read = reader_for(pretrained)
        encoder = load_encoder(Encoder, pretrained, read, keywords, pretrained.has_pooler)
        dense = [
            WeightReader(StoredWeights().open(checkpoint, "", f"{folder}/"), _DENSE_NAMES)
            if pretrained.loads_weights
            else read
            for folder in folders
        ]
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
        """The checkpoint's prompts, by name."""
        return dict(self._recipe.prompts)

    def infer(
        self,
        text: TextLike,
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int = BATCH_SIZE,
        jit_compile: bool | None = None,
    ) -> Answers:
        """Embeds texts, in their order.

        Args:
            text: One text, or many.
            prompt_name: The name of one of the model's `prompts`, to put before each text.
            prompt: A text to put before each text.
            batch_size: The most rows that the network reads at once, 32 by default.
            jit_compile: Whether to compile the network with XLA. By default only a model in int8 is compiled.

        Returns:
            A dict of NumPy arrays, or of tensors inside a graph. `embedding` is `[batch, width]`. For a single text
            there is no batch axis.
        """
        texts = texts_to_infer(self._task_preprocessor, text=text)
        settings = self._prompt_setting(prompt_name, prompt)
        return self._server.infer(self._request(self.input_names, jit_compile), texts, batch_size, settings)

    def export(  # type: ignore[override]
        self,
        path: Location | None = None,
        format: str | None = None,
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        jit_compile: bool | None = None,
        portable: bool | None = None,
        warmup: bool = True,
        default_signature: str | None = None,
        verbose: bool | None = None,
        filepath: Location | None = None,
    ) -> None:
        """Writes a SavedModel that takes `text`, and gives what `infer` does.

        Args:
            path: The folder or the file to write, as in [`Model.export`][tensorpiece.Model.export].
            prompt_name: As in `infer`.
            prompt: As in `infer`.
            jit_compile: As in `infer`.
            format: As in `Model.export`.
            portable: As in `Model.export`.
            warmup: As in `Model.export`.
            default_signature: As in `Model.export`.
            verbose: As in `Model.export`.
            filepath: As in `Model.export`.

        Raises:
            ValueError: If the format can't hold this model. The error names the part that it can't hold.
        """
        destination = self._destination(path, filepath, format, portable, warmup, default_signature, verbose)
        prompt = self._prompt(prompt_name, prompt)
        request = self._request(self.input_names, destination.compiles(jit_compile), prompt)
        metadata = recorded_options(self.tokenizer, prompt=prompt, int8=self._backbone.is_int8)
        self._server.export(destination, request, metadata=metadata)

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

    def call(self, inputs: Nest, training: bool | None = None, keeps_row_axis: bool = False) -> Tensor:
        """Keras runs this in a call, once the arguments are tensors."""
        embed = functools.partial(super().call, training=training, keeps_row_axis=keeps_row_axis)
        return tuple(map(embed, inputs)) if isinstance(inputs, tuple) else embed(inputs)

    def _outputs(self, tokens: Tokens, mode: Mode) -> Tensor:
        states = self._backbone.states(tokens, mode)
        skipped = ops.sum(tokens["prompt_mask"], 1, keepdims=True) if "prompt_mask" in tokens else 0
        pooled = [pool(pooling, states, tokens["attention_mask"], skipped) for pooling in self._recipe.pooling]
        vectors = ops.concatenate(pooled, axis=-1)
        dense = (block for block in self._head_weights.blocks if isinstance(block, Linear))
        for step in self._recipe.steps:
            if step["kind"] == "Dense":
                vectors = ACTIVATIONS[step["activation"]](cast(next(dense)(vectors), "float32"))
            else:
                vectors = unit(vectors)
        return vectors[:, : self._recipe.truncate_dim]

    def _serve(
        self, request: Request[str | None], inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]
    ) -> Served:
        prompt = settings.get("prompt", request.static)
        tokens = self._task_preprocessor.tokens(inputs, ragged=True, prompt=prompt)
        return {"embedding": network_outputs(self._outputs, tokens, request)}

    def compute_loss(
        self,
        x: Nest = None,
        y: Nest = None,
        y_pred: Nest = None,
        sample_weight: Tensor | None = None,
        training: bool = True,
    ) -> Tensor:
        """As Keras's. Scored pairs get the CoSENT loss, unless the model was compiled with another."""
        if are_scores(y) and losses.is_sparse(self.loss):
            return CoSENT()(*of_all_replicas((y, cosines_of(y_pred))))
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def _weight_metadata(self) -> Json:
        return {"pooling": list(self._recipe.pooling)}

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
