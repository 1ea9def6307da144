"""The command line."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

_NUMBER: dict[str, Any] = {"type": int, "metavar": "N"}
_SWITCH: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
_SIDE: dict[str, Any] = {"choices": ["right", "left"]}
_TRUNCATIONS = ["longest_first", "only_first", "only_second", "do_not_truncate"]
# Each task by the names that the Hub has for it -> its class.
TASKS = {
    "text-classification": "TextClassifier",
    "token-classification": "TokenClassifier",
    "question-answering": "QuestionAnswerer",
    "fill-mask": "MaskedLM",
    **dict.fromkeys(("text-generation", "text2text-generation", "summarization", "translation"), "TextGenerator"),
    **dict.fromkeys(("embedding", "feature-extraction", "sentence-similarity"), "TextEmbedder"),
}
EXPORT_OPTIONS: dict[str, dict[str, Any]] = {
    "max_length": _NUMBER | {"help": "the most tokens in a row (default: the checkpoint's limit)"},
    "padding": {"choices": ["longest", "max_length"], "help": "the width of a batch (default: longest)"},
    "pad_to_multiple_of": _NUMBER | {"help": "round the width up"},
    "padding_side": _SIDE,
    "truncation": {"choices": _TRUNCATIONS, "help": "which text of a pair is cut (default: longest_first)"},
    "truncation_side": _SIDE,
    "add_special_tokens": _SWITCH,
    "split_special_tokens": _SWITCH | {"help": "tokenize typed special tokens as plain text"},
    "is_split_into_words": _SWITCH | {"help": "take [batch, words], padded with empty strings"},
    "return_token_type_ids": _SWITCH,
    "return_attention_mask": _SWITCH,
    "return_special_tokens_mask": _SWITCH,
    "return_word_ids": _SWITCH,
    "return_sequence_ids": _SWITCH,
    "return_offsets_mapping": _SWITCH,
    "offset_unit": {"choices": ["character", "byte"]},
    "return_overflowing_tokens": _SWITCH | {"help": "return every window of a long text"},
    "stride": _NUMBER | {"help": "the overlap of windows"},
    "max_text_bytes": _NUMBER | {"help": "refuse a longer text"},
    "max_batch_bytes": _NUMBER | {"help": "refuse a larger batch"},
    "max_word_bytes": _NUMBER | {"help": "refuse a longer unbroken run, with Unigram and BPE"},
}
_FRACTION: dict[str, Any] = {"type": float, "metavar": "X"}
_STOPPINGS = {"true": True, "false": False, "never": "never"}
CHAT_OPTIONS: dict[str, dict[str, Any]] = {
    "chat": {"action": "store_true", "default": None, "help": "make each text a user turn of the chat template"},
    "system": {"metavar": "TEXT", "help": "the system message before that turn"},
}
GENERATION_SETTINGS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(
        ("max_new_tokens", "min_new_tokens", "num_beams", "no_repeat_ngram_size", "top_k", "seed"), _NUMBER
    ),
    **dict.fromkeys(("length_penalty", "repetition_penalty", "temperature", "top_p"), _FRACTION),
    "do_sample": _SWITCH,
    "stop_strings": {"action": "append", "metavar": "TEXT", "help": "end a text at this string; may be repeated"},
    "early_stopping": {
        "type": lambda word: _STOPPINGS.get(word.lower(), word),
        "nargs": "?",
        "const": True,
        "metavar": "true|false|never",
    },
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tensorpiece: error: {message} (see `{self.prog} --help`)\n")


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="tensorpiece", description="Run, export, convert and verify tokenizers and models.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.add_argument(
            "model", metavar="MODEL", help="a checkpoint's name on the Hub, its folder, or a tokenizer.json"
        )
        subparser.add_argument("--revision", help="a branch, tag or commit on the Hub")
        return subparser

    def add_options(subparser: argparse.ArgumentParser, title: str, table: dict[str, dict[str, Any]]) -> Any:
        group = subparser.add_argument_group(title)
        for name, settings in table.items():
            group.add_argument("--" + name.replace("_", "-"), **settings)
        return group

    encode = command("encode", "show the tokens and ids of texts")
    encode.add_argument("texts", metavar="TEXT", nargs="*", default=[], help="default: the lines of standard input")
    encode.add_argument("--json", action="store_true", help="print one JSON object for each text")

    export = command("export", "write the tokenizer, or with --task the whole model, as a SavedModel or one file")
    export.add_argument("folder", metavar="PATH", help="a folder, or with --format a file; also gs://...")
    export.add_argument("--format", choices=["tf_saved_model", "onnx", "litert"], help="default: tf_saved_model")
    export.add_argument("--no-warmup", dest="warmup", action="store_false", default=None, help="write no warm-up")
    export.add_argument("--default-signature", choices=["examples"], help="serving_default takes tf.Examples")
    export.add_argument("--portable", action="store_true", default=None, help="a SavedModel that needs no TF Text")
    about_task = "write the whole model. With no value, the task is the one that the checkpoint names"
    export.add_argument("--task", nargs="?", const="auto", choices=["auto", *TASKS], help=about_task)
    export.add_argument("--pairs", **_SWITCH, help="take `text` and `text_pair`")
    export.add_argument("--overwrite", "--force", action="store_true", help="replace an export at PATH")
    export.add_argument("--jit-compile", action="store_true", default=None, help="compile the network with XLA")
    export.add_argument("--int8", action="store_true", default=None, help="quantize the network, and compile it")
    about_generation = "generation (the defaults are the checkpoint's)"
    add_options(export, about_generation, CHAT_OPTIONS | GENERATION_SETTINGS)
    options = add_options(export, "tokenizer options", EXPORT_OPTIONS)
    options.add_argument("--pad-token", metavar="TOKEN", help="pad with this token, where the checkpoint has none")
    options.add_argument("--no-truncation", dest="truncation", action="store_const", const="do_not_truncate")

    generate = command("generate", "generate text")
    generate.add_argument("texts", metavar="TEXT", nargs="*", default=[], help="default: the lines of standard input")
    generate.add_argument("--json", action="store_true", help="print one JSON object for each text")
    add_options(generate, about_generation, CHAT_OPTIONS | GENERATION_SETTINGS)

    convert = command("convert", "rewrite a TensorFlow checkpoint of transformers 4 for transformers 5 on PyTorch")
    convert.add_argument("folder", metavar="DIR")
    convert.add_argument("--overwrite", "--force", action="store_true", help="replace a checkpoint in DIR")

    verify = command("verify", "compare the in-graph ids with those of transformers; exit with 1 if any differ")
    verify.add_argument("file", metavar="FILE", type=Path, help="UTF-8, one text a line")
    about_export = "check this export: a SavedModel, or an ONNX or LiteRT file"
    verify.add_argument("--export", metavar="PATH", help=about_export)

    # argparse leaves over the texts that follow a flag, as in `encode MODEL --json TEXT`.
    arguments, rest = parser.parse_known_args(argv)
    if rest and (arguments.command not in ("encode", "generate") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.texts = [*arguments.texts, *rest]
    return arguments


def hub_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    return {} if arguments.revision is None else {"revision": arguments.revision}


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The options among these that the user has set."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def require_free_folder(arguments: argparse.Namespace) -> None:
    folder = os.path.expanduser(arguments.folder)
    files: Any = os.path
    entries_of: Any = os.listdir
    if "://" in folder:
        import tensorflow as tf  # It takes seconds, which a mistake in a local path needn't wait for.

        files = tf.io.gfile
        entries_of = files.listdir
    if not files.exists(folder):
        return
    wants_file = getattr(arguments, "format", None) in ("onnx", "litert")
    if files.isdir(folder) == wants_file:
        raise ValueError(f"{folder} is a folder. Name a file." if wants_file else f"{folder} is a file. Name a folder.")
    if (wants_file or entries_of(folder)) and not arguments.overwrite:
        raise ValueError(f"{folder} already exists and is not empty. Pass --overwrite, or name another place.")
