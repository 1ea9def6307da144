"""The base of the task models whose head comes from transformers."""

import os
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

from tensorpiece.layers.base import pop_arguments
from tensorpiece.layers.encoder import Encoder, insides, load_encoder
from tensorpiece.loading.checkpoint import Checkpoint
from tensorpiece.loading.weights import StoredWeights
from tensorpiece.networks.families import ANSWER, MASKED, SEQUENCE, TOKEN, Config, settings_of
from tensorpiece.networks.heads import Head
from tensorpiece.networks.source import Source
from tensorpiece.tasks.checkpoints import write_checkpoint
from tensorpiece.tasks.labels import label_names
from tensorpiece.tasks.model import TaskModel


class NewHeadWarning(UserWarning):
    """Some of a model's weights are not the checkpoint's."""


class NoLabelsError(ValueError):
    """Neither the checkpoint nor the user has named the labels."""


class HeadedModel(TaskModel):
    task: ClassVar[str]

    def __init__(self, encoder: Encoder, outputs: int | None, source: Source | None = None, **kwargs: Any) -> None:
        super().__init__(encoder, **kwargs)
        network = insides(encoder)[0]
        settings, vocabulary = network.settings, network.embeddings.words.table.shape[0]
        self._head = Head(
            source or Source(),
            settings,
            settings.heads[self.task],
            outputs,
            vocabulary,
            name="head",
            dtype=self.dtype_policy,
        )
        self._head.trainable = self.trainable

    @classmethod
    def from_pretrained(cls, name_or_folder: str | os.PathLike[str], **options: Any) -> Self:
        """Loads a checkpoint with its head. `options` are those of `Encoder.from_pretrained`."""
        return cls._load(name_or_folder, options, lambda config, has_head: ({}, False))

    @classmethod
    def _load(
        cls,
        name_or_folder: str | os.PathLike[str],
        options: dict[str, Any],
        choose: Callable[[Config, bool], tuple[dict[str, Any], bool]],
    ) -> Self:
        """`choose` gives the constructor's own arguments, and whether they need another output layer."""
        checkpoint = Checkpoint(name_or_folder, options)
        config = checkpoint.config()
        settings = settings_of(config)
        head, stored = settings.heads[cls.task], StoredWeights(checkpoint, settings.prefix)
        # Several tasks call their layer "classifier", so the name alone doesn't show that it is this task's.
        others = tuple(f"For{task}" for task in (SEQUENCE, TOKEN, ANSWER, "MultipleChoice") if task != cls.task)
        architectures = config.get("architectures") or []
        is_of_another = cls.task != MASKED and any(name.endswith(others) for name in architectures)
        has_head = not is_of_another and any(name.startswith(f"{head.output}.") for name in stored)
        own, is_replaced = choose(config, has_head)
        parts = [f"{name}." for name in (head.dense, head.norm, head.output, "pooler") if name]
        # A head that is there must be whole.
        source = Source(stored, () if has_head else parts, [f"{head.output}."] * (is_replaced or is_of_another))
        own |= pop_arguments(options, ("name",)) | {name: options[name] for name in options.keys() & {"dtype"}}
        model = cls(load_encoder(Encoder, checkpoint, source, head.pooling == "pooler", options), source=source, **own)
        source.check(checkpoint.name, settings.names.layer)
        if source.new:
            reason = "has a head for other labels" if is_replaced and has_head else f"has no head for a {cls.__name__}"
            new = ", ".join(dict.fromkeys(name.rpartition(".")[0] for name in source.new))
            message = (
                f"{checkpoint.name} {reason}, so this model's head is new ({new}). Train it before you use its answers."
            )
            warnings.warn(message, NewHeadWarning, stacklevel=3)
        return model

    def _states(self, tokens: dict[str, Any], training: bool | None) -> dict[str, Any]:
        return self.encoder(tokens, training=training, output_hidden_states=False)

    def _outputs(self, tokens: dict[str, Any], training: bool | None = None) -> Any:
        return self._head.apply(self._states(tokens, training)["last_hidden_state"], training)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Writes a Hugging Face checkpoint, which `from_pretrained` and transformers on PyTorch both load."""
        write_checkpoint(folder, self.encoder, self.task, self._head.stored(), self._config_settings())

    def _config_settings(self) -> Config:
        return {}


def chosen_labels(given: Any, config: Config, has_head: bool) -> tuple[list[str], bool]:
    """The labels, and whether they differ from those of the checkpoint's head."""
    stored = None
    if has_head:
        by_id = {int(number): name for number, name in (config.get("id2label") or {}).items()}
        if sorted(by_id) != list(range(len(by_id))):
            raise ValueError(f"The checkpoint's id2label doesn't count from 0 without a gap: {sorted(by_id)!r:.200}")
        stored = [str(by_id[number]) for number in sorted(by_id)] or label_names(config.get("num_labels", 2))
    if given is None and stored is None:
        raise NoLabelsError(
            'This checkpoint has no head for the task, and so no labels. Name yours: `labels=["bad", "good"]`.'
        )
    is_its_count = stored is not None and isinstance(given, int) and given == len(stored)
    labels = stored if stored and (given is None or is_its_count) else label_names(given)
    return labels, labels != stored


def label_settings(labels: list[str]) -> Config:
    return {"id2label": dict(enumerate(labels)), "label2id": {name: number for number, name in enumerate(labels)}}
