"""Every writer against every fault: other files stay, and an earlier version is never lost."""

import contextlib
import errno
import functools
import itertools
import os
import pathlib
import re
import signal
import stat
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from recorded import load
from serving import Served
from support import SPECIALS

import tensorpiece as tp
from tensorpiece.common import files, notices, staging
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


def visible(folder):
    return {path: content for path, content in contents(folder).items() if ".writing-" not in path}


@contextlib.contextmanager
def before_change(step, action):
    """Runs `action` before the change of files with this number."""
    numbers = itertools.count()

    def guarded(function):
        def change(*args, **kwargs):
            if next(numbers) == step:
                action()
            return function(*args, **kwargs)

        return change

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "copy", "remove"):
            patch.setattr(files, name, guarded(getattr(files, name)))
        yield


def in_a_child(function):
    """The exit code of a fork that runs it. A fork needs no new import of TensorFlow, so each step can have one."""
    if not (child := os.fork()):
        try:
            function()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def is_killed_at(step, write):
    def run():
        with before_change(step, lambda: os.kill(os.getpid(), signal.SIGKILL)):
            write()

    code = in_a_child(run)
    assert code in (0, -signal.SIGKILL)
    return code != 0


def refuse(*_, **__):
    raise OSError("Operation not supported")


def recorded(name, version, folder):
    """What a writer writes, and a function that writes the same again with no TensorFlow op. It fails at first."""
    seen = []

    def note_and_fail(staged, _, names, main, stale):
        seen.append((contents(f"{staged}/new"), main, stale))
        raise OSError("No space left")

    tf.io.gfile.makedirs(folder)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError):
        patch.setattr(staging, "_replace", note_and_fail)
        WRITERS[name](version, folder)
    ((new, main_file, stale),) = seen

    def write():
        with staging.staged(folder, main_file, stale) as local:
            put(str(local), new)

    return new, main_file, stale, write


def follow_the_notice(folder, main_file):
    notice = notices.read(f"{folder}/{main_file}")
    added, earlier = re.search(r"for the earlier version, (.*?)copy back .*? is in (\S+)\.", notice).groups()
    for name in re.findall("'(.*?)'", added):
        files.remove(f"{folder}/{name}")
    put(folder, contents(earlier))


def load_by_its_reader(name, folder):
    if name == "save unzipped":
        keras.saving.load_model(folder)
    elif name == "shards":
        dense(2).load_weights(f"{folder}/m.weights.json")
    elif name in ("export", "command"):
        tf.saved_model.load(folder)
    else:
        tp.Tokenizer.from_pretrained(folder)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("place", ["disk", "mount", "address"])
