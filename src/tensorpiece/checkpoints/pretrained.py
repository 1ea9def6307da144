"""Opens a checkpoint for a model: its config, any adapter on top of it, and its weights."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorpiece.checkpoints.adapters import ADAPTER_CONFIG, TASK_TYPES, Adapter
from tensorpiece.checkpoints.weights import StoredWeights, weight_files
from tensorpiece.common.checkpoint import Checkpoint
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.config import ConfigError
from tensorpiece.networks.families import compose
from tensorpiece.networks.heads import GENERATION, MASKED, HeadSettings
from tensorpiece.networks.network import Parts
from tensorpiece.networks.weight_map import WeightMap

# The heads of transformers that no task model has. `tensorpiece convert` carries them over.
_OTHER_HEADS = (
    *("cls.seq_relationship", "sop_classifier.classifier", "sequence_summary.summary", "classifier", "score"),
    *("discriminator_predictions.dense", "discriminator_predictions.dense_prediction"),
)
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


class Pretrained:
    """`named` is the checkpoint that the user named. If that is only an adapter, `base` is the one that it adapts."""

    def __init__(self, name_or_folder: str | os.PathLike[str], arguments: Mapping[str, Any]) -> None:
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
        try:
            # The network with all its parts, but no variables: it knows the names.
            scope = Scope("float32")
            self.network = compose(scope, self.config, Parts(pooler=True, decoder=True))
        except ConfigError as error:
            raise ValueError(f"config.json of {self.base.name}: {error}") from None
        heads = [name for head in self.network.heads.values() for name in head.modules()]
        self.head_map = WeightMap({name: name for name in (*heads, *_OTHER_HEADS)})
        known = self.network.weight_map.extended({f"head.{name}": name for name in self.head_map.modules}).pattern()
        self.stored = StoredWeights(self.base, self.network.prefix, known=known)
        if self.stored.are_from_tensorflow:
            self.config = self.config | self.network.tensorflow_settings(self.config, self.stored)
        if self.adapter:
            self._apply(self.adapter)

    @property
    def has_pooler(self) -> bool:
        pooler = self.network.pooler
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
        embedding = next((name for name in self.embedding_names if name in entries), None)
        original = entries.get(embedding or "")
        replaced = adapter.apply(entries, self.network.prefix, self.network.weight_map.inputs_first)
        if original and embedding in replaced and self.network.is_tied(False):
            # PEFT trains a copy of the embedding, and the output layer keeps the original.
            for name in self.output_layer_names:
                entries.setdefault(name, original)
        for task, task_type in TASK_TYPES.items():
            output = f"{self.network.heads[task].output}.weight" if task in self.network.heads else None
            if adapter.config.get("task_type") == task_type and output in replaced:
                # The head is the adapter's, so what the base says of its own head doesn't hold.
                count = entries[output].shape[0]
                if len(self.config.get("id2label") or ()) != count:
                    self.config = self.config | {"id2label": None, "num_labels": count, "problem_type": None}
                self.config = self.config | {"architectures": [self.network.architecture(task)]}
        self.config = self.config | (adapter.head_config or {})
