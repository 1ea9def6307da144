"""Lets pickles of earlier formats find their classes, which they name by modules that have since changed."""

import sys

import keras

# The modules that the pickles of formats 1 to 3 name. Those of format 4 name the package itself.
_STORED_MODULES = (
    *("layers.bert_encoder", "layers.tf_bert_tokenizer", "layers.collator", "layers.encoder", "layers.masker"),
    *("layers.seq2seq_collator", "layers.token_accuracy", "layers.tokenizer"),
    *("tasks.masked_lm", "tasks.question_answerer", "tasks.text_classifier", "tasks.text_embedder"),
    *("tasks.text_generator", "tasks.token_classifier", "tasks.zero_shot_classifier"),
    *("tasks.training.answer_scores", "tasks.training.class_scores", "tasks.training.metrics"),
    "tasks.training.optimizer",
)


def alias_stored_modules() -> None:
    for name in _STORED_MODULES:
        sys.modules.setdefault(f"tensorpiece.{name}", sys.modules["tensorpiece"])


def stored_class(name: str) -> type:
    """A class that isn't public, such as the optimizer or a metric that `compile` makes."""
    kind = keras.saving.get_custom_objects().get(f"tensorpiece>{name}")
    if kind is None:
        raise AttributeError(f"module 'tensorpiece' has no attribute {name!r}")
    return kind
