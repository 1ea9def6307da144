"""Makes pickles name each class as `tensorpiece.X`, so that moving a class doesn't break them."""

import sys

import keras

# The modules that the pickles of formats 1 to 3 name. This list never changes.
_STORED_MODULES = (
    *("compat.bert_encoder", "compat.tf_bert_tokenizer", "layers.bert_encoder", "layers.tf_bert_tokenizer"),
    *("layers.collator", "layers.encoder", "layers.masker", "layers.seq2seq_collator", "layers.token_accuracy"),
    *("layers.tokenizer", "tasks.masked_lm", "tasks.question_answerer", "tasks.text_classifier"),
    *("tasks.text_embedder", "tasks.text_generator", "tasks.token_classifier", "tasks.zero_shot_classifier"),
    *("tasks.training.answer_scores", "tasks.training.class_scores", "tasks.training.metrics"),
    "tasks.training.optimizer",
)


def name_classes_after_the_package() -> None:
    """For every class that Keras can store. That includes the optimizer and the metrics that `compile` makes."""
    package = sys.modules["tensorpiece"]
    for name, kind in keras.saving.get_custom_objects().items():
        if name.startswith("tensorpiece>"):
            kind.__module__ = package.__name__
            setattr(package, kind.__name__, kind)
    for name in _STORED_MODULES:
        sys.modules.setdefault(f"tensorpiece.{name}", package)
