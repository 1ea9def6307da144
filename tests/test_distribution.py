"""TensorFlow's own engines, with every server on loopback."""

import contextlib
import functools
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf
from recorded import SEQUENCE, checkpoint, close
from serving import Served, assert_stock_serving_runs
from support import BERT, ROOT, T5, plain, reference, run_python, tokenizer

import tensorpiece as tp

pytestmark = pytest.mark.slow

PROGRAMS = ROOT / "tests" / "programs"
SERVER = """
import sys
import tensorflow as tf, tensorflow_text
service = tf.data.experimental.service
if len(sys.argv) == 1:
    server = service.DispatchServer()
    print(server.target, flush=True)
else:
    server = service.WorkerServer(service.WorkerConfig(sys.argv[1], worker_address="localhost:%port%"))
    print("tensorpiece" in sys.modules, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def data_service():
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-c", SERVER, *arguments]
            server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            stack.enter_context(server)
            stack.callback(server.kill)
            return server

        target = start().stdout.readline().strip()
        workers = [start(target.removeprefix("grpc://")) for _ in range(2)]
        assert [worker.stdout.readline() for worker in workers] == ["False\n"] * 2
        yield target


@pytest.mark.parametrize("name", [BERT, T5])
def test_data_service(data_service, name):
    texts = [f"text {number} " * (number % 9) + "<unk> [UNK]" for number in range(400)]
    dataset = tf.data.Dataset.from_tensor_slices((texts, range(len(texts))))
    dataset = dataset.map(lambda text, number: (tokenizer(name)(text), number))
    batches = tp.batch(dataset, 8, collator=tp.Collator(tokenizer(name), max_length=12))
    batches = batches.apply(tf.data.experimental.service.distribute("distributed_epoch", data_service))
    arrived = []
    for features, numbers in batches:
        rows = tf.ragged.boolean_mask(features["input_ids"], features["attention_mask"] > 0)
        arrived += zip(plain(numbers), plain(rows), strict=True)
    assert sorted(arrived) == list(enumerate(reference(name)(texts, max_length=12, truncation=True)["input_ids"]))


@pytest.mark.parametrize("seed", [None, 3])
def test_masks_are_fresh_on_workers(data_service, seed):
    dataset = tf.data.Dataset.from_tensors(tokenizer(BERT)("cat " * 99)).map(tp.Masker(tokenizer(BERT), seed=seed))
    dataset = dataset.apply(tf.data.experimental.service.distribute("parallel_epochs", data_service))
    assert len({str(plain(row["labels"])) for _ in range(2) for row in dataset}) == 4


@pytest.mark.parametrize("name", [BERT, T5])
def test_graph_stays_shallow(name):
    """Under a strategy tf.data optimizes a function once for each chain of its callers, at about 2 ms each."""
    traced = tf.function(tokenizer(name)).get_concrete_function(tf.TensorSpec([None], tf.string))
    functions = {function.signature.name: function for function in traced.graph.as_graph_def().library.function}

    @functools.cache
    def reachable(caller):
        values = [value for node in functions[caller].node_def for value in node.attr.values()]
        callees = {callee.name for value in values for callee in (value.func, *value.list.func)} & functions.keys()
        return callees.union(*map(reachable, callees))

    chains_from = functools.cache(lambda caller: 1 + sum(map(chains_from, reachable(caller))))
    assert len(functions) < sum(map(chains_from, functions)) < 3000


def assert_trains_as_on_one_device(folder, other, **environment):
    """A subclass tokenizes in its step. A Functional model and a task model both do so in tf.data."""
    program = (PROGRAMS / "on_strings.py").read_text()
    results, outputs = run_python(program, checkpoint("bert", SEQUENCE), folder, "subclass", other, **environment)
    assert list(results) == ["subclass", other]
    for name, (change, difference) in results.items():
        assert difference < 1e-5 < change / 100, name
    assert_stock_serving_runs(folder)
    close(Served(folder)(text=["a b", "c"])["output_0"], outputs, 1e-4)


@pytest.mark.parametrize("other", ["task", "functional"])
def test_mirrored_strategy(other, tmp_path):
    assert_trains_as_on_one_device(tmp_path, other)


@pytest.mark.parametrize("other", ["task", "functional"])
def test_multi_worker_mirrored_strategy(other, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}

    def worker(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        assert_trains_as_on_one_device(tmp_path / str(index), other, TF_CONFIG=config)

    checkpoint("bert", SEQUENCE)  # Written once, before the threads ask for it.
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(worker, range(2)))


def test_jax_backend():
    losses, accuracies, labels = run_python((PROGRAMS / "jax_backend.py").read_text(), KERAS_BACKEND="jax")
    assert losses[-1] < losses[0] / 2
    assert accuracies[-1] > 0.2
    assert labels == [[101, 1996, 102]] * 2
