"""One function makes every loop, and no export has a loop that can fail in a `Session` or beside a GPU."""

import re

import pytest
import tensorflow as tf
from loops import Library
from recorded import assert_answers_equal, load
from serving import Served
from support import ROOT

import tensorpiece as tp
from tensorpiece.common.graph import concat_loop, loop
from tensorpiece.common.internals import NOT_INLINED


def test_no_other_file_makes_a_loop():
    makes_loop = re.compile(r"\b(while_loop|fori_loop|map_fn|vectorized_map|tf\.scan|ops\.scan|foldl|foldr)\(")
    files = [path.name for path in (ROOT / "src").rglob("*.py") if makes_loop.search(path.read_text(encoding="utf-8"))]
    assert files == ["graph.py"]


def library_of(function, folder):
    module = tf.Module()
    module.weight = tf.Variable([[2.0]])
    traced = tf.function(lambda text: {"out": function(text, module.weight)}, autograph=False)
    tf.saved_model.save(module, folder, traced.get_concrete_function(tf.TensorSpec([None], tf.string, "text")))
    return Library(folder)


@pytest.mark.parametrize("options", [{"experimental_attributes": NOT_INLINED}, {"jit_compile": True}])
def test_a_loop_around_a_call_that_is_never_inlined(options, tmp_path):
    step = tf.function(lambda number: number + 1, **options)

    def plain(text, weight):
        return tf.while_loop(lambda number: number < tf.size(text), lambda number: [step(number)], [0])[0]

    assert library_of(plain, tmp_path / "plain").faults() == {"may be inlined"}
    assert not library_of(lambda text, weight: loop(lambda n: n < tf.size(text), step, 0), tmp_path / "ours").faults()
    assert Served(tmp_path / "ours")(text=["a", "b"])["out"] == 2


def test_a_loop_that_is_not_lowered_and_holds_strings_beside_weights(tmp_path):
    def unlowered(text, weight):
        def step(number):
            return [number + tf.strings.length(text[number]) * tf.cast(tf.matmul(weight, weight)[0, 0], tf.int32)]

        (total,) = tf.while_loop(lambda number: number < tf.size(text), step, [0])
        (operation,) = (each for each in total.graph.get_operations() if "While" in each.type)
        operation._set_attr("_lower_using_switch_merge", tf.compat.v1.AttrValue(b=False))
        return total

    library = library_of(unlowered, tmp_path)
    assert (library.faults(), library.has_strings_in_a_networks_loop()) == ({"not lowered"}, True)


@pytest.mark.parametrize(("count", "wanted"), [(0, []), (3, [1, 2, 2])])
def test_outputs_are_joined(count, wanted):
    def run():
        return concat_loop(lambda number: number < count, lambda number: (number + 1, tf.fill([number], number)), 0)

    assert run().numpy().tolist() == tf.function(run)().numpy().tolist() == wanted


EXPORTS = {
    "tagger": (tp.TokenClassifier, "albert", {}),
    "compiled answers": (tp.QuestionAnswerer, "roberta", {"jit_compile": True}),
    "sampling": (tp.TextGenerator, "llama", {"do_sample": True, "seed": 1, "max_new_tokens": 3}),
    "compiled beams": (tp.TextGenerator, "t5", {"num_beams": 2, "jit_compile": True, "max_new_tokens": 3}),
}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "family", "options"), EXPORTS.values(), ids=EXPORTS)
def test_exports_of_task_models(kind, family, options, tmp_path):
    """`assert_stock_serving_runs` checks the loops of the other kinds of export."""
    model = load(kind, family)
    model.export(tmp_path, **options)
    library = Library(tmp_path)
    assert library.loops
    assert not library.faults()
    assert not library.has_strings_in_a_networks_loop()
    inputs = dict.fromkeys(model.input_names, ("a b", "c " * 60, *"d" * 140))
    served = Served(tmp_path)
    assert_answers_equal(served(**inputs), model.infer(**inputs, **options | {"jit_compile": False}))
    assert max(len(rows) for _, request in served.warmup_requests() for rows in request.values()) == 8
