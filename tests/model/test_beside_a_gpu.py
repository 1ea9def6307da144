"""What Keras does when it sees a GPU. These tests only tell it of one, so cuDNN is traced and never runs."""

import importlib

import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from recorded import close
from serving import Served, ops_of
from support import SPECIALS

import tensorpiece as tp

# In Keras 3.15, a function of this name hides the module.
rnn = importlib.import_module("keras.src.backend.tensorflow.rnn")
pytestmark = pytest.mark.any_keras
TEXTS = ["a b a", "b"]
TOKENS = [*SPECIALS, *"ab"]


@pytest.fixture(autouse=True)
def a_gpu_is_seen(monkeypatch):
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["GPU:0"])


def recurrent(head, **options):
    return tp.Sequential([tp.Tokenizer.from_vocab(TOKENS, **options), tp.TokenEmbedding(7, 4), *head])


def bilstm():
    return tp.KeepMask(layers.Bidirectional(layers.LSTM(2, return_sequences=True)))


def traces_cudnn(model):
    graph = tf.function(model).get_concrete_function(tf.TensorSpec([None], tf.string)).graph.as_graph_def()
    return "CudnnRNN" in str(
        {node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes}
    )


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.parametrize("way", ["export", "save", "onnx"])
def test_an_export_holds_no_cudnn(way, tmp_path):
    model = recurrent([bilstm(), layers.GRU(2, use_cudnn=True)])
    if way == "onnx":
        onnx = pytest.importorskip("onnx")
        model.export(tmp_path / "model.onnx", format="onnx")
        onnx.checker.check_model(tmp_path / "model.onnx")
    else:
        write = type(model).export if way == "export" else tf.saved_model.save
        write(model, tmp_path)
        assert "Cudnn" not in str(ops_of(tmp_path))
    assert model.layers[-1].use_cudnn is True
    assert traces_cudnn(model)
    if way == "export":
        model.layers[-1].use_cudnn = False
        close(Served(tmp_path)(text=TEXTS)["output_0"], model(TEXTS))


@pytest.mark.slow
def test_left_padding_trains():
    model = recurrent([bilstm(), layers.LSTM(1)], padding_side="left")
    assert not traces_cudnn(model)
    model.compile(loss="mse")
    assert np.isfinite(model.fit(TEXTS, [0.0, 1.0], verbose=0).history["loss"][0])


def test_keep_mask_gives_cudnn_only_the_masks_that_it_takes(monkeypatch):
    def marked(inputs, state, *_):
        return state, tf.fill([*inputs.shape[:2], 1], 7.0), [state]

    monkeypatch.setattr(rnn, "_cudnn_gru", marked)
    layer = tp.KeepMask(layers.GRU(1, return_sequences=True))
    layer.layer.build((2, 2, 1))
    run = tf.function(lambda mask: layer(tf.ones([2, 2, 1]), mask=mask))
    masks = {"right": [1, 0], "left": [0, 1], "empty": [0, 0]}
    assert [name for name, row in masks.items() if run(tf.constant([[1, 1], row]))[0, 0] == 7] == ["right"]
