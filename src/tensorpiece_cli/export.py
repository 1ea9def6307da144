"""`tensorpiece export`."""

import argparse
import warnings
from typing import Any

from tensorpiece_cli.arguments import (
    CHAT_OPTIONS,
    EXPORT_OPTIONS,
    GENERATION_SETTINGS,
    TASKS,
    given,
    hub_arguments,
    require_free_folder,
)

_FORMAT_OPTIONS = ("format", "portable", "warmup", "default_signature")


def run(arguments: argparse.Namespace) -> int:
    require_free_folder(arguments)
    folder = arguments.folder
    options = given(arguments, (*EXPORT_OPTIONS, "pad_token")) | hub_arguments(arguments)
    if not arguments.task and (odd := given(arguments, (*CHAT_OPTIONS, *GENERATION_SETTINGS, "jit_compile", "int8"))):
        raise ValueError(f"--{next(iter(odd)).replace('_', '-')} is for a whole model. Add --task.")
    (_model if arguments.task else _tokenizer)(arguments, options)
    print(f"Wrote {folder}")
    return 0


def _tokenizer(arguments: argparse.Namespace, options: dict[str, Any]) -> None:
    import tensorpiece as tp

    tokenizer = tp.Tokenizer.from_pretrained(arguments.model, **options)
    if tokenizer.pad_token_id is None:
        raise ValueError(f"{arguments.model} has no padding token, which batches need. Name one with --pad-token.")
    tokenizer.export(arguments.folder, pairs=bool(arguments.pairs), **given(arguments, _FORMAT_OPTIONS))


def _model(arguments: argparse.Namespace, options: dict[str, Any]) -> None:
    import tensorpiece as tp
    from tensorpiece.tasks.stored_heads import NewHeadWarning, NoLabelsError

    if odd := [name for name in options if name.startswith(("return_", "offset_", "stride", "is_split"))]:
        raise ValueError(f"--{odd[0].replace('_', '-')} is for a tokenizer alone, and doesn't go with --task.")
    kind = _named_by(arguments.model, options) if arguments.task == "auto" else TASKS[arguments.task]
    if arguments.pairs and kind != "TextClassifier":
        raise ValueError("--pairs goes only with --task text-classification, or with no --task.")
    if kind != "TextGenerator" and (for_generation := given(arguments, (*CHAT_OPTIONS, *GENERATION_SETTINGS))):
        raise ValueError(f"--{next(iter(for_generation)).replace('_', '-')} goes only with --task text-generation.")
    with warnings.catch_warnings():
        warnings.simplefilter("error", NewHeadWarning)
        try:
            model = getattr(tp, kind).from_pretrained(arguments.model, **options, **given(arguments, CHAT_OPTIONS))
        except (NewHeadWarning, NoLabelsError):
            raise ValueError(
                f"{arguments.model} has no trained head for this task. Fine-tune a {kind} first."
            ) from None
    if arguments.int8:
        model.quantize("int8")
    names = [*GENERATION_SETTINGS, "jit_compile"]
    if kind == "TextClassifier":
        names.append("pairs")
    settings = given(arguments, names)
    model.export(arguments.folder, **settings, **given(arguments, _FORMAT_OPTIONS))


def _named_by(name: str, options: dict[str, Any]) -> str:
    import tensorpiece as tp
    from tensorpiece.common.checkpoint import Checkpoint

    checkpoint = Checkpoint(name, options)
    architectures = checkpoint.config().get("architectures") or []
    kinds: list[Any] = [tp.TextClassifier, tp.TokenClassifier, tp.QuestionAnswerer, tp.MaskedLM]
    named = [kind.__name__ for kind in kinds if any(text.endswith(f"For{kind.task}") for text in architectures)]
    if any(text.endswith(("ForConditionalGeneration", "LMHeadModel", "ForCausalLM")) for text in architectures):
        named.append("TextGenerator")
    # Such a folder often keeps the architecture of the checkpoint that it was trained from.
    if any(module["type"].endswith("Pooling") for module in checkpoint.json("modules.json") or []):
        return "TextEmbedder"
    if len(named) != 1:
        raise ValueError(f"{name} doesn't name its task. Give --task one of: {', '.join(TASKS)}.")
    return named[0]
