"""`Encoder` against PyTorch's recorded numbers."""

import json
import os

import keras
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from pytorch import tiny
from recorded import FACTS, FAMILIES, NUMBERS, PAIRS, checkpoint, close, real, write_checkpoint
from support import ALBERT, DISTILBERT, MINILM, MODERN, MPNET, ROBERTA, ROOT, TINY, XLMR, run_python

import tensorpiece as tp
from tensorpiece.encoder.layer import backbone_of

# The other two are large, and have the network of RoBERTa or a tiny one of their own.
REAL = [MINILM, DISTILBERT, ROBERTA, MODERN, ALBERT, *[XLMR, MPNET] * ("ALL_CHECKPOINTS" in os.environ)]


def states_of(encoder, *inputs, **options):
    outputs = encoder(*inputs, **options)
    return real(outputs["last_hidden_state"], outputs["attention_mask"])


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_real_checkpoints(name):
    encoder = tp.Encoder.from_pretrained(name, padding_side="left")
    states = states_of(encoder, [*FACTS["texts"], FACTS["long_text"]])[:, ::32]
    # ModernBERT magnifies rounding at a few tokens, where PyTorch doesn't agree with itself either.
    is_steady = NUMBERS[f"{name}/rounding"] < 3e-4
    assert is_steady.mean() > 0.9
    close(states[is_steady], NUMBERS[name][is_steady], 3e-4)
    close(states, NUMBERS[name], 2 * NUMBERS[f"{name}/rounding"].max() + 3e-4)


