"""Reads and writes the files in which sentence-transformers says how states become a vector, or logits a score."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorpiece.checkpoints.writing import SENTENCE_CONFIGS, write_json
from tensorpiece.common.checkpoint import Checkpoint
from tensorpiece.common.types import Json
from tensorpiece.networks.pooling import POOLINGS

# Older files have a flag for each mode.
_FLAGS = dict(
    zip(
        POOLINGS,
        ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"),
        strict=True,
    )
)
_ACTIVATIONS = {
    "linear.Identity": "linear",
    "activation.Tanh": "tanh",
    "activation.ReLU": "relu",
    "activation.GELU": "gelu",
}
_ACTIVATIONS |= {"activation.Sigmoid": "sigmoid", "activation.SiLU": "silu"}
_ACTIVATIONS = {f"torch.nn.modules.{name}": ours for name, ours in _ACTIVATIONS.items()}
_GENERAL = "config_sentence_transformers.json"
_VECTOR = "sentence_embedding"
# Settings of the Transformer module that would change the vectors, and what each is when it doesn't.
_PLAIN = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}


@dataclass
class Recipe:
    pooling: list[str] = field(default_factory=lambda: ["mean"])
    pools_prompt: bool = True
    steps: list[dict[str, Any]] = field(default_factory=list)  # Each has a `kind`: "Dense" or "Normalize".
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt_name: str | None = None
    truncate_dim: int | None = None
    lowercase: bool = False
    similarity_fn_name: str | None = None  # It changes no vector, and is kept for sentence-transformers.


@dataclass
class CrossEncoder:
    """What sentence-transformers adds to a classifier."""

    activation: str | None = None  # What turns logits into scores, if the checkpoint says so.
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt_name: str | None = None

    @property
    def prompt(self) -> str:
        return self.prompts.get(self.default_prompt_name or "", "")


def _unsupported(what: str) -> ValueError:
    return ValueError(f"tensorpiece doesn't implement this sentence-transformers model's {what}.")


def read_recipe(checkpoint: Checkpoint) -> tuple[Recipe, int | None, list[str]]:
    """The recipe, the length limit, and the folder of each dense layer. A plain checkpoint has mean pooling."""
    modules = checkpoint.json("modules.json")
    if modules is None:
        return Recipe(), None, []
    kinds = [
        m["type"].rpartition(".")[2] if m["type"].startswith("sentence_transformers.") else m["type"] for m in modules
    ]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"} or modules[0]["path"]:
        raise _unsupported(f"modules {kinds} in the folders {[module['path'] for module in modules]}")

    def config_of(module: dict[str, Any]) -> dict[str, Any]:
        config = checkpoint.json(f"{module['path']}/config.json")
        if config is None:
            raise ValueError(f"{checkpoint.name} lacks {module['path']}/config.json, which modules.json names.")
        return config

    transformer = _transformer_settings(checkpoint)
    pooling = config_of(modules[1])
    _require_on_vector("Pooling", pooling, input_name="token_embeddings")
    for kind, module in zip(kinds, modules, strict=True):
        if kind == "Normalize":
            _require_on_vector(kind, checkpoint.settings(f"{module['path']}/config.json") or {})
    for name in transformer.keys() - {"max_seq_length", "do_lower_case", "unpad_inputs"}:
        if transformer[name] and transformer[name] != _PLAIN.get(name):
            raise _unsupported(f"{name}={transformer[name]!r}")
    modes = pooling.get("pooling_mode") or [
        mode for mode, flag in _FLAGS.items() if pooling.get(f"pooling_mode_{flag}")
    ]
    general = checkpoint.json(_GENERAL) or {}
    recipe = Recipe(
        pooling=[modes] if isinstance(modes, str) else modes or ["mean"],
        pools_prompt=pooling.get("include_prompt", True),
        steps=[
            _dense(config_of(m)) if kind == "Dense" else {"kind": kind}
            for kind, m in zip(kinds[2:], modules[2:], strict=True)
        ],
        prompts=_prompts(general),
        default_prompt_name=general.get("default_prompt_name"),
        truncate_dim=general.get("truncate_dim"),
        lowercase=bool(transformer.get("do_lower_case")),
        similarity_fn_name=general.get("similarity_fn_name"),
    )
    folders = [module["path"] for kind, module in zip(kinds, modules, strict=True) if kind == "Dense"]
    return recipe, transformer.get("max_seq_length"), folders


def _transformer_settings(checkpoint: Checkpoint) -> Json:
    """Early releases named this file after the network's family."""
    settings = checkpoint.json(SENTENCE_CONFIGS[0])
    for name in SENTENCE_CONFIGS[1:]:
        if settings is None:
            settings = checkpoint.settings(name)
    return settings or {}


