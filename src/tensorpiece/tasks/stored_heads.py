"""Loads a task model with its head, and decides which labels it has."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.checkpoints.reader import reader_for
from tensorpiece.common.types import Json
from tensorpiece.encoder.layer import Encoder, load_encoder
from tensorpiece.networks.heads import ANSWER, GENERATION, MASKED, SEQUENCE, TOKEN, HeadSettings
from tensorpiece.tasks.base import TaskModel
from tensorpiece.tasks.classes import LabelNames, default_names, label_names
from tensorpiece.tasks.options import refuse_unfollowed
from tensorpiece.tokenizer.loading.reference import OUR_SETTINGS

Task = TypeVar("Task", bound=TaskModel)
# Several tasks call their layer "classifier", so its name alone doesn't show whose it is.
_TASKS_WITH_LABELS = (SEQUENCE, TOKEN, ANSWER, "MultipleChoice")
_HEAD_BLOCKS = ("pooler", "head.dense", "head.norm", "head.output", "head.output_bias")


class NewHeadWarning(UserWarning):
    """Some of a model's weights are not the checkpoint's."""


class NoLabelsError(ValueError):
    """Neither the checkpoint nor the user has named the labels."""


class Labels(NamedTuple):
    names: list[str]
    are_integers: bool
    need_new_layer: bool


def head_of(pretrained: Pretrained, kind: type[TaskModel]) -> HeadSettings:
    if kind.task not in pretrained.network.heads:
        raise ValueError(
            f"tensorpiece has no {kind.__name__} for model_type={pretrained.config['model_type']!r}. "
            "The README's table says which checkpoints load for which task."
        )
    return pretrained.network.heads[kind.task]


def has_head(pretrained: Pretrained, kind: type[TaskModel]) -> bool:
    head = head_of(pretrained, kind)
    if kind.task == GENERATION:
        return True  # It is the embedding, or it must be there.
    prefixes = tuple(f"{name}." for name in (head.output, head.output_bias) if name)
    return not _is_for_another_task(pretrained, kind) and any(name.startswith(prefixes) for name in pretrained.stored)


def _is_for_another_task(pretrained: Pretrained, kind: type[TaskModel]) -> bool:
    others = tuple(f"For{task}" for task in _TASKS_WITH_LABELS if task != kind.task)
    return kind.task in _TASKS_WITH_LABELS and any(
        name.endswith(others) for name in pretrained.config.get("architectures") or []
    )


def load_model(
    kind: type[Task],
    pretrained: Pretrained,
    options: dict[str, Any],
    own_arguments: Mapping[str, Any],
    needs_new_layer: bool = False,
) -> Task:
    """`options` are the encoder's, and `own_arguments` the model's."""
    head = head_of(pretrained, kind)
    scores_vocabulary = kind.task in (MASKED, GENERATION)
    is_stored = has_head(pretrained, kind)
    read = reader_for(
        pretrained,
        head.weight_map(scores_vocabulary),
        may_be_new=() if is_stored else _HEAD_BLOCKS,  # A head that is there must be whole.
        replaced=["head.output"] if needs_new_layer or _is_for_another_task(pretrained, kind) else [],
        scores_vocabulary=scores_vocabulary,
    )
    arguments = model_arguments(kind, options) | dict(own_arguments)
    if scores_vocabulary:
        arguments["tied"] = pretrained.is_tied(head)
    encoder = load_encoder(Encoder, pretrained, read, options, head.pooling == "pooler", kind.task == GENERATION)
    model = kind(encoder, read=read, **arguments)
    read.check(pretrained.name)
    if read.new and pretrained.loads_weights:
        reason = "has a head for other labels" if is_stored else f"has no head for a {kind.__name__}"
        new = ", ".join(dict.fromkeys(read.new.values()))
        message = (
            f"{pretrained.name} {reason}, so this model's head is new ({new}). Train it before you use its answers."
        )
        warnings.warn(message, NewHeadWarning, stacklevel=3)
    return model


def model_arguments(kind: type[TaskModel], options: dict[str, Any]) -> dict[str, Any]:
    """Keras's arguments for the model itself. The encoder has the same `dtype`."""
    refuse_unfollowed(kind.__name__, options, kind._followed_options)
    arguments: dict[str, Any] = {name: options[name] for name in ("name", "dtype") if name in options}
    if arguments.get("name"):
        options["name"] = f"{arguments['name']}_encoder"
    return arguments