@pytest.mark.parametrize("family", [*FAMILIES, "bart"])
@pytest.mark.sweep(share=1)
def test_states_and_gradients(family):
    encoder = tp.Encoder.from_pretrained(checkpoint(family), output_hidden_states=True)
    with tf.GradientTape() as tape:
        outputs = encoder(*PAIRS)
        states = tf.boolean_mask(outputs["last_hidden_state"], outputs["attention_mask"])
        loss = tf.reduce_sum(states * tiny.weight("loss", states.shape))
    close([real(layer, outputs["attention_mask"]) for layer in outputs["hidden_states"]], NUMBERS[f"{family}//states"])
    assert ("pooler_output" in outputs) == (f"{family}//pooled" in NUMBERS)
    if "pooler_output" in outputs:
        close(outputs["pooler_output"], NUMBERS[f"{family}//pooled"])

    # With the gradients in place of the weights, the network names them and lays them out as PyTorch does.
    gradients = tape.gradient(loss, [weight.value for weight in encoder.weights], unconnected_gradients="zero")
    encoder.set_weights([tf.convert_to_tensor(gradient) for gradient in gradients])
    for name, gradient in backbone_of(encoder).checkpoint_weights():
        close(gradient, NUMBERS.get(f"{family}//gradient/{name}", 0), 5e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("family", FAMILIES)
def test_every_layout_gives_the_same_numbers(family):
    encoder = tp.Encoder.from_pretrained(checkpoint(family))
    wanted = NUMBERS[f"{family}//states"][-1]
    left = encoder.tokenizer(*PAIRS, padding_side="left")
    padded = tp.Encoder.from_config(encoder.get_config() | {"padding_free": False})
    padded.set_weights(encoder.get_weights())
    for run in (encoder, padded, tf.function(encoder, jit_compile=True)):
        close(states_of(run, left), wanted)
        assert not np.asarray(run(left)["last_hidden_state"])[left["attention_mask"] == 0].any()
    close(states_of(encoder, encoder.tokenizer(*PAIRS, padding=False)), wanted)


def test_a_hole_in_the_mask_keeps_its_position():
    tokens = {"input_ids": [[1, 0, 5, 6, 7, 2]], "attention_mask": [[0, 1, 0, 1, 1, 0]]}
    packed, padded = (tp.Encoder.from_pretrained(checkpoint("mpnet"), padding_free=free) for free in (True, False))
    close(states_of(packed, tokens), states_of(padded, tokens))


def test_shapes():
    encoder = tp.Encoder.from_pretrained(checkpoint(), add_special_tokens=False)
    for text, shape in (("a b", (2,)), ([["a", "b c"]], (1, 2, 2)), ([], (0, 0)), ([""], (1, 0))):
        outputs = encoder(text)
        assert (outputs["last_hidden_state"].shape, outputs["pooler_output"].shape) == ((*shape, 8), (*shape[:-1], 8))
    traced = tf.function(encoder).get_concrete_function(tf.TensorSpec([None, None, None], tf.string))
    assert traced.structured_outputs["last_hidden_state"].shape.as_list() == [None, None, None, None, 8]


@pytest.mark.slow
def test_jax_backend():
    program = (ROOT / "tests" / "programs" / "jax_encoder.py").read_text()
    states, losses = run_python(program, checkpoint("modernbert"), json.dumps(PAIRS), KERAS_BACKEND="jax")
    close(states, NUMBERS["modernbert//states"][-1])
    assert losses[-1] < losses[0]


@pytest.mark.slow
@pytest.mark.parametrize(("family", "padding_free"), [("bert", False), ("mpnet", True), ("modernbert", True)])
def test_tflite_from_ids(family, padding_free):
    encoder = tp.Encoder.from_pretrained(checkpoint(family), padding_free=padding_free)
    tokens = encoder.tokenizer(*PAIRS)
    inputs = {name: keras.Input(value.shape[1:], dtype="int32", name=name) for name, value in tokens.items()}
    model = keras.Model(list(inputs.values()), encoder(inputs)["last_hidden_state"])
    converted = tf.lite.TFLiteConverter.from_keras_model(model).convert()
    (states,) = tf.lite.Interpreter(model_content=converted).get_signature_runner()(**tokens).values()
    close(real(states, tokens["attention_mask"]), NUMBERS[f"{family}//states"][-1])


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("family", ["mpnet", "modernbert"])
def test_mixed_precision(policy, family):
    encoder = tp.Encoder.from_pretrained(checkpoint(family), dtype=policy)
    close(states_of(encoder, *PAIRS), NUMBERS[f"{family}//states"][-1], 0.2)
    with tf.GradientTape() as tape:
        states = encoder(encoder.tokenizer(["", "a"], add_special_tokens=False), training=True)["last_hidden_state"]
    assert states.dtype == policy.removeprefix("mixed_")
    for value in (
        states,
        *tape.gradient(states, [weight.value for weight in encoder.weights], unconnected_gradients="zero"),
    ):
        assert np.isfinite(tf.cast(tf.convert_to_tensor(value), tf.float32)).all()


def test_dropout():
    for rate, changes in ((None, True), (0, False)):
        encoder = tp.Encoder.from_pretrained(checkpoint(), dropout=rate)
        assert (states_of(encoder, "abc", training=True) != states_of(encoder, "abc")).any() == changes


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 0.02), (ml_dtypes.bfloat16, 0.2)])
def test_weights_in_several_files_with_old_names(tmp_path, dtype, tolerance):
    weights = safetensors.numpy.load_file(write_checkpoint(tmp_path) / "model.safetensors")
    (tmp_path / "model.safetensors").unlink()
    renamed = {
        "bert." + n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v
        for n, v in weights.items()
    }
    places = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(renamed)}
    for file in set(places.values()):
        safetensors.numpy.save_file(
            {n: v.astype(dtype) for n, v in renamed.items() if places[n] == file}, tmp_path / file
        )
    with pytest.raises(ValueError, match=r"pytorch_model\.bin.*save_pretrained"):
        tp.Encoder.from_pretrained(tmp_path)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    close(states_of(tp.Encoder.from_pretrained(tmp_path), *PAIRS), NUMBERS["bert//states"][-1], tolerance)


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("bert", {"num_hidden_layers": 3}, r"encoder\.layer\.2\.attention\.self\.query\.weight is missing"),
        ("bert", {"num_hidden_layers": 1}, r"encoder\.layer\.1\..* has no place"),
        ("bert", {"intermediate_size": 9}, r"intermediate\.dense\.weight is \(12, 8\), not \(9, 8\)"),
        ("bert", {"model_type": "xlnet"}, "model_type='xlnet'"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type='relative_key'"),
        ("bert", {"hidden_size": "8"}, r"config\.json.*`hidden_size` must be a whole number"),
        ("bert", {"num_attention_heads": 0}, r"config\.json.*`num_attention_heads`"),
        ("roberta", {"is_decoder": True}, "is_decoder"),
        ("distilbert", {"activation": "mish"}, "activation='mish'"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "rope_parameters"),
    ],
)
def test_what_does_not_fit_is_named(tmp_path, family, settings, message):
    with pytest.raises(ValueError, match=message):
        tp.Encoder.from_pretrained(write_checkpoint(tmp_path, family, **settings))


