"""`tensorpiece verify`."""

import argparse
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tqdm import tqdm

from tensorpiece_cli.arguments import hub_arguments
from tensorpiece_cli.lines import read_lines

if TYPE_CHECKING:  # They take seconds to import, which a mistake in the arguments needn't wait for.
    import numpy as np

    from tensorpiece.tokenizer.loading.transformers_library import Reference
    from tensorpiece_cli.runtimes import Runtime

# Each text with its number in the file.
Lines = list[tuple[int, str]]

_BATCH_LINES = 512
_BATCH_CHARACTERS = 200_000
_LARGE_BYTES = 400_000
_MOST_LINES = 8192
_MODEL_LINES = 32
_TOLERANCE = 1e-4
_INT8_TOLERANCE = 0.2  # Between unit vectors, that is a cosine of 0.98.
# By the output that tells a model: its class, and the outputs to compare.
_MODELS = {
    "embedding": ("TextEmbedder", ("embedding",)),
    "logits": ("TextClassifier", ("logits",)),
    "count": ("TokenClassifier", ("count", "label", "start", "end", "score")),
    "start": ("QuestionAnswerer", ("start", "end", "score")),
}
_TEXTS_SHOWN = 5
_TOKENS_SHOWN = 8
_OPTIONS_THAT_CHANGE_IDS = (
    *("padding", "truncation", "max_length", "pad_to_multiple_of", "padding_side", "add_special_tokens"),
    *("split_special_tokens", "is_split_into_words", "return_overflowing_tokens", "stride"),
)


class Check(NamedTuple):
    differences: Callable[[list[str]], list[str]]  # For each text of a batch, how it differs, or "".
    compared: str = "ids"
    large_bytes: int = 0


