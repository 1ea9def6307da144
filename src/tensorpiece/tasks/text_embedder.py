"""The `TextEmbedder` model."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf
from keras import ops

from tensorpiece.layers.base import definition_of, pop_arguments
from tensorpiece.layers.encoder import Encoder, insides, load_encoder
from tensorpiece.loading.checkpoint import Checkpoint
from tensorpiece.loading.weights import StoredWeights
from tensorpiece.networks.families import settings_of
from tensorpiece.networks.parts import ACTIVATIONS, Dense, cast
from tensorpiece.networks.pooling import POOLINGS, pool
from tensorpiece.networks.source import Source
from tensorpiece.options import one_of
from tensorpiece.tasks import feeding
from tensorpiece.tasks.checkpoints import write_checkpoint
from tensorpiece.tasks.inference import in_chunks
from tensorpiece.tasks.model import Outputs, TaskModel
from tensorpiece.tasks.sentence_modules import Recipe, read_recipe, write_recipe

# Cosines lie too close together for a softmax. This is the factor that sentence-transformers uses.
_SCALE = 20.0


@keras.saving.register_keras_serializable(package="tensorpiece")
class TextEmbedder(TaskModel):
    """A vector for each text, as sentence-transformers gives it. `infer` and the export give `embedding`.

    It trains on pairs of texts that belong together, and takes the other texts of a batch as negatives.
    """

    label_keys = ()

    def __init__(
        self, encoder: Encoder, recipe: Mapping[str, Any] | None = None, sources: Sequence[Source] = (), **kwargs: Any
    ) -> None:
        super().__init__(encoder, **kwargs)
        if recipe is None or recipe.keys() != dataclasses.asdict(Recipe()).keys():
            raise TypeError("Make a TextEmbedder with `from_pretrained`.")
        self._recipe, network = Recipe(**recipe), insides(encoder)[0]
        for mode in self._recipe.pooling:
            one_of("pooling", mode, POOLINGS)
        if self._recipe.lowercase and "A" in definition_of(self.tokenizer).spec.longest_form("A"):
            raise ValueError("tensorpiece doesn't implement sentence-transformers' do_lower_case on a cased tokenizer.")
        if network.pooler is not None:  # It is only kept for `save_pretrained`.
            network.pooler.trainable = False
        width, dense = network.settings.width * len(self._recipe.pooling), []
        for number, step in enumerate(step for step in self._recipe.steps if step["kind"] == "Dense"):
            source = sources[number] if sources else Source()
            dense.append(
                Dense(
                    source,
                    ["linear"],
                    width,
                    step["width"],
                    step["bias"],
                    name=f"dense_{number}",
                    dtype=self.dtype_policy,
                )
            )
            width = step["width"]
        self._dense = dense

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | os.PathLike[str],
        pooling: str | None = None,
        normalize: bool | None = None,
        **options: Any,
    ) -> Self:
        """Loads a sentence-transformers model, or any checkpoint with mean pooling. `options` are the `Encoder`'s."""
        checkpoint = Checkpoint(name_or_folder, options)
        settings, (recipe, length, folders) = settings_of(checkpoint.config()), read_recipe(checkpoint)
        recipe.pooling = recipe.pooling if pooling is None else [pooling]
        if normalize is not None:
            steps = recipe.steps[:-1] if recipe.steps[-1:] == [{"kind": "Normalize"}] else recipe.steps
            recipe.steps = steps + [{"kind": "Normalize"}] * one_of("normalize", normalize, (True, False))
        if length and options.get("max_length") is None and "tokenizer" not in options:
            options["max_length"] = min(length, settings.positions)
        own = pop_arguments(options, ("name",)) | {name: options[name] for name in options.keys() & {"dtype"}}
        source, *dense = (
            Source(StoredWeights(checkpoint, settings.prefix, path)) for path in ["", *(f"{f}/" for f in folders)]
        )
        encoder = load_encoder(Encoder, checkpoint, source, "pooler.dense.weight" in (source.stored or ()), options)
        model = cls(encoder, dataclasses.asdict(recipe), dense, **own)
        for each in (source, *dense):
            each.check(checkpoint.name, settings.names.layer)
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
        batch_size: int = feeding.BATCH_SIZE,
    ) -> dict[str, Any]:
        """The vectors of one text or many, in their order. Each text follows `prompt`, or the one of that name."""
        return self._infer({"text": text}, batch_size, prompt=self._prompt(prompt_name, prompt))

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        verbose: bool | None = None,
    ) -> None:
        """Writes a SavedModel that takes `text`, and gives what `infer` does with this prompt."""
        self._export(path, self.input_names, verbose, prompt=self._prompt(prompt_name, prompt))

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Writes a checkpoint that `from_pretrained`, sentence-transformers and transformers all load."""
        write_checkpoint(folder, self.encoder)
        width = insides(self.encoder)[0].settings.width
        for path, layer in zip(
            write_recipe(Path(folder), self._recipe, width, self.tokenizer.max_length), self._dense, strict=True
        ):
            weights = {name: np.ascontiguousarray(value) for name, value in layer.stored()}
            safetensors.numpy.save_file(weights, path / "model.safetensors", {"format": "pt"})

    def _prompt(self, name: str | None = None, prompt: str | None = None) -> str:
        if prompt is not None:
            if name is not None or not isinstance(prompt, str):
                raise ValueError("Give either `prompt`, which is one string, or `prompt_name`.")
            return prompt
        name = self._recipe.default_prompt_name if name is None else name
        if name is not None and name not in self._recipe.prompts:
            raise ValueError(f"This model has no prompt named {name!r}. It has: {list(self._recipe.prompts)}.")
        return "" if name is None else self._recipe.prompts[name]

    def _coerced(self, inputs: Any) -> Any:
        if isinstance(inputs, tuple) and inputs[1:] and all(isinstance(part, Mapping) for part in inputs):
            return tuple(map(self._coerced, inputs))  # The sides of a training batch.
        return super()._coerced(inputs)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        embed = super().call
        return tuple(embed(side, training) for side in inputs) if isinstance(inputs, tuple) else embed(inputs, training)

    def _tokens(self, inputs: Any, prompt: str | None = None) -> dict[str, Any]:
        prompt = self._prompt() if prompt is None else prompt
        if isinstance(inputs, Mapping) or not prompt:
            return super()._tokens(inputs)
        tokens = super()._tokens(tf.strings.join([prompt, inputs]))
        if self._recipe.pools_prompt:
            return tokens
        with tf.init_scope():
            ids = self.tokenizer(prompt, padding=False)["input_ids"].numpy()
        length = len(ids) - (len(ids) > 0 and ids[-1] in definition_of(self.tokenizer).spec.special_ids)
        mask = tokens["attention_mask"]
        return tokens | {"prompt_mask": mask * tf.cast(tf.cumsum(mask, -1) <= length, tf.int32)}

    def _outputs(self, tokens: dict[str, Any], training: bool | None = None) -> Any:
        states = self.encoder(tokens, training=training, output_hidden_states=False)
        skipped = ops.sum(tokens["prompt_mask"], 1, keepdims=True) if "prompt_mask" in tokens else 0
        pooled = [
            pool(mode, states["last_hidden_state"], states["attention_mask"], skipped) for mode in self._recipe.pooling
        ]
        vectors, dense = ops.concatenate(pooled, axis=-1), iter(self._dense)
        for step in self._recipe.steps:
            if step["kind"] == "Dense":
                vectors = ACTIVATIONS[step["activation"]](cast(next(dense).apply(vectors), "float32"))
            else:
                vectors = _unit(vectors)
        return vectors[:, : self._recipe.truncate_dim]

    def _serve(self, *texts: tf.Tensor, **settings: Any) -> Outputs:
        return {"embedding": in_chunks(self._outputs, self._tokens(texts[0], settings["prompt"]))}

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        return super().compute_loss(x, *_as_choice(y_pred), sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(x, *_as_choice(y_pred), sample_weight)

    def _joined(self, x: Any, y: Any, weights: Any) -> tuple[Any, ...]:
        if weights is not None or (y is not None and isinstance(x, tuple)):
            raise ValueError("A TextEmbedder trains on pairs of texts that belong together, with no labels or weights.")
        return x, y

    def _split(self, element: Any) -> tuple[Any, Any, Any]:
        while isinstance(element, tuple) and len(element) == 1:
            element = element[0]
        if isinstance(element, Mapping):
            for names in (("text", "text_pair"), ("anchor", "positive", "negative")):
                if element.keys() >= set(names[:2]):
                    return tuple(element[name] for name in names if name in element), None, None
        if getattr(element, "dtype", None) == tf.string and element.shape.rank == 2 and element.shape[1] == 2:
            element = tuple(tf.unstack(element, axis=1)) if tf.is_tensor(element) else element
        return element, None, None

    def _unlabelled(self, batch: Any) -> Any:
        inputs = self._split(batch)[0]
        if isinstance(inputs, tuple) and all(getattr(part, "dtype", tf.string) == tf.string for part in inputs):
            raise ValueError("`predict` gives one vector for each text. Pass each side of the pairs on its own.")
        return self._coerced(inputs[0] if isinstance(inputs, tuple) else inputs)

    def _example_maker(self) -> Any:
        def examples(sides: Any, _: None) -> tuple[Any, Any, Any]:
            if not isinstance(sides, tuple) or any(
                getattr(side, "dtype", tf.string) != tf.string or isinstance(side, tuple) for side in sides
            ):
                raise ValueError(
                    f"A TextEmbedder trains on `(text, text that belongs with it)`, with no labels. Received: {sides}"
                )
            tokens = tuple(self._tokens(self._coerced(side)) for side in sides)
            return tokens, tf.zeros(tf.shape(tokens[0]["input_ids"])[:1]), None  # Keras wants targets.

        return examples

    def _settings(self) -> dict[str, Any]:
        return {"recipe": dataclasses.asdict(self._recipe)}


def _unit(vectors: Any) -> Any:
    return vectors * ops.rsqrt(ops.maximum(ops.sum(ops.square(vectors), -1, keepdims=True), 1e-24))


def _as_choice(vectors: Sequence[Any]) -> tuple[Any, Any]:
    """Losses and metrics see each first text choose among all the later ones. Its own number is the right choice."""
    scores = ops.matmul(_unit(vectors[0]), ops.transpose(_unit(ops.concatenate(list(vectors[1:])))))
    return ops.arange(ops.shape(scores)[0], dtype="int32"), scores * _SCALE
