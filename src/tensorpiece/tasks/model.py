"""The base of the five task models: how they answer, export and are saved."""

import functools
import json
import os
from typing import Any, Self

import keras
import tensorflow as tf

from tensorpiece import storage
from tensorpiece.graph import checked
from tensorpiece.layers.encoder import Encoder
from tensorpiece.running.frozen import frozen_parts, restore_frozen
from tensorpiece.tasks import feeding
from tensorpiece.tasks.inference import run_by_length
from tensorpiece.tasks.training import TrainableModel

Outputs = dict[str, tf.Tensor]


class TaskModel(TrainableModel):
    """A subclass gives `_outputs` for ids, `_example_maker` for training and `_serve` for answers."""

    def __init__(self, encoder: Encoder, **kwargs: Any) -> None:
        super().__init__(encoder, **kwargs)
        self._serving = functools.cache(self._trace_serving)

    def _serve(self, *texts: tf.Tensor, **settings: Any) -> Outputs:
        """The answers for vectors of strings, in a graph."""
        raise NotImplementedError

    def _trace_serving(self, names: tuple[str, ...], **settings: Any) -> Any:
        def serve(*texts: tf.Tensor) -> Outputs:
            same = tf.reduce_all([tf.equal(tf.size(text), tf.size(texts[0])) for text in texts])
            first = checked(texts[0], same, f"{' and '.join(names)} must be equally many.") if texts[1:] else texts[0]
            return self._serve(first, *texts[1:], **settings)

        return tf.function(serve, [tf.TensorSpec([None], tf.string, name) for name in names], autograph=False)

    def _infer(self, inputs: dict[str, Any], batch_size: int, **settings: Any) -> dict[str, Any]:
        return run_by_length(self._serving(tuple(inputs), **settings), inputs, batch_size)

    def _export(
        self, path: str | os.PathLike[str], names: tuple[str, ...], verbose: bool | None, **settings: Any
    ) -> None:
        module = tf.Module()
        module.weights = [weight.value for weight in self.weights]
        module.serve = self._serving(names, **settings)
        tf.saved_model.save(module, os.fspath(path), signatures={"serving_default": module.serve})
        if verbose:
            print(f"Wrote {os.fspath(path)}, which takes {' and '.join(names)}.")

    def infer(self, text: Any, *, batch_size: int = feeding.BATCH_SIZE) -> dict[str, Any]:
        """The answers for one text or many, as NumPy arrays in the order of the texts."""
        return self._infer({"text": text}, batch_size)

    def export(self, path: str | os.PathLike[str], *, verbose: bool | None = None) -> None:
        """Writes a SavedModel whose `serving_default` takes vectors of strings, and gives what `infer` does."""
        self._export(path, self.input_names, verbose)

    def get_config(self) -> dict[str, Any]:
        common = {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
        }
        own = {"encoder": keras.saving.serialize_keras_object(self.encoder), "frozen": frozen_parts(self)}
        return common | {"format_version": storage.FORMAT_VERSION} | own | {"settings": json.dumps(self._settings())}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        settings = storage.migrated(config, cls.__name__)
        settings |= {
            name: keras.saving.deserialize_keras_object(settings.get(name), custom_objects)
            for name in ("encoder", "dtype")
        }
        with storage.reading(cls.__name__):
            frozen, own = settings.pop("frozen"), json.loads(settings.pop("settings"))
            model = cls(**settings, **own)
            if own.keys() != model._settings().keys():
                raise ValueError(f"it has the settings {list(own)}")
            restore_frozen(model, frozen)
        return model

    def _settings(self) -> dict[str, Any]:
        """The constructor's own arguments."""
        return {}
