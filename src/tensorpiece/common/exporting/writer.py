"""Where an export goes and in which format, and the writing of it."""

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from tensorpiece.common import files
from tensorpiece.common.arguments import one_of
from tensorpiece.common.exporting import conversion
from tensorpiece.common.exporting.onnx import require_onnx_extra
from tensorpiece.common.exporting.signatures import Signature, on_examples
from tensorpiece.common.exporting.warmup import FILE_NAME, has_our_warmup, write_warmup
from tensorpiece.common.staging import staged, staged_file

SAVED_MODEL = "tf_saved_model"
_EXTRA_ASSETS = "assets.extra"
_STALE_FILES = ("variables/variables.data-?????-of-?????", f"{_EXTRA_ASSETS}/tensorpiece_options.json")


class Destination(NamedTuple):
    path: str
    format: str
    is_portable: bool  # It may have no op of TF Text.
    verbose: bool
    warmup: bool
    takes_examples: bool  # Whether `serving_default` is the signature on `tf.Example`s.

    @property
    def is_converted(self) -> bool:
        """Whether it is for a runtime that has no strings."""
        return self.format != SAVED_MODEL

    def text_spec(self, name: str, shape: Sequence[int | None] = (None,)) -> tf.TensorSpec:
        return (
            tf.TensorSpec([None, None], tf.uint8, name) if self.is_converted else tf.TensorSpec(shape, tf.string, name)
        )

    def compiles(self, jit_compile: bool | None) -> bool | None:
        """What `jit_compile` means here. ONNX and LiteRT have no XLA, so for them None is False."""
        if not self.is_converted:
            return jit_compile
        if jit_compile is not None and one_of("jit_compile", jit_compile, (True, False)):
            self.require_default("`jit_compile=True`")
        return False

    def require_default(self, what: str) -> None:
        if self.is_portable:
            asked = f'`format="{self.format}"`' if self.is_converted else "`portable=True`"
            raise ValueError(f"{asked} isn't implemented for {what}. Use the default export.")


def destination(
    path: files.Location | None,
    filepath: files.Location | None,
    format: str | None,
    portable: bool | None,
    warmup: bool,
    default_signature: str | None,
    verbose: bool | None,
) -> Destination:
    """From the arguments that every `export` takes. `filepath` is Keras's name for `path`."""
    paths = [files.resolved(each) for each in (path, filepath) if each is not None]
    if len(paths) != 1:
        raise TypeError("`export` needs one place to write to, as its first argument or as `filepath`.")
    for ending, meant in ((".onnx", "onnx"), (".tflite", "litert")):
        if format is None and paths[0].endswith(ending):
            raise ValueError(
                f'For a {ending} file pass `format="{meant}"`. For a folder, say `format="{SAVED_MODEL}"`.'
            )
    format = SAVED_MODEL if format is None else format
    formats = [SAVED_MODEL, *conversion.CONVERTERS]
    if format not in formats:
        raise ValueError(f"Unrecognized format={format!r}. `format` must be one of {formats}.")
    is_portable = one_of("portable", format != SAVED_MODEL if portable is None else portable, (True, False))
    if format != SAVED_MODEL and not is_portable:
        raise ValueError(f'`format="{format}"` is always portable. Drop `portable=False`.')
    if default_signature is not None:
        one_of("default_signature", default_signature, ("examples",))
        if format != SAVED_MODEL:
            raise ValueError(f'`format="{format}"` has no signature on `tf.Example`s. Drop `default_signature`.')
    if format == "onnx":
        require_onnx_extra()
    one_of("warmup", warmup, (True, False))
    return Destination(paths[0], format, is_portable, bool(verbose), warmup, default_signature is not None)


