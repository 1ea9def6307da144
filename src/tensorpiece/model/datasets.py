"""Reads what `fit`, `evaluate`, `predict` and `infer` are given, and makes batches of it for Keras."""

import itertools
import math
import types
from collections.abc import Iterator, Mapping

import keras
import tensorflow as tf

from tensorpiece.batching.elements import map_elements
from tensorpiece.common import internals
from tensorpiece.common.arguments import optional_integer
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.types import Data, Nest, Tensors
from tensorpiece.model.gradients import has_several_workers
from tensorpiece.model.preprocessor import (
    WEIGHT_KEY,
    Batches,
    Examples,
    Preprocessor,
    ReadOptions,
    row_count,
    row_picker,
    tensors_in,
)
from tensorpiece.model.reading import RULE, has_ragged_tensors, read_columns

BATCH_SIZE = 32
# The padding check reads so many, since the first may all be as wide by chance.
_FIRST_BATCHES = 8
ONE_PASS = (
    "A generator gives its batches only once, so later epochs would have none. Use a `keras.utils.PyDataset` or "
    "`tf.data.Dataset.from_generator`. For a generator that never ends, pass `steps_per_epoch` or `validation_steps`."
)
# Libraries whose loaders Keras takes batches from.
_LOADER_PACKAGES = ("torch.utils.data", "grain")


def is_in_memory(x: Data) -> bool:
    if isinstance(x, tf.data.Dataset | keras.utils.PyDataset | types.GeneratorType | internals.DataAdapter):
        return False
    return not any(kind.__module__.startswith(_LOADER_PACKAGES) for kind in type(x).__mro__)


def read(
    preprocessor: Preprocessor, x: Data, y: Data = None, weights: Data = None, with_labels: bool = True
) -> Examples:
    """Data in memory, as one validated batch."""
    x, y, weights = preprocessor.as_columns(x, y, weights)
    if x is None:
        raise ValueError(f"A {preprocessor.model_name} needs examples: its input is not optional. Received None.")
    options = ReadOptions(with_labels, in_memory=True, is_ragged=has_ragged_tensors(x))
    element = read_columns("x", x, preprocessor.convert)
    if y is not None:
        element = (element, read_columns("y", y, preprocessor.convert))
    examples = preprocessor.name_columns(element, options)
    if weights is not None:
        given = read_columns(WEIGHT_KEY, weights, preprocessor.convert)
        given = dict(given) if isinstance(given, Mapping) else given
        examples = examples._replace(weights={WEIGHT_KEY: given}, repeated=examples.repeated | examples.weights)
    shapes = [column.shape for column in tensors_in(examples)]
    if not all(shape.rank for shape in shapes):
        raise ValueError("Expected a list of examples, and received a single value. For one text, pass `[text]`.")
    counts = sorted({shape[0] for shape in shapes})
    if len(counts) > 1:
        raise ValueError(f"Inputs and labels must have the same number of examples. Received: {counts}. {RULE}")
    if with_labels and counts == [0]:
        raise ValueError("There are no examples.")
    return preprocessor.validate(examples._replace(rows=tf.range(counts[0])), options)


def held_out(examples: Examples, share: float) -> tuple[Examples, Examples]:
    """The examples to train on, and the share at their end."""
    count = len(examples.rows)
    kept = int(count * (1 - share))
    if not 0 < kept < count:
        raise ValueError(f"`validation_split` leaves none of the {count} examples on one side. Change it.")
    pick = row_picker(examples)
    return pick(tf.range(kept)), pick(tf.range(kept, count))


def read_batches(
    preprocessor: Preprocessor,
    data: tuple[Data, Data, Data] | Examples,
    batch_size: int | None,
    steps: int | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    with_labels: bool = True,
    needs_size: bool = False,
) -> Batches:
    """From `(x, y, sample_weight)`. `needs_size` refuses a `batch_size` for data that comes in batches."""
    size = optional_integer("batch_size", batch_size)
    if not isinstance(data, Examples) and is_in_memory(data[0]):
        data = read(preprocessor, *data, with_labels)
    if isinstance(data, Examples):
        size = size or (math.ceil(len(data.rows) / steps) if steps else BATCH_SIZE)
        return _from_memory(data, size, shuffle, seed)
    x, y, weights = data
    if y is not None or weights is not None:
        raise ValueError(f"A {type(x).__name__} holds its own labels and weights. Pass no `y` and no `sample_weight`.")
    if isinstance(x, tf.data.Dataset):
        return _from_dataset(preprocessor, x, with_labels, size if needs_size else None, size or BATCH_SIZE)
    _refuse_batch_size(size if needs_size else None)
    return _from_keras_source(preprocessor, x, shuffle, with_labels)