@pytest.mark.parametrize("name", WRITERS)
def test_every_writer_against_every_fault(name, place, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_SOURCE", str(tmp_path / "source"))
    if name == "command":
        for version in (1, 2):
            vocabulary(version).save_pretrained(tmp_path / "source" / str(version))
    folder = f"{'file://' if place == 'address' else ''}{tmp_path}/model"
    if place == "mount":
        monkeypatch.setattr(pathlib.Path, "rename", refuse)
        monkeypatch.setattr(os, "link", refuse)
        monkeypatch.setattr(os, "chmod", refuse)
    if name in ("save", "weights", "shards"):
        tf.io.gfile.makedirs(folder)
    WRITERS[name](1, folder)
    others = {f"/{other}": other.encode() for other in OTHERS}
    put(folder, others)
    earlier = contents(folder)

    new, main_file, stale, write = recorded(name, 2, folder)
    assert contents(folder) == earlier
    later = {path: content for path, content in earlier.items() if path[1:] not in stale} | new
    assert later != earlier
    assert others.items() <= later.items()

    for step in itertools.count():
        with contextlib.suppress(OSError), before_change(step, refuse):
            write()
        if visible(folder) == later:
            break
        assert contents(folder) == earlier
    assert step > 0

    for step in itertools.count():
        reset(folder, earlier)
        if not is_killed_at(step, write):
            break
        killed = contents(folder)
        assert others.items() <= killed.items()
        if visible(folder) not in (earlier, later):
            with pytest.raises(ValueError, match=r"was killed.*\.writing-\w+/earlier"):
                load_by_its_reader(name, folder)
            follow_the_notice(folder, main_file)
            assert visible(folder) == earlier
            reset(folder, killed)
        write()
        assert visible(folder) == later
    assert step > 0
    assert contents(folder) == later


@pytest.fixture(params=["", "file://"], ids=["disk", "address"])
def folder(request, tmp_path):
    return f"{request.param}{tmp_path}"


def kill_half_way(name, folder):
    WRITERS[name](1, folder)
    _, main_file, _, write = recorded(name, 2, folder)
    for step in itertools.count():
        assert is_killed_at(step, write)
        if notices.read(f"{folder}/{main_file}"):
            return


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore:.*fork")
def test_no_write_undoes_a_killed_one(folder):
    vocabulary(1).save_pretrained(folder)
    kill_half_way("tokenizer", f"{folder}/checkpoint-2")
    kill_half_way("shards", folder)
    before = visible(folder)
    dense(1).save_weights(f"{folder}/last.weights.h5")
    assert before.items() < visible(folder).items()
    assert tp.Tokenizer.from_pretrained(folder).vocab_size == vocabulary(1).vocab_size

    # The user mends the folder by hand.
    vocabulary(2).save_pretrained(f"{folder}/newer")
    put(f"{folder}/checkpoint-2", contents(f"{folder}/newer"))
    dense(1).save_weights(f"{folder}/checkpoint-2/last.weights.h5")
    assert tp.Tokenizer.from_pretrained(f"{folder}/checkpoint-2").vocab_size == vocabulary(2).vocab_size

    WRITERS["shards"](2, folder)
    dense(2).load_weights(f"{folder}/m.weights.json")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_notices_of_two_kills_lead_to_the_earlier_version(folder):
    vocabulary(1).save_pretrained(folder)
    earlier = contents(folder)
    _, main_file, _, write = recorded("tokenizer", 2, folder)
    for _ in range(2):
        assert is_killed_at(6 if "://" in folder else 4, write)
    for _ in range(2):
        follow_the_notice(folder, main_file)
    assert visible(folder) == earlier


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_session_names_the_cause_too(tmp_path):
    kill_half_way("export", str(tmp_path))
    with pytest.raises(RuntimeError, match="was killed"):
        Served(tmp_path)


def test_a_running_write_is_left_alone(folder):
    vocabulary(1).save_pretrained(folder)
    for step in range(7):
        with before_change(step, lambda: WRITERS["shards"](1, folder)):
            vocabulary(2).save_pretrained(folder)
        assert tp.Tokenizer.from_pretrained(folder).vocab_size == vocabulary(2).vocab_size
        dense(1).load_weights(f"{folder}/m.weights.json")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_writers_of_one_target_take_turns(tmp_path):
    """A checkpoint's writer and a tokenizer's have different main files, and share the others."""
    names = ["tokenizer_config.json", *(f"{number}.txt" for number in range(20))]

    def write(folder, number):
        main_file = "config.json" if number % 2 else "tokenizer_config.json"
        with staging.staged(folder, main_file) as new:
            put(str(new), {f"/{name}": bytes([number]) for name in (*names, main_file)})

    for attempt in range(5):
        folder = tmp_path / str(attempt)
        children = []
        for number in range(4):
            if not (child := os.fork()):
                os._exit(in_a_child(functools.partial(write, folder, number)))
            children.append(child)
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
        assert len({(folder / name).read_bytes() for name in names}) == 1
        assert sorted(os.listdir(folder)) == sorted([*names, "config.json"])

    # A second thread comes while the first is half way, and must wait.
    is_half_way = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(lambda: is_half_way.wait() and write(folder, 2))

        def let_the_second_try():
            is_half_way.set()
            with pytest.raises(TimeoutError):
                second.result(0.5)

        with before_change(9, let_the_second_try):
            write(folder, 0)
            second.result()
    assert {(folder / name).read_bytes() for name in names} == {bytes([2])}


@pytest.mark.slow
def test_a_subfolder_on_another_file_system(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        with pytest.raises(OSError) as caught:
            os.rename(elsewhere, tmp_path / "moved")
        assert caught.value.errno == errno.EXDEV
        (tmp_path / "variables").symlink_to(elsewhere)
        rows = np.ones((1, 4), "f")
        for version in (1, 2):
            dense(version).export(tmp_path)
            loaded = tf.saved_model.load(tmp_path)
            (output,) = loaded.serve(rows)
            np.testing.assert_allclose(output, dense(version)(rows)[0], atol=1e-6)
        assert len(os.listdir(elsewhere)) == 2


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", ["weights", "tokenizer"])
def test_a_read_only_file_stays(name):
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[name](1, folder)
        *_, write = recorded(name, 2, folder)
        earlier = contents(folder)
        os.chmod(folder, 0o777)
        for path in earlier:
            os.chmod(folder + path, 0o444)

        def as_a_user():
            if os.geteuid() == 0:  # Root may write any file.
                os.setuid(65534)
            with pytest.raises(PermissionError, match="read-only"):
                write()

        assert in_a_child(as_a_user) == 0
        assert contents(folder) == earlier


def test_modes_stay_and_files_are_synced_before_they_are_renamed(tmp_path, monkeypatch):
    vocabulary(1).save_pretrained(tmp_path)
    (tmp_path / "tokenizer.json").chmod(0o600)
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    replace = os.replace

    def replace_if_synced(source, target):
        assert os.path.dirname(target) != str(tmp_path) or os.stat(source).st_ino in synced
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_if_synced)
    vocabulary(2).save_pretrained(tmp_path)
    assert tmp_path.stat().st_ino in synced
    assert stat.S_IMODE((tmp_path / "tokenizer.json").stat().st_mode) == 0o600


def test_no_format_replaces_the_config_of_another(folder):
    for first, second in itertools.permutations(("checkpoint", "save unzipped")):
        WRITERS[first](1, f"{folder}/{first}")
        earlier = contents(f"{folder}/{first}")
        with pytest.raises(FileExistsError, match="another format"):
            WRITERS[second](1, f"{folder}/{first}")
        assert contents(f"{folder}/{first}") == earlier


@pytest.mark.any_keras
@pytest.mark.parametrize("scheme", ["ram", "file"])
def test_what_is_written_to_an_address_loads_from_it(scheme, tmp_path):
    folder = f"{scheme}://{tmp_path if scheme == 'file' else uuid.uuid4().hex}/model"
    inputs = keras.Input((1,), dtype="string")
    lookup = keras.layers.StringLookup()  # It stores an asset.
    lookup.adapt(["a", "b", "b"])
    tp.Model(inputs, lookup(inputs)).save(f"{folder}/lookup", zipped=False)
    assert keras.saving.load_model(f"{folder}/lookup")(tf.constant([["a"]])) == 2
    for name in ("save unzipped", "save", "weights", "shards"):
        WRITERS[name](2, folder)
    loaded = [keras.saving.load_model(folder), keras.saving.load_model(f"{folder}/m.keras")]
    for name in ("m.keras", "m.weights.h5", "m.weights.json"):
        loaded.append(keras.models.clone_model(dense(2)))
        loaded[-1].load_weights(f"{folder}/{name}")
    for model in loaded:
        for ours, wanted in zip(model.get_weights(), dense(2).get_weights(), strict=True):
            np.testing.assert_array_equal(ours, wanted)


def test_earlier_shards_are_removed(tmp_path):
    WRITERS["shards"](2, tmp_path)
    assert len(list(tmp_path.glob("m_*"))) > 1
    dense(1).save_weights(tmp_path / "m.weights.json", max_shard_size=1)
    assert sorted(os.listdir(tmp_path)) == ["m.weights.json", "m_00000.weights.h5"]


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
