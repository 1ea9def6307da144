"""`TextGenerator` against the tokens and logits that PyTorch gave."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
import transformers
from pytorch import tiny
from recorded import (
    FACTS,
    GENERATION,
    NUMBERS,
    assert_answers_equal,
    checkpoint,
    close,
    load,
    real,
    served,
    write_checkpoint,
)
from serving import Served
from support import FLAN, GPT2, SMOL, mistral_reference, reference

import tensorpiece as tp
from tensorpiece.generation.settings import NO_SEED, resolve
from tensorpiece.generation.stop_strings import StopStrings
from tensorpiece.model.datasets import read
from tensorpiece.networks.compiled import rounded_up
from tensorpiece.tasks.text_generation.shapes import Shapes
from tensorpiece.tokenizer.spec_layer import definition_of
from tensorpiece.tokenizer.text.decoding import token_bytes


def rows_of(answers):
    return [ids[:count].tolist() for ids, count in zip(answers["token_ids"], answers["count"], strict=True)]


def generator(family, **options):
    return load(tp.TextGenerator, family, **{"max_length": None} | options)


@pytest.mark.sweep
@pytest.mark.parametrize("family", tiny.GENERATORS)
def test_logits_and_greedy_tokens(family, tmp_path):
    tp.TextGenerator.from_pretrained(checkpoint(family, GENERATION)).save_pretrained(tmp_path)
    model = tp.TextGenerator.from_pretrained(tmp_path, tokenizer=checkpoint("llama", GENERATION))
    lengths = [len(ids) for ids in model.tokenizer(tiny.TARGETS, padding=False)["input_ids"]]
    if not family.startswith(("t5", "mt5", "bart")):
        lengths = np.add(lengths, [len(ids) - 1 for ids in model.tokenizer(tiny.SOURCES, padding=False)["input_ids"]])
    logits = real(model(tiny.SOURCES, tiny.TARGETS), tf.sequence_mask(lengths))
    close(logits[:, ::4], NUMBERS[f"{family}/Generation/logits"], 1e-4)
    assert rows_of(model.infer(tiny.SOURCES, max_new_tokens=12)) == FACTS["searches"][family][0]
    (architecture,) = json.loads((tmp_path / "config.json").read_text())["architectures"]
    assert architecture in dir(transformers)


@pytest.mark.sweep
@pytest.mark.parametrize("family", ["t5+flan", "llama"])
@pytest.mark.parametrize("number", range(1, len(tiny.SEARCHES)))
def test_every_search(family, number, tmp_path):
    write_checkpoint(tmp_path, family, GENERATION, **tiny.SEARCHES[number])
    answers = tp.TextGenerator.from_pretrained(tmp_path).infer(tiny.SOURCES, max_new_tokens=12)
    assert rows_of(answers) == FACTS["searches"][family][number]
    assert all(answers["finished"] | (answers["count"] == 12))


@pytest.mark.sweep
@pytest.mark.parametrize(("family", "number"), [("t5+flan", 3), ("mistral", 1)])
def test_compiled_searches(family, number, tmp_path):
    write_checkpoint(tmp_path, family, GENERATION, **tiny.SEARCHES[number])
    answers = tp.TextGenerator.from_pretrained(tmp_path).infer(tiny.SOURCES, max_new_tokens=12, jit_compile=True)
    assert rows_of(answers) == FACTS["searches"][family][number]


@pytest.mark.slow
@pytest.mark.parametrize("name", FACTS["generated"])
def test_real_checkpoints(name):
    wanted = FACTS["generated"][name]
    model = tp.TextGenerator.from_pretrained(name, chat=name == SMOL, dtype="float32")
    answers = model.infer(wanted["prompts"], max_new_tokens=10)
    assert (rows_of(answers), answers["text"].tolist()) == (wanted["greedy"], wanted["text"])
    assert (
        rows_of(model.infer(wanted["prompts"], max_new_tokens=10, num_beams=3, no_repeat_ngram_size=3))
        == wanted["beams"]
    )
    ids = {"input_ids": wanted["ids"][:1], "decoder_input_ids": [[0, *wanted["greedy"][0][:3]]]}
    close(model(ids)[0, -1, ::512], wanted["logits"], 1e-3)


@pytest.mark.slow
def test_flan_stays_finite_in_float16():
    model = tp.TextGenerator.from_pretrained(FLAN, dtype="mixed_float16")
    assert np.isfinite(model(FACTS["generated"][FLAN]["prompts"][0], "Der Tee")).all()


def test_t5s_encoder_alone(tmp_path):
    tp.Encoder.from_pretrained(checkpoint("t5", GENERATION)).save_pretrained(tmp_path)
    outputs = tp.TextEmbedder.from_pretrained(tmp_path).encoder(tiny.SOURCES)
    close(real(outputs["last_hidden_state"], outputs["attention_mask"]), NUMBERS["t5/Generation/encoder"])


def test_a_causal_model_is_pooled_at_its_last_token(tmp_path):
    folder = write_checkpoint(tmp_path, "llama", GENERATION, architectures=["LlamaForCausalLM"])
    embedder = tp.TextEmbedder.from_pretrained(folder)
    close(embedder("a b c"), embedder.encoder("a b c")["last_hidden_state"][-1])


def test_a_decoder_as_an_embedder():
    embedder = tp.TextEmbedder.from_pretrained(checkpoint("gpt2", GENERATION), pooling="lasttoken", normalize=False)
    tokens = embedder.tokenizer(tiny.SOURCES[:1])
    # GPT-2's output layer is its embedding, which is the first weight.
    close(embedder(tokens).numpy() @ embedder.weights[0].numpy().T, generator("gpt2")(tokens)[:, -1], 1e-4)


@pytest.mark.slow
def test_sampling(tmp_path):
    model = generator("t5")
    settings, wanted = FACTS["sampling"].values()
    tokens = model.infer(tiny.SOURCES[:1] * 4000, batch_size=4000, seed=0, **settings)["token_ids"][:, 0]
    shares = np.bincount(tokens, minlength=len(wanted)) / len(tokens)
    assert np.array_equal(shares > 0, np.array(wanted) > 0)
    assert shares == pytest.approx(wanted, abs=0.03)

    texts = ["a"] * 6 + ["a longer one"]
    seeded = model.infer(texts, do_sample=True, seed=1, temperature=2.0, max_new_tokens=6)
    assert len(set(seeded["text"])) > 4
    assert_answers_equal(
        model.infer(texts, do_sample=True, seed=1, temperature=2.0, max_new_tokens=6, batch_size=2), seeded
    )
    assert rows_of(model.infer(texts, do_sample=True)) != rows_of(model.infer(texts, do_sample=True))
    assert model._server._traced.cache_info().misses == 1
    model.export(tmp_path, do_sample=True, seed=1, temperature=2.0, max_new_tokens=6)
    assert_answers_equal(served(tmp_path, text=texts), seeded)


@pytest.mark.slow
def test_settings_for_each_request(tmp_path):
    keras.utils.set_random_seed(0)
    model = generator("gpt2")
    model.export(tmp_path, do_sample=True, max_new_tokens=9, min_new_tokens=9)
    first_start = Served(tmp_path)
    assert rows_of(first_start(text=["a"] * 3)) != rows_of(Served(tmp_path)(text=["a"] * 3))

    rows = [("a", 9, 1, 1.0, 1.0), ("b c d", 3, 2, 5.0, 0.9), ("a", 9, 2, 1.0, 1.0), ("e", 5, 1, 0.5, 0.0)]
    names = ("text", "max_new_tokens", "seed", "temperature", "top_p")

    def generate(rows):
        return rows_of(first_start("generate", **dict(zip(names, zip(*rows, strict=True), strict=True))))

    assert len(first_start(text=[])["text"]) == 0
    together = generate(rows)
    assert list(map(len, together)) == [9, 3, 9, 5]
    assert together[0] != together[2]
    assert generate(rows[::-1])[::-1] == together
    for row, tokens in zip(rows, together, strict=True):
        alone = model.infer([row[0]], **dict(zip(names[1:], row[1:], strict=True)), do_sample=True, min_new_tokens=9)
        assert rows_of(alone) == [tokens]
    for row, message in ((("a", 10, 1, 1.0, 1.0), "exported 9"), (("a", 1, 1, 0.0, 1.0), "temperature")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=rf"{message}.*\[1\]"):
            generate([rows[0], row])


@pytest.mark.slow
@pytest.mark.parametrize(("family", "beams"), [("bart", 1), ("llama", 2)])
def test_a_compiled_cache_grows(family, beams, tmp_path):
    """The search passes from a cache of 64 columns to a wider one."""
    settings = {"num_beams": beams, "min_new_tokens": 70, "max_new_tokens": 80, "no_repeat_ngram_size": 2}
    model = generator(family, max_length=24)
    model.export(tmp_path, jit_compile=True, stop_strings="? ?", **settings)
    export = Served(tmp_path)
    assert_answers_equal(export(text=tiny.SOURCES), model.infer(tiny.SOURCES, stop_strings="? ?", **settings))
    requests = list(export.warmup_requests())
    assert {name for name, _ in requests} == set(export.signatures) - {"__saved_model_init_op"}
    assert len([name for name, _ in requests if name == "compile"]) == 4
    assert export("compile", shape_number=[0])["size"] == 64 * beams


def test_every_compiled_shape_is_in_the_warm_up():
    shapes = Shapes(has_encoder=False, longest_prompt=8192)
    reachable = set(shapes.reachable(1024, 8192))
    for count, length in itertools.product((1, 2), (1, 33, 500, 1024, 1025, 4097, 8000)):
        rows = int(shapes.row_count(tf.constant(count), tf.constant(length)))
        for new_tokens in (1, 32, 200, min(1024, 8192 - length)):
            width = int(rounded_up(tf.constant(length + new_tokens), shapes.cache_widths))
            assert (rows, width, 0) in reachable or width > 8192
            assert width <= max(64, 2 * (length + new_tokens)) and (length != 4097 or width <= 6144)


def test_nothing_is_cut_unasked():
    model = generator("gpt2", add_special_tokens=False)
    answers = model.infer(["b " * 152, "c"], max_new_tokens=500, min_new_tokens=500)
    assert (answers["count"].tolist(), answers["finished"].tolist()) == ([10, 161], [False, False])
    assert answers["token_ids"][0, 0] == np.argmax(model("b " * 152)[-1])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"truncation=True.*\[1 162 161\]"):
        model.infer(["a", "b " * 162, "c"], batch_size=1)
    model.compile()
    with pytest.raises(ValueError, match=r"prompt with its target.*\[1, 163, 162\]"):
        model.fit(["a", "b " * 100], ["c", "d " * 62])
    with pytest.raises(ValueError, match=r"\[0, 163, 162\]"):
        model.fit({"input_ids": [[5] * 163]})
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: model.infer(text)["text"], [*tiny.SOURCES, ""]))
    assert alone == model.infer([*tiny.SOURCES, "[CLS]"])["text"].tolist()


def test_a_cut_that_is_asked_for():
    model = generator("gpt2", truncation=True, truncation_side="left", add_special_tokens=False)
    long, fitting = rows_of(model.infer(["c " * 300 + "b " * 152, "b " * 155], max_new_tokens=10, min_new_tokens=10))
    assert [long] == rows_of(model.infer(["b " * 152], max_new_tokens=10, min_new_tokens=10))
    assert len(fitting) == 7
    for family, wanted in (("t5", [0, 5, 6, 7]), ("gpt2", [5, 6, 7, 8])):
        cutting = generator(family, max_target_length=4)
        targets = cutting._task_preprocessor.batch(
            read(cutting._task_preprocessor, ["z"], ["a b c d e"])
        ).targets.numpy()
        assert targets[targets >= 0].tolist() == wanted


def test_t5_reads_a_long_source_up_to_its_limit():
    model = generator("t5")
    assert model._task_preprocessor.tokens({"text": tf.constant(["a " * 600])})["input_ids"].shape == (1, 602)
    with pytest.raises(ValueError, match=r"max_source_length.*\[0, 4102, 4096\]"):
        model("a " * 4100)


@pytest.mark.parametrize("case", FACTS["stopped"], ids=lambda case: str(case["settings"]))
def test_stop_strings_give_pytorchs_tokens(case):
    answers = generator("llama").infer(tiny.SOURCES, max_new_tokens=12, **case["settings"])
    assert rows_of(answers) == case["tokens"]
    assert answers["finished"].tolist() == case["finished"]
    assert len(set(answers["count"])) > 1


@pytest.mark.parametrize("make_reference", [lambda: reference(GPT2), mistral_reference], ids=["bytes", "byte fallback"])
def test_a_stop_string_may_start_or_end_inside_a_token(make_reference):
    oracle = make_reference()
    spelled = token_bytes(definition_of(tp.Tokenizer.from_tokenizer(oracle)).spec)
    text = "So stopping.\n\nA 🦜 sings."
    ids = oracle(text, add_special_tokens=False)["input_ids"]
    for string in ("opp", "g.\n", "🦜", "A 🦜 s", "\nA", "none"):
        stops = StopStrings([string, "(x)"], spelled)
        found = [bool(stops.end_at(tf.constant([ids]), tf.constant(column))[0]) for column in range(len(ids))]
        has_string = [string in oracle.decode(ids[: column + 1]) for column in range(len(ids))]
        assert found == [now and not before for before, now in itertools.pairwise([False, *has_string])]


def test_none_turns_a_setting_off_and_a_seed_is_no_setting():
    stored = {"do_sample": True, "top_k": 5, "top_p": 0.5, "repetition_penalty": 2.0, "seed": 42, "stop_strings": ["a"]}
    search, numbers = resolve(stored, dict.fromkeys(("top_k", "top_p", "repetition_penalty", "stop_strings")))
    assert (numbers["top_k"], numbers["top_p"], numbers["seed"]) == (0, 1, NO_SEED)
    assert (search.penalizes_repetition, search.stop_strings) == (False, ())
    assert resolve(stored | {"top_k": -1}, {})[1]["top_k"] == 0


def test_lora_leaves_an_untied_output_layer_frozen():
    model = generator("t5+flan")
    model.enable_lora(2)
    assert {weight.name[:5] for weight in model.trainable_weights} == {"lora_"}


def test_a_target_that_is_not_read_is_refused():
    preprocessor = generator("gpt2")._task_preprocessor
    for key in ("reply", "label", "Summary"):
        with pytest.raises(ValueError, match=f"doesn't read the key '{key}'"):
            read(preprocessor, {"text": ["a"], key: ["b"]})
    assert read(preprocessor, {"text": ["a"], "url": ["b"], "title": ["c"], "label": [1]}).labels == {}


def test_settings_that_are_refused(tmp_path):
    write_checkpoint(tmp_path, "t5", GENERATION, suppress_tokens=[5], min_p=0.1, max_length=4)
    model = tp.TextGenerator.from_pretrained(tmp_path)
    for settings, message in (
        ({}, "asks for suppress_tokens"),
        ({"suppress_tokens": None, "do_sample": True}, "asks for min_p"),
        ({"typical_p": 0.5}, "typical_p"),
        ({"max_length": 5}, "max_new_tokens"),
        ({"beams": 2}, "Did you mean `num_beams`"),
        ({"suppress_tokens": None, "min_p": None, "do_sample": True, "temperature": 0}, "temperature"),
    ):
        with pytest.raises(ValueError, match=message):
            model.infer("a", **settings)
    assert model.infer("a", suppress_tokens=None, min_new_tokens=9)["count"] == 3
    with pytest.raises(ValueError, match="decoder_start_token_id"):
        tp.TextGenerator.from_pretrained(write_checkpoint(tmp_path, "t5", GENERATION, decoder_start_token_id=None))


def loss_of(model, *data):
    model.compile(run_eagerly=True)
    return pytest.approx(model.evaluate(*data, verbose=0)[0], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["mt5", "llama"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_the_ids_of_a_collator_train_as_their_texts(family, side):
    model = generator(family, padding_side=side)
    wanted = loss_of(model, tiny.SOURCES, tiny.TARGETS).expected
    ids = tf.data.Dataset.from_tensor_slices((tiny.SOURCES, tiny.TARGETS)).map(
        lambda a, b: model.tokenizer(a, text_target=b)
    )
    assert wanted == loss_of(model, ids)
    for start in (None, 4):
        collator = tp.Seq2SeqCollator(model.tokenizer, decoder_start_token_id=start)
        assert wanted == loss_of(model, tp.batch(ids, 4, collator=collator))
    if family == "mt5":
        with pytest.raises(tf.errors.InvalidArgumentError, match="decoder_start_token_id=4"):
            loss_of(model, tp.batch(ids, 4, collator=tp.Seq2SeqCollator(model.tokenizer, decoder_start_token_id=1)))


def test_plain_texts_and_packed_blocks():
    model = generator("llama")
    wanted = loss_of(model, tiny.SOURCES).expected
    tokens = model.tokenizer(tiny.SOURCES)
    assert wanted == loss_of(model, tokens)
    assert wanted == loss_of(model, tokens, tokens["input_ids"])
    rows = tf.data.Dataset.from_tensor_slices(model.tokenizer(tiny.SOURCES, padding=False)["input_ids"])
    assert wanted == loss_of(model, tp.pack(rows, 128, return_document_ids=True))
    assert wanted != loss_of(model, tp.pack(rows, 128))
    with pytest.raises(ValueError, match="shifted by one"):
        loss_of(model, tokens, tf.roll(tokens["input_ids"], -1, 1))
    with pytest.raises(ValueError, match="no labels"):
        loss_of(generator("t5"), tiny.SOURCES)
