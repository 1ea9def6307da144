"""Reads and writes the LoRA folders of PEFT."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorpiece.checkpoints.weights import Entry, safetensors_entries
from tensorpiece.common.checkpoint import Checkpoint
from tensorpiece.networks.config import Json
from tensorpiece.networks.heads import ANSWER, SEQUENCE, TOKEN

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
# PEFT has no place for a head's labels, and transformers takes a folder with a config.json for a whole model.
HEAD_CONFIG = "head_config.json"
KEY_PREFIX = "base_model.model."
TASK_TYPES = {SEQUENCE: "SEQ_CLS", TOKEN: "TOKEN_CLS", ANSWER: "QUESTION_ANS"}

# Settings that are followed, or that the adapter's weights show, or that matter only before and during training.
_UNDERSTOOD = {
    *("peft_type", "task_type", "base_model_name_or_path", "revision", "r", "lora_alpha", "use_rslora"),
    *("alpha_pattern", "rank_pattern", "target_modules", "exclude_modules", "modules_to_save", "bias"),
    *("layers_to_transform", "layers_pattern", "fan_in_fan_out", "init_lora_weights", "eva_config"),
    *("auto_mapping", "peft_version", "inference_mode", "lora_dropout", "megatron_core", "qalora_group_size"),
}
# The other ways to start an adapter also change the base's weights, which its folder doesn't hold.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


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

    def apply(self, entries: dict[str, Entry], prefix: str, inputs_first: bool) -> set[str]:
        """Changes the base's weights, and returns the names of those that the adapter holds whole."""
        whole = {key: entry for key, entry in self._entries.items() if ".lora_" not in key}
        replaced = {key.removeprefix(f"{prefix}.").replace(".base_layer.", "."): entry for key, entry in whole.items()}
        entries |= replaced
        lora_keys = sorted(self._entries.keys() - whole.keys())
        if odd := [key for key in lora_keys if not key.endswith((".lora_A.weight", ".lora_B.weight"))]:
            raise self._unsupported(f"weight {odd[0]}")
        for module in sorted({key.rpartition(".lora_")[0] for key in lora_keys}):
            name = f"{module.removeprefix(f'{prefix}.')}.weight"
            a, b = (self._entries.get(f"{module}.lora_{letter}.weight") for letter in "AB")
            if a is None or b is None or len(a.shape) != 2 or a.shape[:1] != b.shape[1:]:
                raise ValueError(f"{ADAPTER_WEIGHTS} of {self._name} lacks a matching lora_A and lora_B for {module}.")
            shape = (a.shape[1], b.shape[0]) if inputs_first else (b.shape[0], a.shape[1])
            if name not in entries or entries[name].shape != shape:
                raise ValueError(f"The adapter {self._name} is for a weight {name} of {shape}, which its base lacks.")
            scale = self._alpha(module) / (math.sqrt(a.shape[0]) if self.config.get("use_rslora") else a.shape[0])
            entries[name] = Entry(shape, functools.partial(_merged, entries[name], a, b, scale, inputs_first))
        return set(replaced)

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
