"""Every writer against every fault: other files stay, and an earlier version is never lost."""

import contextlib
import functools
import itertools
import os
import pathlib
import uuid

import keras
import numpy as np
import pytest
import tensorflow as tf
from recorded import load
from support import SPECIALS

import tensorpiece as tp
from tensorpiece.common import files, staging
from tensorpiece_cli import main

OTHERS = ("notes.txt", "assets/logo.png", "variables/notes.csv", "assets.extra/docs/a.txt", "1_Pooling/a.txt")
OTHERS += ("additional_chat_templates/notes.txt", "m_00077.weights.h5")


@functools.cache
def dense(version):
    inputs = keras.Input((4,))
    layers = [keras.layers.Dense(64 * version), keras.layers.Dense(8)]
    return tp.Model(inputs, keras.Sequential(layers)(inputs))


@functools.cache
def vocabulary(version):
    return tp.Tokenizer.from_vocab([*SPECIALS, *"abc"[: version + 1]])


@functools.cache
def adapted(version):
    model = load(tp.TextEmbedder)
    model.enable_lora(version)
    for weight in model.trainable_weights:  # New adapters would leave the merged weights as they were.
        weight.assign(weight + 0.1)
    return model


def command(version, folder):
    source = pathlib.Path(os.environ["PYTEST_SOURCE"], str(version))
    if main(["export", str(source), folder, "--overwrite", "--no-warmup"]):
        raise OSError("The command failed.")


WRITERS = {
    "save unzipped": lambda version, folder: dense(version).save(folder, zipped=False),
    "save": lambda version, folder: dense(version).save(f"{folder}/m.keras"),
    "weights": lambda version, folder: dense(version).save_weights(f"{folder}/m.weights.h5"),
    "shards": lambda version, folder: dense(version).save_weights(f"{folder}/m.weights.json", max_shard_size=4.2e-6),
    "export": lambda version, folder: dense(version).export(folder),
    "onnx": lambda version, folder: vocabulary(version).export(f"{folder}/m.onnx", format="onnx"),
    "litert": lambda version, folder: vocabulary(version).export(f"{folder}/m.tflite", format="litert"),
    "tokenizer": lambda version, folder: vocabulary(version).save_pretrained(folder),
    "checkpoint": lambda version, folder: adapted(version).save_pretrained(folder),
    "adapter": lambda version, folder: adapted(version).save_adapter(folder),
    "command": command,
}
MARKS = dict.fromkeys(("export", "onnx", "litert", "command", "checkpoint", "adapter"), pytest.mark.slow)


class Killed(BaseException):
    """Stands for the end of the process: after it, no file changes."""


def contents(folder):
    found = {}
    for depth in range(1, 6):  # `walk` takes `assets.extra` for a part of `assets` at an address.
        for path in filter(files.is_file, tf.io.gfile.glob(folder + "/*" * depth)):
            found[path.removeprefix(folder)] = files.read_bytes(path)
    return found


def put(folder, found):
    for name, content in found.items():
        tf.io.gfile.makedirs(os.path.dirname(folder + name))
        with tf.io.gfile.GFile(folder + name, "wb") as file:
            file.write(content)


def reset(folder, found):
    for name in contents(folder):
        tf.io.gfile.remove(folder + name)
    put(folder, found)


@contextlib.contextmanager
def failing(step, is_kill):
    """The change of files with this number fails, and after a kill all later ones too."""
    numbers = itertools.count()

    def guarded(function):
        def change(*args, **kwargs):
            number = next(numbers)
            if is_kill and number >= step:
                raise Killed
            if number == step:
                raise OSError("No space left")
            return function(*args, **kwargs)

        return change

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "copy", "remove", "rmtree"):
            patch.setattr(tf.io.gfile, name, guarded(getattr(tf.io.gfile, name)))
        yield


def refuse(*_, **__):
    raise OSError("Operation not supported")