def _prompts(general: Json) -> dict[str, str]:
    prompts = {name: prompt or "" for name, prompt in (general.get("prompts") or {}).items()}
    if general.get("default_prompt_name") not in (None, *prompts):
        raise ValueError(f"{_GENERAL} has default_prompt_name={general['default_prompt_name']!r}, but no such prompt.")
    return prompts


def _require_on_vector(kind: str, config: Json, input_name: str = _VECTOR) -> None:
    for name, usual in (("module_input_name", input_name), ("module_output_name", _VECTOR)):
        if (config.get(name) or usual) != usual:
            raise _unsupported(f"{kind} module with {name}={config[name]!r}")


def read_cross_encoder(checkpoint: Checkpoint, config: Json) -> CrossEncoder | None:
    """None if sentence-transformers has added nothing. Its releases have kept the activation in three places."""
    general = checkpoint.settings(_GENERAL) or {}
    if general.get("model_type") != "CrossEncoder":
        general = {}
    elif len(modules := checkpoint.json("modules.json") or []) > 1:
        raise _unsupported(f"modules {[module['type'] for module in modules]}")
    activation = (
        general.get("activation_fn")
        or (config.get("sentence_transformers") or {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    if activation is None and not general:
        return None
    known = _ACTIVATIONS | {f"torch.nn.{name.rpartition('.')[2]}": ours for name, ours in _ACTIVATIONS.items()}
    if activation is not None and activation not in known:
        raise _unsupported(f"activation_fn={activation!r}")
    return CrossEncoder(known.get(activation or ""), _prompts(general), general.get("default_prompt_name"))


def activation_class(activation: str) -> str:
    return next(name for name, ours in _ACTIVATIONS.items() if ours == activation)


def write_cross_encoder(folder: Path, settings: CrossEncoder) -> None:
    general = {
        "model_type": "CrossEncoder",
        "prompts": settings.prompts,
        "default_prompt_name": settings.default_prompt_name,
    }
    if settings.activation:
        general["activation_fn"] = activation_class(settings.activation)
    write_json(folder / _GENERAL, general)
    # sentence-transformers reads that file only beside these two.
    module = {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}
    write_json(folder / "modules.json", [module])
    scoring = {"text": {"method": "forward", "method_output_name": "logits"}}
    transformer = {
        "transformer_task": "sequence-classification",
        "modality_config": scoring,
        "module_output_name": "scores",
    }
    write_json(folder / SENTENCE_CONFIGS[0], transformer)


def _dense(config: dict[str, Any]) -> dict[str, Any]:
    activation = config.get("activation_function", "torch.nn.modules.activation.Tanh")
    _require_on_vector("Dense", config)
    if activation not in _ACTIVATIONS or config.get("use_residual"):
        raise _unsupported(f"Dense module {config}")
    return {
        "kind": "Dense",
        "width": config["out_features"],
        "bias": config.get("bias", True),
        "activation": _ACTIVATIONS[activation],
    }


def write_recipe(folder: Path, recipe: Recipe, width: int, max_length: int | None) -> list[Path]:
    """Returns the folder of each dense layer, for its weights."""
    kinds = ["Transformer", "Pooling", *(step["kind"] for step in recipe.steps)]
    paths = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds) if number)]
    modules = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for number, (kind, path) in enumerate(zip(kinds, paths, strict=True))
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": max_length, "do_lower_case": recipe.lowercase})
    names = ("prompts", "default_prompt_name", "truncate_dim", "similarity_fn_name")
    write_json(folder / _GENERAL, {name: getattr(recipe, name) for name in names})
    modes: dict[str, Any] = {f"pooling_mode_{flag}": mode in recipe.pooling for mode, flag in _FLAGS.items()}
    if recipe.pooling != [mode for mode in POOLINGS if mode in recipe.pooling]:  # Flags have no order.
        modes = {"pooling_mode": recipe.pooling}
    write_json(
        folder / paths[1] / "config.json",
        {"word_embedding_dimension": width, **modes, "include_prompt": recipe.pools_prompt},
    )

    for path, kind in zip(paths, kinds, strict=True):
        if kind == "Normalize":  # It replaces any older folder of that name, whose settings would be read.
            (folder / path).mkdir()

    width *= len(recipe.pooling)
    dense = [
        (folder / path, step) for path, step in zip(paths[2:], recipe.steps, strict=True) if step["kind"] == "Dense"
    ]
    for dense_folder, step in dense:
        sizes = {"in_features": width, "out_features": step["width"], "bias": step["bias"]}
        activation = {"activation_function": activation_class(step["activation"])}
        write_json(dense_folder / "config.json", sizes | activation)
        width = step["width"]
    return [path for path, _ in dense]
