"""Reads and writes the files in which sentence-transformers says how states become a vector."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorpiece.loading.checkpoint import Checkpoint
from tensorpiece.networks.pooling import POOLINGS
from tensorpiece.tasks.checkpoints import write_json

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

    transformer, pooling = checkpoint.json("sentence_bert_config.json") or {}, config_of(modules[1])
    for name in transformer.keys() - {"max_seq_length", "do_lower_case", "unpad_inputs"}:
        if transformer[name] and transformer[name] != _PLAIN.get(name):
            raise _unsupported(f"{name}={transformer[name]!r}")
    modes = pooling.get("pooling_mode") or [
        mode for mode, flag in _FLAGS.items() if pooling.get(f"pooling_mode_{flag}")
    ]
    general = checkpoint.json("config_sentence_transformers.json") or {}
    recipe = Recipe(
        pooling=[modes] if isinstance(modes, str) else modes or ["mean"],
        pools_prompt=pooling.get("include_prompt", True),
        steps=[
            _dense(config_of(m)) if kind == "Dense" else {"kind": kind}
            for kind, m in zip(kinds[2:], modules[2:], strict=True)
        ],
        prompts={name: prompt or "" for name, prompt in (general.get("prompts") or {}).items()},
        default_prompt_name=general.get("default_prompt_name"),
        truncate_dim=general.get("truncate_dim"),
        lowercase=bool(transformer.get("do_lower_case")),
    )
    folders = [module["path"] for kind, module in zip(kinds, modules, strict=True) if kind == "Dense"]
    return recipe, transformer.get("max_seq_length"), folders


def _dense(config: dict[str, Any]) -> dict[str, Any]:
    activation = config.get("activation_function", "torch.nn.modules.activation.Tanh")
    on_vector = {config.get(name) or _VECTOR for name in ("module_input_name", "module_output_name")} == {_VECTOR}
    if activation not in _ACTIVATIONS or config.get("use_residual") or not on_vector:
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
    general = {name: getattr(recipe, name) for name in ("prompts", "default_prompt_name", "truncate_dim")}
    write_json(folder / "config_sentence_transformers.json", general)
    modes: dict[str, Any] = {f"pooling_mode_{flag}": mode in recipe.pooling for mode, flag in _FLAGS.items()}
    if recipe.pooling != [mode for mode in POOLINGS if mode in recipe.pooling]:  # Flags have no order.
        modes = {"pooling_mode": recipe.pooling}
    write_json(
        folder / paths[1] / "config.json",
        {"word_embedding_dimension": width, **modes, "include_prompt": recipe.pools_prompt},
    )

    width, activations = width * len(recipe.pooling), {ours: name for name, ours in _ACTIVATIONS.items()}
    dense = [
        (folder / path, step) for path, step in zip(paths[2:], recipe.steps, strict=True) if step["kind"] == "Dense"
    ]
    for path, step in dense:
        sizes = {"in_features": width, "out_features": step["width"], "bias": step["bias"]}
        write_json(path / "config.json", sizes | {"activation_function": activations[step["activation"]]})
        width = step["width"]
    return [path for path, _ in dense]
