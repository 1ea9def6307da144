"""`tensorpiece verify`."""

import argparse
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tensorpiece_cli.arguments import hub_arguments
from tensorpiece_cli.lines import read_lines

# A batch of texts -> the ids of each.
Encode = Callable[[list[str]], list[list[int]]]

_BATCH_LINES = 512
_BATCH_CHARACTERS = 200_000
_TEXTS_SHOWN = 5
_TOKENS_SHOWN = 8
_OPTIONS_THAT_CHANGE_IDS = (
    *("padding", "truncation", "max_length", "pad_to_multiple_of", "padding_side", "add_special_tokens"),
    *("split_special_tokens", "is_split_into_words", "return_overflowing_tokens", "stride"),
)


def run(arguments: argparse.Namespace) -> int:
    if arguments.saved_model and not (arguments.saved_model / "saved_model.pb").is_file():
        raise ValueError(f"{arguments.saved_model} is not a SavedModel. Write one with `tensorpiece export`.")
    with arguments.file.open("rb") as file:
        batches = _batches(read_lines(file, arguments.file))
        size, first_batch = os.fstat(file.fileno()).st_size, next(batches, None)
        if first_batch is None:
            raise ValueError(f"{arguments.file} has no text to compare.")

        reference = _reference(arguments)
        ours, theirs = (_exported if arguments.saved_model else _live)(arguments, reference)
        checked = different = 0
        with tqdm(total=size or None, unit="B", unit_scale=True, leave=False, desc="Comparing") as progress:
            for batch in itertools.chain([first_batch], batches):
                texts = [text for _, text in batch]
                for (number, text), got, wanted in zip(batch, ours(texts), theirs(texts), strict=True):
                    different += got != wanted
                    if got != wanted and different <= _TEXTS_SHOWN:
                        progress.write(_describe(number, text, got, wanted, reference))
                checked += len(batch)
                progress.update(sum(len(text.encode()) + 1 for text in texts))
    print(f"{different:,} of {checked:,} texts differ." if different else f"All {checked:,} texts have the same ids.")
    return 1 if different else 0


def _reference(arguments: argparse.Namespace) -> Any:
    import transformers

    from tensorpiece.common.checkpoint import Checkpoint
    from tensorpiece.tokenizer.loading.sources import load_reference, read_backend

    if os.path.isfile(arguments.model):
        return transformers.TokenizersBackend(tokenizer_object=read_backend(Path(arguments.model)))
    return load_reference(Checkpoint(arguments.model, hub_arguments(arguments)), {})


def _batches(lines: Iterable[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    batch: list[tuple[int, str]] = []
    characters = 0
    for line in lines:
        batch.append(line)
        characters += len(line[1])
        if len(batch) == _BATCH_LINES or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _live(arguments: argparse.Namespace, reference: Any) -> tuple[Encode, Encode]:
    """Both tokenizers on whole texts."""
    import tensorpiece as tp

    ours = tp.Tokenizer.from_pretrained(arguments.model, padding=False, truncation=False, **hub_arguments(arguments))
    return (lambda texts: ours(texts)["input_ids"].to_list()), (lambda texts: reference(texts)["input_ids"])


def _exported(arguments: argparse.Namespace, reference: Any) -> tuple[Encode, Encode]:
    """The export, and the reference under the export's options. For pairs, each line is paired with itself."""
    import tensorflow as tf

    from tensorpiece.tokenizer.layer import EXPORTED_OPTIONS

    loaded = tf.saved_model.load(arguments.saved_model)
    signature = loaded.signatures.get("serving_default")
    if signature is None or "input_ids" not in signature.structured_outputs:
        raise ValueError(f"{arguments.saved_model} returns no input_ids. Export the tokenizer alone.")
    names = sorted(signature.structured_input_signature[1])
    options: dict[str, Any] = {"padding": True, "truncation": True}
    if (arguments.saved_model / EXPORTED_OPTIONS).is_file():
        recorded = json.loads((arguments.saved_model / EXPORTED_OPTIONS).read_text())
        options = {name: recorded[name] for name in _OPTIONS_THAT_CHANGE_IDS}
        reference.truncation_side = recorded["truncation_side"]
        if reference.pad_token is None and "pad_token_id" in recorded:
            reference.pad_token = reference.convert_ids_to_tokens(recorded["pad_token_id"])

    def prepared(texts: list[str]) -> Any:
        return [text.split() for text in texts] if options.get("is_split_into_words") else texts

    def ours(texts: list[str]) -> list[list[int]]:
        strings = tf.ragged.constant(prepared(texts))
        strings = strings.to_tensor() if isinstance(strings, tf.RaggedTensor) else strings
        outputs = loaded.signatures["serving_default"](**dict.fromkeys(names, strings))
        return _by_text({name: values.numpy().tolist() for name, values in outputs.items()}, len(texts))

    return ours, lambda texts: _by_text(reference(*[prepared(texts)] * len(names), **options), len(texts))


def _by_text(outputs: Any, count: int) -> list[list[int]]:
    """Each text's ids, with its windows end to end."""
    ids: list[list[int]] = [[] for _ in range(count)]
    for sample, row in zip(outputs.get("overflow_to_sample_mapping", range(count)), outputs["input_ids"], strict=True):
        ids[sample] += row
    return ids


def _describe(number: int, text: str, got: list[int], wanted: list[int], reference: Any) -> str:
    def cell(token_id: int | None) -> str:
        return "-" if token_id is None else f"{token_id} {reference.convert_ids_to_tokens(token_id)}"

    rows = list(itertools.zip_longest(wanted, got))
    start = max(next(index for index, (left, right) in enumerate(rows) if left != right) - 2, 0)
    lines = [f"Line {number}: {text[:200]!r}", f"  position  {'transformers':<28}in the graph"]
    for index, (left, right) in enumerate(rows[start : start + _TOKENS_SHOWN], start):
        lines.append(f"{' ' if left == right else '!'} {index:>8}  {cell(left):<27} {cell(right)}")
    return "\n".join(lines)