@pytest.mark.parametrize(("family", "positions"), [("bert", 162), ("roberta", 160)])
def test_no_wrong_row_of_a_table(family, positions):
    encoder = tp.Encoder.from_pretrained(checkpoint(family))
    assert encoder("a " * 200)["attention_mask"].shape == (positions,)
    too_long = encoder.tokenizer(["a " * (positions - 1)], truncation=False)
    for tokens, message in ((too_long, f"{positions} positions"), ({"input_ids": [[99]]}, "outside the embedding")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            tf.function(encoder)(tokens)
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside the embedding"):
        encoder.embed([[99]])
    with pytest.raises(ValueError, match=f"{positions} positions"):
        tf.function(encoder, jit_compile=True)(too_long)
    assert np.isnan(states_of(tf.function(encoder, jit_compile=True), {"input_ids": tf.constant([[99]])})).all()


def test_added_tokens_grow_the_embedding():
    encoder = tp.Encoder.from_pretrained(checkpoint(), extra_special_tokens=["<a>", "<b>"])
    close(states_of(encoder, *PAIRS), NUMBERS["bert//states"][-1])
    assert (states_of(encoder, "<a>") != states_of(encoder, "<b>")).any()


@pytest.mark.slow
def test_a_model_on_ids_compiles_with_xla():
    encoder = tp.Encoder.from_pretrained(checkpoint(), dropout=0)
    encoder("An eager call on text changes nothing, before")
    inputs = {"input_ids": keras.Input((None,), dtype="int32", name="input_ids")}
    model = keras.Model(inputs, encoder(inputs)["pooler_output"])
    encoder("or after.")
    model.compile("adam", "mse", jit_compile=True)
    losses = model.fit({"input_ids": np.array([[0, 5, 2, 1]])}, np.zeros((1, 8)), epochs=9, verbose=0).history["loss"]
    assert model.jit_compile
    assert min(losses) < losses[0]


RESUME = """
import json, sys
sys.modules["transformers"] = sys.modules["keras_hub"] = None
import keras, tensorflow as tf, tensorpiece
model, texts = keras.saving.load_model(sys.argv[1] + "/model.keras"), tf.constant(["a cat", "b"])
exported = tf.saved_model.load(sys.argv[1] + "/export")
served = exported.serve(texts)
model.train_on_batch(texts, tf.zeros([2, 128]))
print(json.dumps([served.numpy().tolist(), model(texts).numpy().tolist()]))
"""


@pytest.mark.slow
@pytest.mark.any_keras
def test_a_partly_frozen_model_resumes_and_exports(tmp_path):
    text = keras.Input((), dtype="string")
    encoder = tp.Encoder.from_pretrained(TINY, dropout=0)
    encoder.freeze(1)
    model = keras.Model(text, encoder(text)["pooler_output"])
    texts = tf.constant(["a cat", "b"])
    before = encoder.get_weights()
    model.compile("adam", "mse")
    model.train_on_batch(texts, tf.zeros([2, 128]))
    changed = {
        "/".join(w.path.split("/")[1:3])
        for w, old in zip(encoder.weights, before, strict=True)
        if (w.numpy() != old).any()
    }
    assert changed == {"layers/1", "pooler/kernel", "pooler/bias"}
    assert len({weight.path for weight in encoder.weights}) == len(before)
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "export", verbose=False)
    first = model(texts)
    model.train_on_batch(texts, tf.zeros([2, 128]))
    close(run_python(RESUME, tmp_path, HF_HUB_OFFLINE="1"), [first, model(texts)])
    stored = sum(path.stat().st_size for path in (tmp_path / "export" / "variables").iterdir())
    assert stored < 1.1 * sum(weight.nbytes for weight in before)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("modernbert", {"position_embedding_type": "sans_pos", "local_attention": 128, "sliding_window": 3}),
        ("distilbert", {"n_heads": 1, "num_attention_heads": 2}),
    ],
)
def test_a_config_is_read_as_its_family_reads_it(tmp_path, family, settings):
    encoder = tp.Encoder.from_pretrained(write_checkpoint(tmp_path, family, **settings))
    close(states_of(encoder, *PAIRS), NUMBERS[f"{family}//states"][-1])


def test_freezing_every_layer():
    for family, count in (("modernbert", 2), ("albert", 4)):
        encoder = tp.Encoder.from_pretrained(checkpoint(family))
        encoder.freeze(count)
        assert [weight.path for weight in encoder.trainable_weights if "pooler" not in weight.path] == []
    with pytest.raises(ValueError, match="share weights"):
        encoder.freeze(1)


def test_adams_step_on_a_repeated_token():
    text = keras.Input((), dtype="string")
    encoder = tp.Encoder.from_pretrained(checkpoint(), dropout=0)
    model = keras.Model(text, encoder(text)["pooler_output"])
    before = encoder.get_weights()
    model.compile(keras.optimizers.Adam(1e-3), "mse")
    model.train_on_batch(tf.constant(["a " * 40] * 8), np.ones((8, 8)))
    steps = [np.abs(new - old).max() for new, old in zip(encoder.get_weights()[:3], before, strict=False)]
    assert steps == pytest.approx([1e-3] * 3, rel=0.02)