@pytest.mark.parametrize("place", ["disk", "mount", "address"])
@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, pytest.mark.any_keras)) for name in WRITERS])
def test_every_writer_against_every_fault(name, place, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_SOURCE", str(tmp_path / "source"))
    if name == "command":
        for version in (1, 2):
            vocabulary(version).save_pretrained(tmp_path / "source" / str(version))
    folder = f"ram://{uuid.uuid4().hex}/model" if place == "address" else str(tmp_path / "model")
    if place == "mount":
        monkeypatch.setattr(pathlib.Path, "rename", refuse)
        monkeypatch.setattr(os, "link", refuse)
    if name in ("save", "weights", "shards"):
        tf.io.gfile.makedirs(folder)
    WRITERS[name](1, folder)
    others = {f"/{other}": other.encode() for other in OTHERS}
    put(folder, others)
    earlier = contents(folder)

    # The writer fails once it has written all. Its files are kept, so that the other faults needn't wait for it.
    seen = []

    def note_and_fail(staged, _, names, main, stale):
        seen.append((contents(f"{staged}/new"), main, stale))
        raise OSError("No space left")

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(staging, "_replace", note_and_fail)
        WRITERS[name](2, folder)
    assert contents(folder) == earlier
    ((new, main_file, stale),) = seen
    later = {path: content for path, content in earlier.items() if path[1:] not in stale} | new
    assert later != earlier
    assert others.items() <= later.items()

    for is_kill in (False, True):
        for step in itertools.count():
            try:
                with failing(step, is_kill), staging.staged(folder, main_file, stale) as local:
                    put(str(local), new)
                has_failed = False
            except (OSError, Killed):
                has_failed = True
            if is_kill:
                assert_no_mix_loads(folder, main_file, earlier, later)
                staging.recover(folder)
            found = {path: content for path, content in contents(folder).items() if ".writing-" not in path}
            assert found in (earlier, later)
            if not has_failed:
                break
            reset(folder, earlier)
        assert step > 0
        assert contents(folder) == later
        reset(folder, earlier)


def assert_no_mix_loads(folder, main_file, earlier, later):
    found = {path: content for path, content in contents(folder).items() if ".writing-" not in path}
    if found != earlier and not later.items() <= found.items():
        assert b"was killed" in found[f"/{main_file}"]
        with pytest.raises(ValueError, match=r"\.writing-\w+/earlier"):
            tp.Tokenizer.from_pretrained(folder)


def test_the_next_write_finds_the_earlier_version(tmp_path, monkeypatch):
    path = tmp_path / "m.weights.json"
    dense(2).save_weights(path, max_shard_size=4.2e-6)
    wanted = dense(2).get_weights()
    with pytest.raises(Killed), failing(3, is_kill=True):
        dense(1).save_weights(path, max_shard_size=4.2e-6)
    with pytest.raises(ValueError, match="was killed"):
        dense(2).load_weights(path)
    dense(1).save(tmp_path / "other.keras")
    dense(2).load_weights(path)
    np.testing.assert_array_equal(dense(2).get_weights()[0], wanted[0])
    assert len(list(tmp_path.glob("m_*"))) > 1
    dense(1).save_weights(path, max_shard_size=1)
    assert sorted(os.listdir(tmp_path)) == ["m.weights.json", "m_00000.weights.h5", "other.keras"]


def test_the_home_folder_and_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    put(".", {"/assets/logo.png": b"logo"})
    for folder in ("~/m", "."):
        dense(1).export(folder)
        vocabulary(1).save_pretrained(folder)
    assert tp.Tokenizer.from_pretrained("~/m").vocab_size == vocabulary(1).vocab_size
    assert (tmp_path / "home/m/saved_model.pb").exists()
    assert (tmp_path / "assets/logo.png").exists()
    assert not (tmp_path / "~").exists()


def test_a_scheme_with_no_file_system_is_refused_before_tracing(monkeypatch):
    monkeypatch.setattr(tf, "function", refuse)
    with pytest.raises(ValueError, match="no file system for nosuch://"):
        vocabulary(1).export("nosuch://bucket/1")


@pytest.mark.parametrize("answer", ["y", "n"])
def test_overwrite_false_asks(answer, tmp_path, monkeypatch):
    (tmp_path / "m.keras").write_text("mine")
    monkeypatch.setattr("builtins.input", lambda _: answer)
    dense(1).save(tmp_path / "m.keras", overwrite=False)
    assert ((tmp_path / "m.keras").read_bytes() == b"mine") == (answer == "n")
