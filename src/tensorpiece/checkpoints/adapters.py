"""Reads and writes the LoRA folders of PEFT."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorpiece.checkpoints.weights import Entry, safetensors_entries
from tensorpiece.common.checkpoint import Checkpoint
from tensorpiece.common.types import Json
from tensorpiece.networks.heads import ANSWER, SEQUENCE, TOKEN

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
# PEFT has no place for a head's labels, and transformers takes a folder with a config.json for a whole model.
HEAD_CONFIG = "head_config.json"
KEY_PREFIX = "base_model.model."
TASK_TYPES = {SEQUENCE: "SEQ_CLS", TOKEN: "TOKEN_CLS", ANSWER: "QUESTION_ANS"}

# PEFT settings that we support or can ignore: the adapter's weights show some, and others matter only in training.
_UNDERSTOOD = {
    *("peft_type", "task_type", "base_model_name_or_path", "revision", "r", "lora_alpha", "use_rslora"),
    *("alpha_pattern", "rank_pattern", "target_modules", "exclude_modules", "modules_to_save", "bias"),
    *("layers_to_transform", "layers_pattern", "fan_in_fan_out", "init_lora_weights", "eva_config"),
    *("auto_mapping", "peft_version", "inference_mode", "lora_dropout", "megatron_core", "qalora_group_size"),
    "trainable_token_indices",
}
# The other ways to start an adapter also change the base's weights, which its folder doesn't hold.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_LORA_OF_PRODUCTS = (".lora_A.weight", ".lora_B.weight")
_LORA_OF_EMBEDDINGS = (".lora_embedding_A", ".lora_embedding_B")
_TOKEN_ROWS = ".token_adapter.trainable_tokens_delta"


class VocabularyNames(NamedTuple):
    """The weights that have a row for each token, by their names in a checkpoint."""

    embeddings: list[str]
    outputs: list[str]
    tied_outputs: list[str]  # Those that are the embedding, in the base.


class _BaseWeights:
    """A checkpoint's weights. An adapter may use any of the embedding's names, and the checkpoint another."""

    def __init__(self, entries: dict[str, Entry], names: VocabularyNames) -> None:
        self.names = names
        self._entries = entries
        self._embeddings = [name for name in names.embeddings if name in entries]

    def embedding(self) -> Entry | None:
        return self._entries[self._embeddings[0]] if self._embeddings else None

    def get(self, name: str) -> Entry | None:
        return self.embedding() if name in self.names.embeddings else self._entries.get(name)

    def replace(self, name: str, entry: Entry) -> None:
        self._entries.update(dict.fromkeys(self._embeddings if name in self.names.embeddings else [name], entry))


class Adapter:
    def __init__(self, checkpoint: Checkpoint, config: Json) -> None:
        self._name = checkpoint.name
        self.config = config
        if config.get("peft_type") != "LORA":
            raise self._unsupported(f"peft_type={config.get('peft_type')!r}")
        for name, value in config.items():
            if value and name not in _UNDERSTOOD:
                raise self._unsupported(f"{name}={value!r:.100}")
        if config.get("init_lora_weights", True) not in _PLAIN_STARTS:
            raise self._unsupported(f"init_lora_weights={config['init_lora_weights']!r}")
        path = checkpoint.file(ADAPTER_WEIGHTS)
        if path is None:
            raise ValueError(
                f"{checkpoint.name} has an {ADAPTER_CONFIG}, but no {ADAPTER_WEIGHTS}. A pickle such as "
                "adapter_model.bin is never read: save the adapter again with PEFT."
            )
        self._entries = {key.removeprefix(KEY_PREFIX): entry for key, entry in safetensors_entries(path)[0].items()}
        self.head_config = checkpoint.settings(HEAD_CONFIG)

    def apply(self, entries: dict[str, Entry], prefix: str, inputs_first: bool, names: VocabularyNames) -> set[str]:
        """Changes the base's weights, and returns the names of those that the adapter holds whole."""
        own = {key.removeprefix(f"{prefix}."): entry for key, entry in self._entries.items()}
        base = _BaseWeights(entries, names)
        whole = self._replace_weights(base, own)
        self._merge_lora(base, own, prefix, inputs_first)
        return whole

    def _replace_weights(self, base: _BaseWeights, own: dict[str, Entry]) -> set[str]:
        """Applies the weights and the rows of an embedding that were trained without LoRA."""
        original_embedding = base.embedding()
        whole = {
            re.sub(r"\.(token_adapter\.)?base_layer\.", ".", key): entry
            for key, entry in own.items()
            if ".lora_" not in key and not key.endswith(_TOKEN_ROWS)
        }
        for name, entry in whole.items():
            base.replace(name, entry)
        row_keys = [key for key in own if key.endswith(_TOKEN_ROWS)]
        for key in row_keys:
            name = f"{key.removesuffix(_TOKEN_ROWS)}.weight"
            base.replace(name, self._with_token_rows(name, base.get(name), own[key]))
        # In PEFT a tied output layer follows the embedding, unless `modules_to_save` has made a copy of that.
        copied = tuple(f"{module}.weight" for module in self.config.get("modules_to_save") or ())
        is_copy = any(name.endswith(copied) for name in base.names.embeddings if name in whole)
        tied = original_embedding if is_copy else base.embedding()
        for name in base.names.tied_outputs:
            if original_embedding and tied and (name not in whole or row_keys):
                base.replace(name, tied)
        return set(whole)

    def _merge_lora(self, base: _BaseWeights, own: dict[str, Entry], prefix: str, inputs_first: bool) -> None:
        lora_keys = sorted(key for key in own if ".lora_" in key)
        if odd := [key for key in lora_keys if not key.endswith((*_LORA_OF_PRODUCTS, *_LORA_OF_EMBEDDINGS))]:
            raise self._unsupported(f"weight {odd[0]}")
        for module in sorted({key.rpartition(".lora_")[0] for key in lora_keys}):
            name = f"{module}.weight"
            is_embedding = module + _LORA_OF_EMBEDDINGS[0] in own
            a, b = (own.get(module + ending) for ending in (_LORA_OF_EMBEDDINGS if is_embedding else _LORA_OF_PRODUCTS))
            if a is None or b is None or len(a.shape) != 2 or a.shape[:1] != b.shape[1:]:
                raise ValueError(f"{ADAPTER_WEIGHTS} of {self._name} lacks a matching lora_A and lora_B for {module}.")
            is_transposed = is_embedding or (inputs_first and name not in base.names.outputs)
            shape = (a.shape[1], b.shape[0]) if is_transposed else (b.shape[0], a.shape[1])
            weight = base.get(name)
            if weight is None or weight.shape != shape:
                raise ValueError(f"The adapter {self._name} is for a weight {name} of {shape}, which its base lacks.")
            if name in base.names.embeddings[1:]:
                raise self._unsupported(f"LoRA on {module}, which is one of several uses of the embedding")
            alpha = self._alpha(f"{prefix}.{module}")
            scale = alpha / (math.sqrt(a.shape[0]) if self.config.get("use_rslora") else a.shape[0])
            base.replace(name, Entry(shape, functools.partial(_merged, weight, a, b, scale, is_transposed)))

    def _with_token_rows(self, name: str, base: Entry | None, rows: Entry) -> Entry:
        """`trainable_token_indices` trains single rows of an embedding, which take the place of the base's."""
        indices = self.config.get("trainable_token_indices") or []
        if isinstance(indices, dict):
            indices = next((own for module, own in indices.items() if name.endswith(f"{module}.weight")), [])
        if base is None or len(indices) != rows.shape[0] or max(indices) >= base.shape[0]:
            raise ValueError(f"The adapter {self._name} has trained rows of {name} that its base lacks.")
        values = base.read().astype(np.float32)
        values[indices] = rows.read()
        return Entry(values.shape, values.copy)

    def _alpha(self, module: str) -> float:
        alpha = self.config.get("lora_alpha", 8)
        # PEFT reads these keys as regexes for the end of a module's name.
        for pattern, own in (self.config.get("alpha_pattern") or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                alpha = own
                break
        if type(alpha) not in (int, float):
            raise ValueError(f"`lora_alpha` in {ADAPTER_CONFIG} of {self._name} must be a number, and is {alpha!r}.")
        return alpha

    def _unsupported(self, what: str) -> ValueError:
        return ValueError(
            f"tensorpiece reads plain LoRA adapters, and {self._name} has {what}. Merge it with PEFT's "
            "`merge_and_unload`, and load what that saves."
        )


def _merged(base: Entry, a: Entry, b: Entry, scale: float, inputs_first: bool) -> np.ndarray:
    change = scale * b.read().astype(np.float32) @ a.read().astype(np.float32)
    return base.read().astype(np.float32) + (change.T if inputs_first else change)


def adapter_config(base: str, revision: str | None, task_type: str | None, settings: Mapping[str, Any]) -> Json:
    base_settings = {"peft_type": "LORA", "task_type": task_type, "base_model_name_or_path": base, "revision": revision}
    return base_settings | {"bias": "none", "lora_dropout": 0.0, "inference_mode": True} | dict(settings)
