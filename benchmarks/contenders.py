"""Each way from strings to truncated, padded ids and masks."""

import functools
import json
import random
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_text as text
import transformers
from timing import Timer, timer

import tensorpiece as tp

OURS = "tensorpiece"
RECIPE = "TF Text"
KERAS_HUB = "keras-hub"
REFERENCE = "AutoTokenizer"
BATCHES = 7
# A batch is one list of texts, or two for pairs.
Batch = tuple[list[str], ...]


class Contender(NamedTuple):
    timer: Timer
    ids: list[Any] | None  # For each batch. None if it doesn't make model inputs.


def draw(texts: list[Any], size: int) -> list[Batch]:
    choose = random.Random(0)
    rows = [choose.choices(texts, k=size) if size > len(texts) else choose.sample(texts, size) for _ in range(BATCHES)]
    return [tuple(map(list, zip(*row, strict=True))) if isinstance(row[0], tuple) else (row,) for row in rows]


@functools.cache
def reference(name: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def in_graph(function: Callable[..., Any], batches: list[Batch], key: str | None = "input_ids") -> Contender:
    traced = tf.function(function, input_signature=[tf.TensorSpec([None], tf.string)] * len(batches[0]))
    tensors = [tuple(map(tf.constant, batch)) for batch in batches]
    return Contender(timer(traced, tensors), key and [traced(*batch)[key].numpy() for batch in tensors])


def ours(name: str, length: int, batches: list[Batch], **options: Any) -> Contender:
    options = {"max_length": length, "padding": "max_length", "pad_token": reference(name).pad_token} | options
    tokenizer = tp.Tokenizer.from_pretrained(name, **options)
    # As a model or a map calls it. `tf.function(tokenizer)` would spend time on each argument that is left out.
    return in_graph(lambda *texts: tokenizer(*texts), batches)


def auto_tokenizer(name: str, length: int, batches: list[Batch], **options: Any) -> Contender:
    settings = {"max_length": length, "truncation": True, "padding": "max_length", "return_tensors": "np"}
    encode = functools.partial(reference(name), **settings | options)
    return Contender(timer(encode, batches), [encode(*batch)["input_ids"] for batch in batches])


def _vocabulary(name: str) -> list[str]:
    return reference(name).convert_ids_to_tokens(range(len(reference(name))))


def recipe(name: str, length: int) -> Callable[..., Any]:
    tokenizer = text.FastBertTokenizer(_vocabulary(name), lower_case_nfd_strip_accents=reference(name).do_lower_case)
    trimmer = text.ShrinkLongestTrimmer(length - 3, axis=1)

    def encode(*texts: tf.Tensor) -> dict[str, tf.Tensor]:
        segments = [tokenizer.tokenize(batch) for batch in texts]
        segments = trimmer.trim(segments) if len(segments) == 2 else [segments[0][:, : length - 2]]
        ids, types = text.combine_segments(segments, reference(name).cls_token_id, reference(name).sep_token_id)
        ids, mask = text.pad_model_inputs(ids, length)
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": text.pad_model_inputs(types, length)[0]}

    return encode


def keras_hub_preprocessor(name: str, length: int, batches: list[Batch]) -> Contender:
    import keras_hub

    lowercase = reference(name).do_lower_case
    tokenizer = keras_hub.models.BertTokenizer(_vocabulary(name), lowercase=lowercase, strip_accents=lowercase)
    preprocessor = keras_hub.models.BertTextClassifierPreprocessor(tokenizer, sequence_length=length)
    # Through `x=`, since keras-hub would read a positional pair as (x, y).
    return in_graph(lambda *texts: preprocessor(x=texts if texts[1:] else texts[0]), batches, "token_ids")


def keras_hub_gpt2(name: str, length: int, batches: list[Batch]) -> Contender:
    import keras_hub

    model = json.loads(reference(name).backend_tokenizer.to_str())["model"]
    tokenizer = keras_hub.models.GPT2Tokenizer(model["vocab"], [" ".join(pair) for pair in model["merges"]])

    def encode(texts: tf.Tensor) -> dict[str, tf.Tensor]:
        ids, mask = text.pad_model_inputs(tokenizer(texts), length, reference(name).pad_token_id)
        return {"input_ids": ids, "attention_mask": mask}

    return in_graph(encode, batches)


def exported(model: Any, int8: bool = False, **settings: Any) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
    """A task model's export, loaded again."""
    if int8:
        model.quantize("int8")
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, **settings)
        loaded = tf.saved_model.load(folder)
    return lambda texts: loaded.serve(texts)


class OutsidePeer:
    """A peer in another process, which times its own calls."""

    def __init__(self, python: Path, peer: str, name: str) -> None:
        worker = Path(__file__).with_name("outside_graph.py")
        command = [python, worker, peer, name]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def contender(self, length: int, batches: list[Batch]) -> Contender:
        ids = self._ask(length=length, batches=[texts for (texts,) in batches])
        return Contender(lambda calls: self._ask(calls=calls), list(map(np.array, ids)))

    def close(self) -> None:
        self._process.communicate()

    def _ask(self, **request: Any) -> Any:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())
