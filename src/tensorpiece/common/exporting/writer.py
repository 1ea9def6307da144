"""Where an export goes and in which format, and the SavedModel itself."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tensorpiece.common import files
from tensorpiece.common.arguments import one_of, refuse_unknown
from tensorpiece.common.exporting.signatures import Signature, on_examples
from tensorpiece.common.exporting.warmup import write_warmup

OPTIONS = ("filepath", "format", "verbose")
SAVED_MODEL = "tf_saved_model"
_EXTRA_ASSETS = "assets.extra"


class Destination(NamedTuple):
    path: files.Location
    format: str
    verbose: bool


def destination(path: files.Location | None, options: Mapping[str, Any]) -> Destination:
    """From the arguments that every `export` takes. `filepath` is Keras's name for `path`."""
    refuse_unknown(options, OPTIONS)
    paths = [each for each in (path, options.get("filepath")) if each is not None]
    if len(paths) != 1:
        raise TypeError("`export` needs one place to write to, as its first argument or as `filepath`.")
    files.is_address(paths[0])
    return Destination(
        paths[0], one_of("format", options.get("format", SAVED_MODEL), (SAVED_MODEL,)), bool(options.get("verbose"))
    )


def write(
    where: Destination,
    default: Signature,
    others: Mapping[str, Signature] | None = None,
    metadata: Mapping[str, str] | None = None,
    resources: Iterable[Any] = (),
) -> None:
    """`metadata` has the contents of small files by name. `resources` are the lookup tables that the graphs use."""
    default = _traced(default)
    signatures = {"serving_default": default} | {name: _traced(each) for name, each in (others or {}).items()}
    if (examples := on_examples(default)) is not None:
        signatures["examples"] = _traced(examples)

    module = tf.Module()
    module.serve = tf.function(lambda *inputs: default.function(*inputs), default.specs, autograph=False)
    functions: dict[str, Any] = {name: signature.function for name, signature in signatures.items()}
    # Only the weights that are used. So no optimizer comes along, and no metric that would need other workers.
    module.weights = list({id(each): each for function in functions.values() for each in function.variables}.values())
    module.resources = list(resources)
    with files.staged(where.path, ["assets"]) as new:
        tf.saved_model.save(module, os.fspath(new), signatures=functions)
        extra = new / _EXTRA_ASSETS
        extra.mkdir()
        earlier = files.joined(where.path, _EXTRA_ASSETS)
        for name in tf.io.gfile.listdir(earlier) if tf.io.gfile.isdir(earlier) else ():
            if not name.startswith("tensorpiece_") and files.is_file(files.joined(earlier, name)):  # The user's own.
                tf.io.gfile.copy(files.joined(earlier, name), os.fspath(extra / name))
        write_warmup(extra, signatures)
        for name, content in (metadata or {}).items():
            (extra / name).write_text(content, encoding="utf-8")
    if where.verbose:
        print(f"Wrote {os.fspath(where.path)}, which takes {' and '.join(spec.name for spec in default.inputs)}.")


def _traced(signature: Signature) -> Signature:
    """`tf.saved_model.save` would trace a plain function anew, and once more for each signature that calls it."""
    function = tf.function(signature.function, autograph=False).get_concrete_function(*signature.specs)
    signature = signature._replace(function=function)
    if signature.tries_warmup:
        return signature._replace(warmup=list(filter(signature.answers, signature.warmup)))
    return signature
