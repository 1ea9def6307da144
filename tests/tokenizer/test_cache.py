"""Neither a Hub that fails nor the cache of specs may change a result."""

import json
import os

import huggingface_hub
import pytest
import transformers
from mock_hub import NAME, MockHub
from support import SPECIALS, bert_reference, plain

import tensorpiece as tp

CASED = [2, 5, 3]
LOWERED = [2, 6, 3]
FILES = {
    "config.json": '{"model_type": "bert"}',
    "tokenizer_config.json": '{"do_lower_case": false}',
    "special_tokens_map.json": '{"pad_token": "[MASK]"}',
    "added_tokens.json": '{"extra": 7}',
    "vocab.txt": "\n".join([*SPECIALS, "Hello", "hello"]),
}


@pytest.fixture(autouse=True)
def assets(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with MockHub() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        for module in (transformers.utils.hub, transformers.tokenization_utils_base):
            monkeypatch.setattr(module, "hf_api", lambda: huggingface_hub.HfApi(server.url))
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client waits between its retries.
        server.push(FILES)
        yield server
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    for name, content in FILES.items():
        (tmp_path / "model" / name).write_text(content)
    return tmp_path / "model"


def hello(name=NAME, **options):
    layer = tp.Tokenizer.from_pretrained(name, **options)
    assert (layer.pad_token_id, layer.vocab_size) == (4, 8)
    return plain(layer("Hello")["input_ids"])


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_cannot_be_fetched_is_an_error(hub, name):
    hub.failing = {name}
    with pytest.raises(OSError):
        hello()
    hub.failing = set()
    assert hello() == CASED


def test_offline_needs_every_file(hub, tmp_path):
    assert hello() == hello(local_files_only=True) == CASED
    next((tmp_path / "hub").rglob("snapshots/*/tokenizer_config.json")).unlink()
    with pytest.raises(OSError, match=r"tokenizer_config\.json"):
        hello(local_files_only=True)
    assert hello(force_download=True) == CASED


@pytest.mark.parametrize("error_code", ["EntryNotFound", ""])
@pytest.mark.parametrize("absent", ["added_tokens.json", "config.json"])
def test_a_file_that_does_not_exist_is_no_error(hub, absent, error_code):
    files = FILES | {"tokenizer_config.json": '{"do_lower_case": false, "tokenizer_class": "BertTokenizer"}'}
    hub.push({name: content for name, content in files.items() if name != absent})
    hub.error_code = error_code
    for options in ({}, {"local_files_only": True}):
        assert plain(tp.Tokenizer.from_pretrained(NAME, **options)("Hello")["input_ids"]) == CASED


def test_all_files_are_of_one_commit(hub):
    hub.after_answer = lambda path: hub.push(FILES | {"tokenizer_config.json": '{"do_lower_case": true}'})
    assert hello() == CASED
    assert hello() == LOWERED


@pytest.mark.parametrize("restored", [False, True])
def test_a_file_edited_during_a_load(folder, monkeypatch, restored):
    load = transformers.AutoTokenizer.from_pretrained
    config = folder / "tokenizer_config.json"

    def load_amid_edits(*arguments, **options):
        config.write_text('{"do_lower_case": true}' if restored else FILES["tokenizer_config.json"])
        loaded = load(*arguments, **options)
        config.write_text(FILES["tokenizer_config.json"] if restored else '{"do_lower_case": true}')
        return loaded

    with monkeypatch.context() as patch:
        patch.setattr(transformers.AutoTokenizer, "from_pretrained", load_amid_edits)
        hello(folder)
    assert hello(folder) == (CASED if restored else LOWERED)


def test_later_loads_read_the_cache_and_still_warn(tmp_path, monkeypatch):
    oracle = bert_reference(["a"])
    oracle.add_tokens(["Fooo", "FOOO"])
    oracle.save_pretrained(tmp_path / "rivals")
    for _ in range(2):
        with pytest.warns(UserWarning, match="the same once normalized"):
            tp.Tokenizer.from_pretrained(tmp_path / "rivals")
        monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", None)


@pytest.mark.parametrize(
    "damage", [lambda _: "null", lambda _: "", lambda old: json.dumps(json.loads(old) | {"max_length": 2})]
)
def test_a_damaged_entry_is_not_used(folder, assets, damage):
    hello(folder)
    (entry,) = assets.rglob("*.json")
    entry.write_text(damage(entry.read_text()))
    assert hello(folder) == CASED


def test_a_cache_that_cannot_be_written(folder, assets, monkeypatch):
    def full_disk(*paths):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", full_disk)
    assert hello(folder) == CASED
    assert not [path for path in assets.rglob("*") if path.is_file()]
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", os.devnull)
    assert hello(folder) == CASED