def run(arguments: argparse.Namespace) -> int:
    with arguments.file.open("rb") as file:
        batches = _batches(read_lines(file, arguments.file))
        size = os.fstat(file.fileno()).st_size
        first_batch = next(batches, None)
        if first_batch is None:
            raise ValueError(f"{arguments.file} has no text to compare.")
        check = _exported(arguments) if arguments.export else _live(arguments)
        checked = 0
        different: set[int] = set()
        with tqdm(total=size or None, unit="B", unit_scale=True, leave=False, desc="Comparing") as progress:

            def compare(batch: Lines) -> None:
                for (number, text), difference in zip(
                    batch, check.differences([text for _, text in batch]), strict=True
                ):
                    if difference and number not in different:
                        different.add(number)
                        if len(different) <= _TEXTS_SHOWN:
                            progress.write(f"Line {number}: {text[:200]!r}\n{difference}")

            for batch in itertools.chain([first_batch], batches):
                compare(batch)
                checked += len(batch)
                progress.update(_size(batch))
            # A request takes another route through an export if it is very small or very large.
            if arguments.export:
                compare(first_batch[:1])
                if copies := min(check.large_bytes // _size(first_batch), _MOST_LINES // len(first_batch)):
                    compare(first_batch * copies)
    if different:
        print(f"{len(different):,} of {checked:,} texts differ.")
        return 1
    print(f"All {checked:,} texts have the same {check.compared}.")
    return 0


def _size(batch: Lines) -> int:
    return sum(len(text.encode()) + 1 for _, text in batch)


def _reference(arguments: argparse.Namespace) -> "Reference":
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
            batch = []
            characters = 0
    if batch:
        yield batch


def _live(arguments: argparse.Namespace) -> Check:
    """Both tokenizers on whole texts."""
    import tensorpiece as tp

    reference = _reference(arguments)
    ours = tp.Tokenizer.from_pretrained(arguments.model, padding=False, truncation=False, **hub_arguments(arguments))

    def differences(texts: list[str]) -> list[str]:
        return _describe_all(ours(texts)["input_ids"].to_list(), reference(texts)["input_ids"], reference)

    return Check(differences)


def _exported(arguments: argparse.Namespace) -> Check:
    """The export against the reference, under the export's options. For pairs, each line is paired with itself."""
    import numpy as np

    from tensorpiece_cli.runtimes import open_export

    runtime = open_export(arguments.export)
    recorded = runtime.options

    def prepared(texts: list[str]) -> list[str] | list[list[str]]:
        return [text.split() for text in texts] if recorded.get("is_split_into_words") else texts

    def outputs_of(texts: list[str]) -> dict[str, Any]:
        rows = prepared(texts)
        if recorded.get("is_split_into_words"):
            width = max(map(len, rows))
            rows = [[*words, *[""] * (width - len(words))] for words in rows]
        strings = np.asarray(np.frompyfunc(str.encode, 1, 1)(np.array(rows, object)))
        return runtime.run(dict.fromkeys(runtime.input_names, strings))

    if "input_ids" not in runtime.output_names:
        return _of_model(arguments, runtime, outputs_of)
    reference = _reference(arguments)
    options: dict[str, Any] = {"padding": True, "truncation": True}
    if recorded:
        options = {name: recorded[name] for name in _OPTIONS_THAT_CHANGE_IDS}
        reference.truncation_side = recorded["truncation_side"]
        if reference.pad_token is None and "pad_token_id" in recorded:
            reference.pad_token = reference.convert_ids_to_tokens(recorded["pad_token_id"])

    def differences(texts: list[str]) -> list[str]:
        got = _by_text({name: values.tolist() for name, values in outputs_of(texts).items()}, len(texts))
        distinct = list(dict.fromkeys(texts))  # The large batch repeats a few texts, and the reference is slow.
        encodings = reference(*[prepared(distinct)] * len(runtime.input_names), **options)
        wanted = dict(zip(distinct, _by_text(encodings, len(distinct)), strict=True))
        return _describe_all(got, [wanted[text] for text in texts], reference)

    return Check(differences, large_bytes=min(_LARGE_BYTES, recorded.get("max_batch_bytes", 2**30) // 2))


def _of_model(
    arguments: argparse.Namespace, runtime: "Runtime", outputs_of: Callable[[list[str]], dict[str, Any]]
) -> Check:
    """A task model's export, against `infer` of the checkpoint. For answers, each line is its own question."""
    import numpy as np

    import tensorpiece as tp

    recorded = runtime.options
    telling = next((name for name in _MODELS if name in runtime.output_names), None)
    if telling is None or not recorded or recorded["is_split_into_words"]:
        raise ValueError(
            f"{arguments.export} returns no input_ids, embedding or logits, and no entities or answers of whole "
            "texts. Export the tokenizer alone."
        )
    kind, names = _MODELS[telling]
    if recorded.get("int8") and len(names) > 1:
        raise ValueError(f"In int8, a {kind} may rightly pick other spans. Check an export of it in float32.")
    options = {each: recorded[each] for each in ("truncation_side", *_OPTIONS_THAT_CHANGE_IDS)}
    model = getattr(tp, kind).from_pretrained(arguments.model, **options, **hub_arguments(arguments))
    settings = {name: recorded[name] for name in ("prompt", "handle_impossible_answer") if name in recorded}

    def difference(name: str, got: "np.ndarray", wanted: "np.ndarray") -> str:
        if recorded.get("int8"):
            return _int8_difference(name, got, wanted)
        if np.asarray(wanted).dtype.kind != "f":
            got, wanted = np.asarray(got).tolist(), np.asarray(wanted).tolist()
            return "" if got == wanted else f"  The export's `{name}` is {got}, and not {wanted}."
        gap = abs(got - wanted).max(initial=0)
        return "" if gap <= _TOLERANCE else f"  The export's `{name}` differs by up to {gap:.2g}."

    def row_of(outputs: dict[str, Any], row: int) -> dict[str, Any]:
        values = {name: each[row] for name, each in outputs.items()}
        if "count" not in values:
            return values
        values = {name: each if name == "count" else each[: values["count"]] for name, each in values.items()}
        labels = values["label"] if "label" in values else [runtime.labels[each] for each in values["label_id"]]
        return values | {"label": [each.decode() if isinstance(each, bytes) else each for each in labels]}

    def differences(texts: list[str]) -> list[str]:
        found = []
        for start in range(0, len(texts), _MODEL_LINES):
            some = texts[start : start + _MODEL_LINES]
            outputs = outputs_of(some), model.infer(**dict.fromkeys(runtime.input_names, some), **settings)
            for row in range(len(some)):
                got, wanted = (row_of(each, row) for each in outputs)
                found.append(next(filter(None, (difference(name, got[name], wanted[name]) for name in names)), ""))
        return found

    compared = ", ".join(f"`{name}`" for name in names)
    return Check(
        differences,
        f"{compared}, " + ("as nearly as int8 gives it" if recorded.get("int8") else f"within {_TOLERANCE:g}"),
    )


def _int8_difference(name: str, got: "np.ndarray", wanted: "np.ndarray") -> str:
    """Its distance from float32's, over the length of that. Logits near zero count as if that were 1."""
    import numpy as np

    gap = np.linalg.norm(got - wanted) / max(float(np.linalg.norm(wanted)), 1)
    return "" if gap <= _INT8_TOLERANCE else f"  The export's `{name}` is {gap:.0%} away from that of float32."


def _by_text(outputs: Mapping[str, list[Any]], count: int) -> list[list[int]]:
    """Each text's ids, with its windows end to end."""
    ids: list[list[int]] = [[] for _ in range(count)]
    for sample, row in zip(outputs.get("overflow_to_sample_mapping", range(count)), outputs["input_ids"], strict=True):
        ids[sample] += row
    return ids


def _describe_all(got: list[list[int]], wanted: list[list[int]], reference: "Reference") -> list[str]:
    return [
        "" if ours == theirs else _describe(ours, theirs, reference) for ours, theirs in zip(got, wanted, strict=True)
    ]


def _describe(got: list[int], wanted: list[int], reference: "Reference") -> str:
    def cell(token_id: int | None) -> str:
        return "-" if token_id is None else f"{token_id} {reference.convert_ids_to_tokens(token_id)}"

    rows = list(itertools.zip_longest(wanted, got))
    start = max(next(index for index, (left, right) in enumerate(rows) if left != right) - 2, 0)
    lines = [f"  position  {'transformers':<28}in the graph"]
    for index, (left, right) in enumerate(rows[start : start + _TOKENS_SHOWN], start):
        lines.append(f"{' ' if left == right else '!'} {index:>8}  {cell(left):<27} {cell(right)}")
    return "\n".join(lines)
