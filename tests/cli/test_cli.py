import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf
import transformers
from recorded import GENERATION, checkpoint, served
from support import BERT, CASED, GPT2, T5, TEXTS, plain, run_python, tokenizer

import tensorpiece as tp
from tensorpiece.tokenizer.options import OPTION_NAMES
from tensorpiece_cli import main
from tensorpiece_cli.arguments import EXPORT_OPTIONS

SAVED_FORMS = [b"Hello\nb\n", b"Hello\r\nb\r\n", b"\xef\xbb\xbfHello\nb\n", b"\nHello\n \n\nb"]


@pytest.fixture
def run(capsys):
    def command(*words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    return tmp_path / "texts.txt"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_help_does_not_import_tensorflow():
    script = """
import contextlib, json, sys, tensorpiece_cli
for words in (["--help"], ["export", "--help"]):
    with contextlib.suppress(SystemExit):
        tensorpiece_cli.main(words)
print(json.dumps("tensorflow" in sys.modules))
"""
    assert run_python(script) is False


@pytest.mark.slow
def test_installed_command_reports_a_mistake_in_one_line(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    command = [Path(sys.executable).with_name("tensorpiece"), "export", GPT2, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
    assert "--pad-token" in done.stderr


def test_encode(run):
    assert run("encode", BERT, "Hello")[:2] == (0, "tokens: [CLS] hello [SEP]\nids:    101 7592 102\n")
    _, output, _ = run("encode", T5, "--json", "Hello", "")
    assert list(map(json.loads, output.splitlines())) == [
        {"text": "Hello", "tokens": ["▁Hello", "</s>"], "input_ids": [8774, 1]},
        {"text": "", "tokens": ["</s>"], "input_ids": [1]},
    ]


def test_output_is_utf8_whatever_the_locale(monkeypatch):
    pipe = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe, "cp1252"))
    assert main(["encode", BERT, "中"]) == 0
    assert pipe.getvalue().decode().splitlines()[0] == "tokens: [CLS] 中 [SEP]"


@pytest.mark.parametrize("folder", [r"models\bert", "C:/bert"])
def test_a_missing_folder_of_windows_is_no_name_on_the_hub(run, folder):
    status, _, errors = run("encode", folder, "a")
    assert status == 2 and "is not a folder" in errors


@pytest.mark.parametrize("content", SAVED_FORMS)
def test_files_as_people_save_them(run, monkeypatch, tmp_path, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert [json.loads(line)["text"] for line in run("encode", BERT, "--json")[1].splitlines()] == ["Hello", "b"]
    (tmp_path / "texts.txt").write_bytes(content)
    assert run("verify", BERT, tmp_path / "texts.txt")[:2] == (0, "All 2 texts have the same ids.\n")


@pytest.mark.slow
def test_a_tokenizer_json_with_no_pad_token(run, tmp_path, corpus):
    file = transformers.utils.cached_file(GPT2, "tokenizer.json")
    assert run("export", file, tmp_path / "out", "--pad-token", "<|endoftext|>")[0] == 0
    assert run("verify", file, corpus, "--export", tmp_path / "out")[0] == run("verify", GPT2, corpus)[0] == 0


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("task", "flags", "outputs"),
    [
        ("SequenceClassification", ["--pairs", "--task"], {"label", "score", "logits"}),
        ("MaskedLM", ["--task", "embedding"], {"embedding"}),
    ],
)
def test_export_of_a_whole_model(run, tmp_path, task, flags, outputs):
    assert run("export", checkpoint("bert", task), tmp_path, *flags)[0] == 0
    loaded = tf.saved_model.load(tmp_path)
    assert set(loaded.serve(*[["a"]] * (1 + ("--pairs" in flags)))) == outputs


@pytest.mark.parametrize(("task", "message"), [("auto", "doesn't name its task"), ("fill-mask", "no trained head")])
def test_a_model_with_no_head_is_not_exported(run, tmp_path, task, message):
    status, _, error = run("export", checkpoint(), tmp_path, "--task", task)
    assert (status, message in error, contents(tmp_path)) == (2, True, {})


@pytest.mark.slow
def test_generate_and_its_export_agree_with_the_model(run, tmp_path):
    folder = checkpoint("t5", GENERATION)
    flags = ["--num-beams", 2, "--max-new-tokens", 5]
    wanted = tp.TextGenerator.from_pretrained(folder).infer(["a cat", "b"], num_beams=2, max_new_tokens=5)
    status, output, _ = run("generate", folder, "a cat", "b", "--json", *flags)
    assert (status, [json.loads(line)["text"] for line in output.splitlines()]) == (0, wanted["text"].tolist())
    assert run("export", folder, tmp_path, "--task", "text-generation", *flags)[0] == 0
    assert served(tmp_path, text=["a cat", "b"])["token_ids"].tolist() == wanted["token_ids"].tolist()


def test_export_in_int8(run, tmp_path):
    assert run("export", checkpoint(), tmp_path, "--task", "embedding", "--int8")[0] == 0
    assert tf.int8 in tf.train.load_checkpoint(tmp_path / "variables/variables").get_variable_to_dtype_map().values()


@pytest.mark.parametrize("flags", [["--int8"], ["--num-beams", 2], ["--task", "embedding", "--num-beams", 2]])
def test_a_flag_that_does_not_apply_is_refused(run, tmp_path, flags):
    status, _, error = run("export", checkpoint(), tmp_path, *flags)
    assert (status, "--int8" in error or "--num-beams" in error, contents(tmp_path)) == (2, True, {})


@pytest.mark.slow
def test_loading_says_nothing_of_pytorch():
    script = "import sys, tensorpiece as tp; tp.Encoder.from_pretrained(sys.argv[1], model_max_length=31)"
    environment = {name: value for name, value in os.environ.items() if name != "TRANSFORMERS_VERBOSITY"}
    result = subprocess.run(
        [sys.executable, "-c", script, checkpoint()], capture_output=True, text=True, env=environment
    )
    assert (result.returncode, "PyTorch" in result.stdout + result.stderr) == (0, False)


def test_every_option_for_text_is_a_flag():
    assert set(EXPORT_OPTIONS) == set(OPTION_NAMES) - {"max_target_length"}


def test_export_takes_options(run, tmp_path, corpus):
    flags = ["--pairs", "--max-length", 8, "--padding", "max_length", "--no-return-token-type-ids"]
    assert run("export", BERT, tmp_path / "out", *flags, "--truncation-side", "left")[0] == 0
    loaded = tf.saved_model.load(tmp_path / "out")
    served = loaded.signatures["serving_default"](text=tf.constant(["a"]), text_pair=tf.constant(["b"]))
    options = {"max_length": 8, "padding": "max_length", "return_token_type_ids": False}
    assert plain(served) == plain(tokenizer(BERT)(["a"], ["b"], **options))
    assert run("verify", BERT, corpus, "--export", tmp_path / "out")[0] == 0


def test_export_keeps_what_was_there(run, tmp_path, monkeypatch):
    run("export", BERT, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    status, _, error = run("export", CASED, tmp_path)
    assert (status, "--overwrite" in error) == (2, True)

    def fail_halfway(self, path, pairs):
        path.mkdir()
        (path / "saved_model.pb").write_text("half")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(tp.Tokenizer, "export", fail_halfway)
        assert run("export", CASED, tmp_path, "--overwrite")[0] == 2
        assert run("export", CASED, tmp_path / "new")[0] == 2
    assert contents(tmp_path) == before

    assert run("export", CASED, tmp_path, "--overwrite")[0] == 0
    assert contents(tmp_path).keys() == before.keys()
    loaded = tf.saved_model.load(tmp_path)
    assert plain(loaded.serve(["Hello"])["input_ids"]) == [[101, 8667, 102]]


def test_verify_finds_the_texts_signature_beside_that_on_examples(run, tmp_path, corpus):
    tokenizer(BERT).export(tmp_path / "out", default_signature="examples")
    assert run("verify", BERT, corpus, "--export", tmp_path / "out")[0] == 0


@pytest.mark.slow
def test_verify_shows_differences(run, tmp_path, corpus):
    assert run("export", CASED, tmp_path / "out", "--max-length", 9, "--return-overflowing-tokens")[0] == 0
    assert run("verify", CASED, corpus, "--export", tmp_path / "out")[0] == 0
    status, output, _ = run("verify", BERT, corpus, "--export", tmp_path / "out")
    assert status == 1
    assert "Line 1: 'Hello world'" in output
    assert any(line.split()[:5] == ["!", "1", "7592", "hello", "8667"] for line in output.splitlines())


@pytest.mark.parametrize(
    ("words", "content", "message"),
    [
        ([], b"", "required"),
        (["encode", BERT, "--jsn"], b"", "--jsn"),
        (["encode", "/no/such/folder", "a"], b"", "/no/such/folder"),
        (["export", BERT, "FILE"], b"", "is a file"),
        (["export", BERT, "NEW", "--max-length", "1"], b"", "no room"),
        (["verify", BERT, "NEW"], b"", "No such file"),
        (["verify", BERT, "FILE"], b"\n", "no text"),
        (["verify", BERT, "FILE"], "café".encode("utf-16"), "Save it as UTF-8"),
        (["verify", BERT, "FILE"], b"a\n\nb\xe9\n", "line 3: the byte 0xe9"),
        (["verify", BERT, "FILE", "--export", "NEW"], b"a", "not a SavedModel"),
        (["verify", BERT, "FILE"], b"a" * (2**24 + 1), "error: A text is longer than max_text_bytes"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_mistakes(run, tmp_path, words, content, message):
    (tmp_path / "FILE").write_bytes(content)
    status, output, error = run(*(tmp_path / word if word in ("FILE", "NEW") else word for word in words))
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert message in error
