"""`TextGenerator` against the tokens and logits that PyTorch gave."""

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
from support import FLAN, SMOL, mistral_reference, plain, run_python

import tensorpiece as tp

TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}"
    "[{{ turn.role }}] {{ turn.content | trim }} [/]{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def rows_of(answers):
    return [ids[:count].tolist() for ids, count in zip(answers["token_ids"], answers["count"], strict=True)]


def generator(family, **options):
    return load(tp.TextGenerator, family, **{"max_length": None} | options)


@pytest.mark.sweep
@pytest.mark.parametrize("family", tiny.GENERATORS)
def test_logits_and_greedy_tokens(family, tmp_path):
    generator(family).save_pretrained(tmp_path)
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


def test_a_decoder_as_an_embedder():
    embedder = tp.TextEmbedder.from_pretrained(checkpoint("gpt2", GENERATION), pooling="lasttoken", normalize=False)
    tokens = embedder.tokenizer(tiny.SOURCES[:1])
    # GPT-2's output layer is its embedding, which is the first weight.
    close(embedder(tokens).numpy() @ embedder.weights[0].numpy().T, generator("gpt2")(tokens)[:, -1], 1e-4)


def test_sampling(tmp_path):
    model, (settings, wanted) = generator("t5"), FACTS["sampling"].values()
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
    assert model._graphs._traced.cache_info().misses == 1
    model.export(tmp_path, do_sample=True, seed=1, temperature=2.0, max_new_tokens=6)
    assert_answers_equal(served(tmp_path, text=texts), seeded)


IN_A_SESSION = """
import json, sys
import tensorflow as tf, tensorflow_text
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signature = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def["serving_default"]
    outputs = {name: output.name for name, output in signature.outputs.items()}
    answers = session.run(outputs, {signature.inputs["text"].name: json.loads(sys.argv[2])})
print(json.dumps({name: value.tolist() for name, value in answers.items()}, default=bytes.decode))
"""


@pytest.mark.slow
@pytest.mark.any_keras
@pytest.mark.parametrize("family", ["bart", "llama"])
def test_an_export_runs_in_a_session(family, tmp_path):
    model = generator(family)
    model.export(tmp_path, num_beams=2)
    assert_answers_equal(
        run_python(IN_A_SESSION, tmp_path, json.dumps(tiny.SOURCES)), model.infer(tiny.SOURCES, num_beams=2)
    )


def test_limits_and_threads():
    model = generator("gpt2", truncation_side="left", add_special_tokens=False)
    long, empty = model.infer(["c " * 300 + "b " * 152, ""], max_new_tokens=10)["token_ids"]
    wanted = model.infer(["b " * 152, "[CLS]"], max_new_tokens=10)["token_ids"]
    assert [long.tolist(), empty.tolist()] == wanted.tolist()
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: model.infer(text)["text"], tiny.SOURCES * 2))
    assert alone == model.infer(tiny.SOURCES * 2)["text"].tolist()
    with pytest.raises(ValueError, match="max_new_tokens=162"):
        model.infer("a", max_new_tokens=162)
    with pytest.raises(tf.errors.InvalidArgumentError, match="truncation is off"):
        generator("gpt2", truncation=False).infer("a " * 150)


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
    model = generator(family, padding_side=side, max_target_length=5 if family == "mt5" else None)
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


@pytest.fixture(scope="module")
def chat_folder(tmp_path_factory):
    """A tiny Llama with Mistral's tokenizer, which adds a start token, and a template that has one too."""
    folder = write_checkpoint(tmp_path_factory.mktemp("chat"), "llama", GENERATION, bos_token_id=1)
    reference = transformers.AutoTokenizer.from_pretrained(mistral_reference().name_or_path, chat_template=TEMPLATE)
    reference.save_pretrained(folder)
    return folder, reference


def test_chat(chat_folder, tmp_path):
    folder, reference = chat_folder
    tp.TextGenerator.from_pretrained(folder, 40, chat=True, system="Be brief.").save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")

    def rendered(text):
        turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
        return reference.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]

    texts = ["Hello", "  spaced\n", "", "🦜."]
    *usual, typed, long = plain(model._parser.prompts(tf.constant([*texts, "a</s>b", "word " * 99]), 40))
    assert usual == list(map(rendered, texts))
    assert (usual[0].count(1), typed.count(2)) == (1, 2)
    assert long == rendered("word " * (40 - len(rendered("word")) + 1))
    batch = model._parser._pair_batch(tf.constant(["Hello"]), tf.constant(["Hi"]))
    assert [token for token in plain(batch.targets)[0] if token >= 0] == [
        *reference("Hi", add_special_tokens=False)["input_ids"],
        2,
    ]


def test_the_first_new_words_space(chat_folder):
    folder, reference = chat_folder
    model = tp.TextGenerator.from_pretrained(folder)
    prompts, new = reference(["The", ""])["input_ids"], reference("tea", add_special_tokens=False)["input_ids"]
    assert plain(model._new_text(tf.ragged.constant(prompts), tf.constant([new, new]))) == [b" tea", b"tea"]