def _from_memory(examples: Examples, size: int, shuffle: bool, seed: int | None) -> Batches:
    count = len(examples.rows)
    numbers = tf.data.Dataset.range(count)
    if shuffle:
        numbers = numbers.shuffle(count, seed)
    # No examples still make a batch, which shows the shapes of the outputs.
    numbers = numbers.batch(size) if count else numbers.from_tensors(examples.rows)
    return Batches(map_elements(numbers, row_picker(examples)), examples, size)


def _from_dataset(
    preprocessor: Preprocessor, x: tf.data.Dataset, with_labels: bool, asked_size: int | None, size: int
) -> Batches:
    options = ReadOptions(with_labels, in_memory=False)

    def named(element: Tensors) -> Examples:
        element = tf.nest.map_structure(
            lambda each: None if isinstance(each, tf.experimental.Optional) else each, element
        )
        return preprocessor.name_columns(element, options._replace(is_ragged=has_ragged_tensors(element)))

    def numbered(count: tf.Tensor, batch: Examples) -> tuple[tf.Tensor, Examples]:
        size = tf.cast(row_count(batch.inputs), tf.int64)
        return count + size, batch._replace(rows=tf.range(count, count + size))

    # `text_dataset_from_directory` has them, and a dataset that is made from it doesn't.
    named_dataset = next((each for each in (x, *internals.sources_of(x)) if hasattr(each, "class_names")), None)

    def validated(batch: Examples) -> Examples:
        if named_dataset is not None and "label" in batch.labels and batch.labels["label"].dtype != tf.string:
            if named_dataset is x:
                batch.labels["label"] = preprocessor.convert("class_names", batch.labels["label"], x.class_names)
            else:
                _require_same_order(preprocessor, named_dataset.class_names)
        return preprocessor.validate(batch, options)

    # The first map makes plain tensors of the rows of a ragged tensor.
    examples = map_elements(_with_ranks(map_elements(x, lambda element: element)), named)
    if preprocessor.is_batch(examples.element_spec):
        _refuse_batch_size(asked_size)
    else:
        examples = examples.ragged_batch(size)
    return Batches(map_elements(examples.scan(tf.constant(0, tf.int64), no_autograph(numbered)), validated))


def _require_same_order(preprocessor: Preprocessor, class_names: list[str]) -> None:
    """A `map` may have changed the numbers. They are safe only if they mean the same with the names and without."""
    own = getattr(preprocessor, "classes", None)
    if own is not None and not own.has_order_of(class_names):
        raise ValueError(
            f"This dataset was made from one with the classes {class_names!r:.300}, and this model has "
            f"{own.names!r:.300}, so its integer labels could mean either. Say which: set `dataset.class_names` on the "
            "dataset that you pass. Or load the model with `labels=` set to the data's classes."
        )


def _refuse_batch_size(batch_size: int | None) -> None:
    if batch_size is not None:
        raise ValueError(f"This data comes in batches, so `batch_size={batch_size}` can't apply. Drop it.")


def _from_keras_source(preprocessor: Preprocessor, x: Data, shuffle: bool, with_labels: bool) -> Batches:
    """Keras's adapter gives the batches, with its workers and its shuffling. Each is read as data in memory is."""
    is_indexed = isinstance(x, keras.utils.PyDataset)
    if isinstance(x, types.GeneratorType):
        source = _Generator(x)
    else:
        source = internals.get_data_adapter(x, shuffle=shuffle and is_indexed and x.num_batches is not None)

    def examples_of(batches: Iterator[Tensors]) -> Iterator[Examples]:
        count = 0
        for batch in batches:
            parts = _parts_of(batch)
            examples = read(preprocessor, *parts) if with_labels else read(preprocessor, parts[0], with_labels=False)
            yield examples._replace(rows=examples.rows + count)
            count += len(examples.rows)

    # As in Keras, the first two batches show which lengths vary.
    if isinstance(source, _Generator):
        first_two = list(examples_of(iter(source.first_batches)))
    else:
        first_two = list(examples_of(itertools.islice(x if is_indexed else internals.batches_of(source), 2)))
    if not first_two:
        raise ValueError(f"The {type(x).__name__} has no batches.")
    signature = tf.nest.map_structure(_common_spec, *first_two)
    if any(spec.dtype == tf.string for spec in tensors_in(signature.inputs)):
        labels, weights = tf.nest.map_structure(_ragged_if_open, (signature.labels, signature.weights))
        signature = signature._replace(labels=labels, weights=weights)

    def as_declared(spec: tf.TypeSpec, column: tf.Tensor) -> tf.Tensor:
        if isinstance(spec, tf.TensorSpec) and not spec.is_compatible_with(tf.type_spec_from_value(column)):
            raise ValueError(
                f"The first two batches have a column of {spec}, and a later one has {column.shape} of "
                f"{column.dtype.name}. If a length varies, let it differ in the first two batches."
            )
        needs_rows = isinstance(spec, tf.RaggedTensorSpec) and isinstance(column, tf.Tensor)
        return tf.RaggedTensor.from_tensor(column, ragged_rank=spec.ragged_rank) if needs_rows else column

    def one_pass() -> Iterator[Examples]:
        for examples in examples_of(internals.batches_of(source)):
            yield tf.nest.map_structure(as_declared, signature, examples)

    options = tf.data.Options()
    if is_indexed and (x.workers > 1 or x.use_multiprocessing):
        options.autotune.enabled = False  # The workers fetch ahead, and must not be asked between two epochs.
    dataset = tf.data.Dataset.from_generator(one_pass, output_signature=signature)
    return Batches(dataset.with_options(options), source=source, first=tuple(first_two))


