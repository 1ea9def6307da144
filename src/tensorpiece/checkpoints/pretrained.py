"""Opens a checkpoint for a model: its config, any adapter on top of it, and its weights."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorpiece.checkpoints.adapters import ADAPTER_CONFIG, TASK_TYPES, Adapter, VocabularyNames
from tensorpiece.checkpoints.weights import Entry, StoredWeights, weight_files
from tensorpiece.common.arguments import one_of, pop_arguments
from tensorpiece.common.checkpoint import Checkpoint
from tensorpiece.common.types import Json
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.config import ConfigError
from tensorpiece.networks.families import FAMILIES, compose
from tensorpiece.networks.heads import GENERATION, MASKED, HeadSettings
from tensorpiece.networks.network import Network, Parts
from tensorpiece.networks.weight_map import WeightMap

# The heads of transformers that no task model has. `tensorpiece convert` carries them over.
_OTHER_HEADS = (
    *("cls.seq_relationship", "sop_classifier.classifier", "sequence_summary.summary", "classifier", "score"),
    *("discriminator_predictions.dense", "discriminator_predictions.dense_prediction"),
)
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


class Pretrained:
    """`named` is the checkpoint that the user named. If that is only an adapter, `base` is the one that it adapts.

    It pops `load_weights`, and any settings of the config, from `arguments`.
    """

    def __init__(self, name_or_folder: str | os.PathLike[str], arguments: dict[str, Any]) -> None:
        self.loads_weights = one_of("load_weights", arguments.pop("load_weights", True), (True, False))
        self.named = self.base = self.with_tokenizer = Checkpoint(name_or_folder, arguments)
        self.name = self.named.name
        adapter_config = self.named.settings(ADAPTER_CONFIG)
        self.adapter = None if adapter_config is None else Adapter(self.named, adapter_config)
        if self.adapter and not weight_files(self.named):
            self.base = self._base_of(self.adapter, arguments)
            if not any(map(self.named.file, _TOKENIZER_FILES)):
                self.with_tokenizer = self.base
        if isinstance(arguments.get("tokenizer"), str | os.PathLike):
            self.with_tokenizer = Checkpoint(arguments["tokenizer"], {**arguments, "revision": None, "subfolder": None})
        self.config = self.base.config()
        self.overrides = self._pop_overrides(arguments)
        self.network = self._composed()
        heads = [name for head in self.network.heads.values() for name in head.modules()]
        self.head_map = WeightMap({name: name for name in (*heads, *_OTHER_HEADS)})
        known = self.network.weight_map.extended({f"head.{name}": name for name in self.head_map.modules}).pattern()
        self.stored = StoredWeights()
        if self.loads_weights:
            self.stored.open(self.base, self.network.prefix, known=known, name=self.config.get("transformers_weights"))
        if self.stored.are_from_tensorflow:
            self.config = self.config | self.network.tensorflow_settings(self.config, self.stored)
        if self.adapter and self.loads_weights:
            self._apply(self.adapter)

    @property
    def has_pooler(self) -> bool:
        pooler = self.network.pooler
        if not self.loads_weights:
            return pooler is not None
        return pooler is not None and self.network.weight_map.weight_names(pooler, "kernel")[0] in self.stored

    @property
    def embedding_names(self) -> list[str]:
        (name,) = self.network.weight_map.weight_names(self.network.embedding, "embeddings")
        return [name, *self.network.weight_map.other_names_of(name)]

    @property
    def output_layer_names(self) -> list[str]:
        """The kernels that score the vocabulary, if a checkpoint stores them."""
        heads = self.network.heads
        return [f"{heads[task].output}.weight" for task in (MASKED, GENERATION) if task in heads]

    def is_tied(self, head: HeadSettings) -> bool:
        """Whether a head that scores the vocabulary does so with the embedding."""
        output = f"{head.output}.weight"
        embedding = next((name for name in self.embedding_names if name in self.stored), None)
        is_apart = False
        if embedding is not None and output in self.stored:
            is_apart = not np.array_equal(self.stored[embedding], self.stored[output])
        return self.network.is_tied(is_apart)

    def _pop_overrides(self, arguments: dict[str, Any]) -> Json:
        family = FAMILIES.get(str(self.config.get("model_type")))
        if family is None:
            return {}
        aliases = family.config_class.aliases
        names = {"initializer_range", *aliases, *(field.name for field in dataclasses.fields(family.config_class))}
        given = pop_arguments(arguments, tuple(names - {"dropout"}))  # That option replaces every rate.
        if given and self.loads_weights:
            raise ValueError(
                f"`{next(iter(given))}` changes the network that the checkpoint's weights are for. Pass "
                "`load_weights=False` for a random one. To change only the dropout, pass `dropout`."
            )
        overrides = {aliases.get(name, name): value for name, value in given.items()}
        self.config = {name: value for name, value in self.config.items() if aliases.get(name) not in overrides}
        self.config |= overrides
        return overrides

    def _composed(self) -> Network:
        """The network with all its parts, but no variables: it knows the names."""
        try:
            return compose(Scope("float32"), self.config, Parts(pooler=True, decoder=True))
        except ConfigError as error:
            raise ValueError(f"config.json of {self.base.name}: {error}") from None

    def _base_of(self, adapter: Adapter, arguments: Mapping[str, Any]) -> Checkpoint:
        name = adapter.config.get("base_model_name_or_path")
        if not name or not isinstance(name, str):
            raise ValueError(f"{ADAPTER_CONFIG} of {self.name} has no `base_model_name_or_path`. Name its base there.")
        try:
            base = Checkpoint(name, {**arguments, "revision": adapter.config.get("revision"), "subfolder": None})
        except OSError as error:
            raise OSError(f"The adapter {self.name} needs its base, which {ADAPTER_CONFIG} names. {error}") from error
        if base.settings(ADAPTER_CONFIG) is not None:
            raise ValueError(f"The base of the adapter {self.name} is an adapter too. Merge {name} first.")
        return base

    def _apply(self, adapter: Adapter) -> None:
        entries = self.stored.entries
        embeddings = [name for name in self.embedding_names if name in entries]
        tied_outputs = []
        if embeddings and self.network.is_tied(False):
            tied_outputs = [
                name
                for name in self.output_layer_names
                if name not in entries or np.array_equal(self.stored[name], self.stored[embeddings[0]])
            ]
        names = VocabularyNames(self.embedding_names, self.output_layer_names, tied_outputs)
        replaced = adapter.apply(entries, self.network.prefix, self.network.weight_map.inputs_first, names)
        if embeddings and entries[embeddings[0]].shape[0] != self.network.embedding.rows:  # Tokens were added.
            self._resize(entries[embeddings[0]].shape[0])
        for task, task_type in TASK_TYPES.items():
            output = f"{self.network.heads[task].output}.weight" if task in self.network.heads else None
            if adapter.config.get("task_type") == task_type and output in replaced:
                # The head is the adapter's, so what the base says of its own head doesn't hold.
                count = entries[output].shape[0]
                if len(self.config.get("id2label") or ()) != count:
                    self.config = self.config | {"id2label": None, "num_labels": count, "problem_type": None}
                self.config = self.config | {"architectures": [self.network.architecture(task)]}
        self.config = self.config | (adapter.head_config or {})

    def _resize(self, rows: int) -> None:
        """As `resize_token_embeddings`, for the biases that an adapter doesn't hold."""
        for head in self.network.heads.values():
            for name in (head.output_bias, f"{head.output_bias}.bias", f"{head.output}.bias"):
                if head.output_bias and name and name in self.stored and self.stored.entries[name].shape[-1] < rows:
                    bias = self.stored[name]
                    padded = np.pad(bias, [*[(0, 0)] * (bias.ndim - 1), (0, rows - bias.shape[-1])])
                    self.stored.entries[name] = Entry(padded.shape, padded.copy)
        self.config = self.config | {"vocab_size": rows}
        self.network = self._composed()