def write(
    where: Destination,
    default: Signature,
    others: Mapping[str, Signature] | None = None,
    metadata: Mapping[str, str] | None = None,
    resources: Iterable[tf.saved_model.experimental.TrackableResource] = (),
) -> None:
    """`metadata` has small texts by name. `resources` are the lookup tables that the graphs use."""
    if where.is_converted:
        converted = conversion.converted(where.format, default, metadata or {})
        with staged_file(where.path) as new:
            new.write_bytes(converted)
    else:
        if not where.warmup:
            default = default._replace(warmup=[])
        _write_saved_model(where, _traced(default), others, metadata, resources)
    if where.verbose:
        print(f"Wrote {os.fspath(where.path)}, which takes {' and '.join(spec.name for spec in default.inputs)}.")


def _write_saved_model(
    where: Destination,
    default: Signature,
    others: Mapping[str, Signature] | None,
    metadata: Mapping[str, str] | None,
    resources: Iterable[tf.saved_model.experimental.TrackableResource],
) -> None:
    signatures = {"serving_default": default} | {name: _traced(each) for name, each in (others or {}).items()}
    if (examples := on_examples(default)) is not None:
        signatures["examples"] = _traced(examples)
    if where.takes_examples:
        if examples is None:
            raise ValueError("A `tf.Example` can't hold this model's inputs. Drop `default_signature`.")
        signatures |= {"serving_default": signatures["examples"], "tensors": default}

    module = tf.Module()
    module.serve = tf.function(lambda *inputs: default.function(*inputs), default.specs, autograph=False)
    functions: dict[str, Any] = {name: signature.function for name, signature in signatures.items()}
    # Only the weights that are used. So no optimizer comes along, and no metric that would need other workers.
    module.weights = list({id(each): each for function in functions.values() for each in function.variables}.values())
    module.resources = list(resources)
    stale = list(_STALE_FILES)
    if has_our_warmup(files.joined(files.resolved(where.path), _EXTRA_ASSETS)):
        stale.append(f"{_EXTRA_ASSETS}/{FILE_NAME}")
    with staged(where.path, "saved_model.pb", stale) as new:
        _save(module, new, functions)
        extra = new / _EXTRA_ASSETS
        extra.mkdir()
        if where.warmup:
            write_warmup(extra, signatures)
        for name, content in (metadata or {}).items():
            (extra / f"{name}.json").write_text(content, encoding="utf-8")


def _save(module: tf.Module, folder: Path, signatures: Mapping[str, Any]) -> None:
    if os.name != "nt" or str(folder).isascii():
        tf.saved_model.save(module, os.fspath(folder), signatures=signatures)
        return
    # On Windows, TensorFlow can't make a folder inside one such as `Zoë`. A user's temporary folder may be there too.
    in_memory = f"ram://{uuid.uuid4().hex}"
    try:
        tf.saved_model.save(module, in_memory, signatures=signatures)
        for parent, _, names in tf.io.gfile.walk(in_memory):
            inner = folder / parent.removeprefix(in_memory).lstrip("/")
            inner.mkdir(exist_ok=True)
            for name in names:
                (inner / name).write_bytes(files.read_bytes(files.joined(parent, name)))
    finally:
        files.remove(in_memory)


def _traced(signature: Signature) -> Signature:
    """`tf.saved_model.save` would trace a plain function anew, and once more for each signature that calls it."""
    serve = signature.function
    function = tf.function(lambda *inputs: serve(*tf.nest.map_structure(_as_batch, inputs)), autograph=False)
    signature = signature._replace(function=function.get_concrete_function(*signature.specs))
    if signature.tries_warmup:
        return signature._replace(warmup=list(filter(signature.answers, signature.warmup)))
    return signature


def _as_batch(values: tf.Tensor) -> tf.Tensor:
    """A server doesn't check a request's rank against the signature. A single text becomes a batch of one."""
    if values.dtype != tf.string or values.shape != [None]:
        return values
    # The shapes `[]`, `[3]` and `[3, 1]` give `[1]`, `[3]` and `[3]`. With `[3, 2]` the reshaping fails.
    shape = tf.concat([tf.shape(values), [1]], 0)[:1]
    # TensorFlow's optimizer trusts the signature, and would drop a reshape from one vector to another.
    return tf.reshape(tf.expand_dims(values, 0), shape)