class _Generator(internals.DataAdapter):
    """Keras's adapter would start each epoch with the generator's first two batches, also after its last."""

    num_batches = None

    def __init__(self, generator: Iterator[Data]) -> None:
        self.first_batches = list(itertools.islice(generator, 2))
        self._remaining = itertools.chain(self.first_batches, generator)

    def get_numpy_iterator(self) -> Iterator[Data]:
        first = next(self._remaining, None)
        if first is None:
            raise ValueError(ONE_PASS)
        return itertools.chain([first], self._remaining)


def _parts_of(batch: Data) -> tuple[Data, Data, Data]:
    """A batch of a generator, a `PyDataset` or a loader."""
    if _is_list_of_parts(batch):
        batch = tuple(batch)
    return keras.utils.unpack_x_y_sample_weight(batch if isinstance(batch, tuple) else (batch,))


def _is_list_of_parts(data: Data) -> bool:
    """As in Keras, a list may hold `x`, `y` and the weights. Texts, tuples and dicts in it are examples."""
    return isinstance(data, list) and 0 < len(data) <= 3 and not isinstance(data[0], str | bytes | tuple | Mapping)


def _ragged_if_open(spec: tf.TypeSpec) -> tf.TypeSpec:
    """Labels for each token are dense in a batch whose rows are equally long by chance."""
    if isinstance(spec, tf.TensorSpec) and spec.shape[1:2].as_list() == [None]:
        return tf.RaggedTensorSpec(spec.shape, spec.dtype, ragged_rank=1)
    return spec


def _common_spec(*columns: tf.Tensor) -> tf.TypeSpec:
    first = columns[0]
    if first is None:
        return tf.type_spec_from_value(None)
    shape = [None, *first.shape.most_specific_compatible_shape(columns[-1].shape)[1:]]
    if isinstance(first, tf.SparseTensor):
        return tf.SparseTensorSpec(shape, first.dtype)
    ragged_rank = max(getattr(column, "ragged_rank", 0) for column in columns)
    if len(shape) == 2 and first.dtype == tf.string and shape[1] != 1:  # Two batches of words may be as wide by chance.
        return tf.RaggedTensorSpec([None, None], tf.string)
    return tf.RaggedTensorSpec(shape, first.dtype, ragged_rank) if ragged_rank else tf.TensorSpec(shape, first.dtype)