def stored_settings(pretrained: Pretrained, kind: type[TaskModel]) -> Json:
    """What `save_pretrained` or `save_adapter` wrote of a model of this task, for which transformers has no words."""
    return dict((pretrained.config.get(OUR_SETTINGS) or {}).get(kind.task) or {})


def settings_config(kind: type[TaskModel], settings: Json) -> Json:
    return {OUR_SETTINGS: {kind.task: settings}}


def chosen_labels(
    pretrained: Pretrained, kind: type[TaskModel], labels: LabelNames | None, options: dict[str, Any]
) -> Labels:
    """From `labels`, or from transformers' `num_labels`, `id2label` and `label2id`, which it pops from `options`."""
    count, named = _requested_labels(labels, options)
    stored = _stored_labels(pretrained.config) if has_head(pretrained, kind) else None
    if named is None:
        if stored is not None and count in (None, len(stored)):
            return Labels(stored, bool(pretrained.config.get("integer_labels")), False)
        if count is None:
            raise NoLabelsError(
                'This checkpoint has no head for the task, and so no labels. Name yours: `labels=["bad", "good"]`.'
            )
        return Labels(default_names(count), False, True)
    names, are_integers = named
    if stored is None or len(names) != len(stored):
        return Labels(names, are_integers, True)
    # As in transformers, `id2label` renames a head's labels. So does `labels` for an adapter, which stores no names.
    renames = labels is None or (pretrained.adapter is not None and stored == default_names(len(stored)))
    moves_a_name = any(name in stored and name != old for name, old in zip(names, stored, strict=True))
    return Labels(names, are_integers, names != stored and (not renames or moves_a_name))


def _requested_labels(
    labels: LabelNames | None, options: dict[str, Any]
) -> tuple[int | None, tuple[list[str], bool] | None]:
    """The number of labels that the user asks for, and their names with whether those were integers."""
    counts = [options.pop("num_labels", None)]
    lists = []
    if hasattr(labels, "__iter__"):
        lists.append(labels)
    else:
        counts.append(labels)
    if (id2label := options.pop("id2label", None)) is not None:
        lists.append(_in_order(id2label, "id2label"))
    if (label2id := options.pop("label2id", None)) is not None:
        lists.append(_in_order({number: name for name, number in dict(label2id).items()}, "label2id"))
    named = [label_names(each) for each in lists]
    sizes = {len(label_names(count)[0]) for count in counts if count is not None} | {len(names) for names, _ in named}
    if len(sizes) > 1 or any(names != named[0][0] for names, _ in named):
        raise ValueError("`labels`, `num_labels`, `id2label` and `label2id` disagree. Give just one of them.")
    return next(iter(sizes), None), next(iter(named), None)


def _stored_labels(config: Json) -> list[str]:
    if config.get("id2label"):
        return [str(name) for name in _in_order(config["id2label"], "The checkpoint's id2label")]
    return label_names(config.get("num_labels", 3 if config["model_type"] == "bart" else 2))[0]


def _in_order(id2label: Any, what: str) -> list[Any]:
    if not isinstance(id2label, Mapping):
        raise TypeError(f"{what} must be a dict. Received: {id2label!r:.80}")
    by_id = {str(number): name for number, name in id2label.items()}
    if by_id.keys() != set(map(str, range(len(by_id)))):
        raise ValueError(f"{what} doesn't count from 0 without a gap: {list(by_id)!r:.200}")
    return [by_id[str(number)] for number in range(len(by_id))]


def label_config(names: list[str], are_integers: bool) -> Json:
    """What config.json says of the labels."""
    config: Json = {"id2label": dict(enumerate(names)), "label2id": {name: number for number, name in enumerate(names)}}
    return config | ({"integer_labels": True} if are_integers else {})
