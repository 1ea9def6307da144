"""Joins tokenized examples into blocks of one length."""

from collections.abc import Iterable, Mapping

import tensorflow as tf

from tensorpiece.batching.elements import map_elements, require_dataset, with_known_ranks
from tensorpiece.common.arguments import integer
from tensorpiece.common.columns import Column
from tensorpiece.common.conversion import widened
from tensorpiece.common.graph import checked, no_autograph
from tensorpiece.tokenizer.outputs import TOKEN_OUTPUTS

Features = dict[str, tf.Tensor]
_EXAMPLES_AT_ONCE = 256
_DOCUMENT_IDS = "document_ids"


@no_autograph
def pack(
    dataset: tf.data.Dataset,
    length: int,
    separator: int | Iterable[int] | None = None,
    drop_remainder: bool = False,
    return_document_ids: bool = False,
) -> tf.data.Dataset:
    """Joins examples end to end, and cuts the stream into blocks for training a language model.

    Args:
        dataset: Sequences of ids, or dicts with `input_ids` whose features all have an entry for each token. They may
            be batched. Padding that `attention_mask` shows is left out. Tokenize with `truncation=False`.
        length: The tokens in a block. The last block may have fewer.
        separator: An id, or several, to put after each example. `labels` get it too.
        drop_remainder: Drops the last block if it is short.
        return_document_ids: Adds `document_ids`, which numbers each position's example from 0.

    Returns:
        A dataset of `[length]` blocks in the form of the examples. With `document_ids` they are dicts.

    Examples:
        >>> rows = tf.data.Dataset.from_tensor_slices(tf.ragged.constant([[1, 2], [3, 4, 5]]))
        >>> [block.numpy().tolist() for block in tp.pack(rows, 4, separator=0)]
        [[1, 2, 0, 3], [4, 5, 0]]
    """
    require_dataset(dataset)
    length = integer("length", length)
    is_bare = not isinstance(dataset.element_spec, Mapping)
    if separator is None:
        separator = ()
    given = separator if isinstance(separator, Iterable) else [separator]
    separators = [integer("separator", token_id, least=0) for token_id in given]
    examples = _examples(
        dataset.map(lambda *ids: {"input_ids": ids[0] if len(ids) == 1 else ids}) if is_bare else dataset
    )

    def tokens_of(numbered: tuple[tf.Tensor, Features]) -> Features:
        tokens = _followed_by(_unpadded(numbered[1]), separators)
        numbers = tf.fill(tf.shape(tokens["input_ids"]), tf.cast(numbered[0], tf.int32))
        return tokens | ({_DOCUMENT_IDS: numbers} if return_document_ids else {})

    runs = map_elements(examples.enumerate(), tokens_of).ragged_batch(_EXAMPLES_AT_ONCE)
    runs = map_elements(runs, lambda batch: {name: _joined(rows) for name, rows in batch.items()})
    blocks = runs.rebatch(length, drop_remainder)
    return map_elements(blocks, lambda block: block["input_ids"]) if is_bare and not return_document_ids else blocks


def _examples(dataset: tf.data.Dataset) -> tf.data.Dataset:
    ids = dataset.element_spec.get("input_ids")
    if not getattr(ids, "dtype", tf.string).is_integer or ids.shape.rank not in (None, 1, 2):
        raise ValueError(
            "`pack` takes sequences of ids, or dicts with `input_ids`. Map the tokenizer over the dataset first. "
            f"Received: {dataset.element_spec}"
        )
    examples = map_elements(dataset.unbatch() if ids.shape.rank == 2 else dataset, with_known_ranks)
    for name, spec in examples.element_spec.items():
        if not isinstance(spec, tf.TensorSpec) or not spec.shape.rank:
            raise ValueError(f"`{name}` has no entry for each token, so a block can't keep it. Remove it first.")
    return examples


def _unpadded(example: Features) -> Features:
    ids = example["input_ids"]
    is_real = tf.cast(example.get("attention_mask", tf.ones_like(ids)), tf.bool)
    kept = {}
    for name, values in example.items():
        problem = f"`{name}` has no entry for each token, so a block can't keep it. Remove it first."
        kept[name] = tf.boolean_mask(checked(values, tf.equal(tf.shape(values)[0], tf.size(ids)), problem), is_real)
    return kept


def _followed_by(example: Features, separators: list[int]) -> Features:
    def extended(name: str, values: tf.Tensor) -> tf.Tensor:
        fill = 0
        if name == "attention_mask":
            fill = 1
        elif name in TOKEN_OUTPUTS:
            fill = TOKEN_OUTPUTS[name].fill or 0
        added = separators if name in ("input_ids", "labels") else [fill] * len(separators)
        values = widened(values, max(added, key=abs))
        ending = tf.zeros(tf.concat([[len(added)], tf.shape(values)[1:]], 0), values.dtype)
        return tf.concat([values, tf.constant(added, values.dtype) if any(added) else ending], 0)

    return {name: extended(name, values) for name, values in example.items()} if separators else example


def _joined(rows: Column) -> tf.Tensor:
    return rows.values.to_tensor() if isinstance(rows.values, tf.RaggedTensor) else rows.values