def _with_ranks(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """After `from_generator` or `py_function` a tensor may have no shape. The first element then shows its rank."""

    def lacks_rank(spec: tf.TypeSpec) -> bool:
        return isinstance(spec, tf.TensorSpec) and spec.shape.rank is None

    if not any(map(lacks_rank, tf.nest.flatten(dataset.element_spec))):
        return dataset
    elements = iter(dataset)
    first = next(elements, None)
    if first is None:
        raise ValueError("The dataset is empty.")

    def with_rank(spec: tf.TypeSpec, value: tf.Tensor) -> tf.TypeSpec:
        if not lacks_rank(spec):
            return spec
        shape = [None] * value.shape.rank
        if value.dtype.is_floating and value.shape.rank > 1:
            shape[-1] = value.shape[-1]  # A sequence of vectors. Layers need to know their width.
        return tf.TensorSpec(shape, value.dtype)

    return _going_on(
        dataset, itertools.chain([first], elements), tf.nest.map_structure(with_rank, dataset.element_spec, first)
    )


def _going_on(dataset: tf.data.Dataset, first_pass: Iterator[Tensors], signature: Nest) -> tf.data.Dataset:
    """`dataset` after some of it has been read. It may be unable to start again, and a new start would reshuffle."""
    unfinished = [first_pass]

    def one_pass() -> Iterator[Tensors]:
        try:
            yield from unfinished.pop() if unfinished else dataset
        except tf.errors.InvalidArgumentError as error:  # tf.data turns only a `ValueError` back into this kind.
            raise ValueError(error.message) from None

    again = tf.data.Dataset.from_generator(one_pass, output_signature=signature).with_options(dataset.options())
    return _as_long_as(dataset, again)


def may_be_padded(batches: Batches) -> bool:
    """False for a dataset of numbers with static shapes."""
    specs = tensors_in(batches.dataset.element_spec.inputs)
    return batches.examples is not None or any(
        each.dtype == tf.string or None in each.shape[1:].as_list() for each in specs
    )


def first_inputs(batches: Batches, steps: int | None = None) -> tuple[list[Tensors], Batches]:
    """The inputs of the first few batches, and `batches` with nothing lost. Examples in memory count as one batch."""
    if batches.examples is not None:
        return [batches.examples.inputs] if len(batches.examples.rows) else [], batches
    if batches.first:
        return [batch.inputs for batch in batches.first], batches
    elements = iter(batches.dataset)
    first = list(itertools.islice(elements, min(steps or _FIRST_BATCHES, _FIRST_BATCHES)))
    dataset = _going_on(batches.dataset, itertools.chain(first, elements), batches.dataset.element_spec)
    return [batch.inputs for batch in first], batches._replace(dataset=dataset)


def _as_long_as(original: tf.data.Dataset, dataset: tf.data.Dataset) -> tf.data.Dataset:
    if original.cardinality() == tf.data.UNKNOWN_CARDINALITY:
        return dataset
    return dataset.apply(tf.data.experimental.assert_cardinality(original.cardinality()))


def validation_parts(preprocessor: Preprocessor, data: Data) -> tuple[Data, Data, Data]:
    """`validation_data` as the `x`, `y` and `sample_weight` of `fit`."""
    if _is_list_of_parts(data) and len(data) > 1:
        data = tuple(data)
    if not isinstance(data, tuple) or not 0 < len(data) <= 3:
        return data, None, None
    parts = preprocessor.as_columns(*(*data, None, None)[:3])
    if len(data) == 1 or any(part is None for part in data):
        return parts
    # The preprocessor says what the parts of a tuple are. For an embedder, the third may be negatives.
    return parts[: len(data)], None, None


class Steps(internals.DataAdapter):
    """What each step takes, in the form in which Keras's loops take data as it is."""

    def __init__(self, dataset: tf.data.Dataset, batches: Batches, strategy: tf.distribute.Strategy) -> None:
        if strategy.num_replicas_in_sync > 1:
            # A strategy that can find the batch size joins a short batch to the next, whose width is another.
            is_tuple = type(dataset.element_spec) is tuple
            whole = no_autograph(lambda *parts: tf.data.Dataset.from_tensors(parts if is_tuple else parts[0]))
            dataset = _as_long_as(dataset, dataset.flat_map(whole))
            # A strategy's rewrite would have tf.data optimize each of a tokenizer's functions many times over.
            options = tf.data.Options()
            if has_several_workers(strategy):
                options.experimental_optimization.apply_default_optimizations = False
                options.autotune.enabled = False
                if batches.examples is not None:  # There are no files to share out.
                    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
            else:
                options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
            dataset = dataset.with_options(options)
        self._dataset = dataset
        self._source = batches.source
        self._batch_size = batches.batch_size

    def repeat(self) -> int | None:
        """Repeats the steps if their number is known, and returns that.

        Keras makes a new iterator for each epoch otherwise, and each waits for the tokenizer's graph to be optimized.
        """
        count = self.num_batches
        if not count or self._source is not None:
            return None
        self._dataset = self._dataset.repeat()
        return count

    def get_tf_dataset(self) -> tf.data.Dataset:
        if self._source is not None and self._dataset.options().autotune.enabled is False:
            return self._dataset
        return self._dataset.prefetch(2)

    @property
    def num_batches(self) -> int | None:
        if self._source is not None:
            return self._source.num_batches
        count = int(self._dataset.cardinality())
        return count if count >= 0 else None

    @property
    def batch_size(self) -> int | None:
        """Tools that wrap `fit`, such as MLflow's `autolog`, read it."""
        return self._batch_size

    def on_epoch_begin(self) -> None:
        if self._source is not None:
            self._source.on_epoch_begin()

    def on_epoch_end(self) -> None:
        if self._source is not None:
            self._source.on_epoch_end()
