"""A generator with random weights and a tokenizer of one's own."""

import json

import keras
import pytest
import transformers
from recorded import GENERATION, checkpoint
from support import plain

import tensorpiece as tp

TEXTS = ["tea is hot", "milk is cold today"]
CLS, SEP = 2, 3


def generator(family, **options):
    keras.utils.set_random_seed(0)
    own = tp.Tokenizer.from_corpus(TEXTS, vocab_size=80, **options)
    return tp.TextGenerator.from_pretrained(
        checkpoint(family, GENERATION), load_weights=False, tokenizer=own, dropout=0, hidden_size=32
    )


def stored_ids(model, folder):
    model.save_pretrained(folder)
    names = ("bos", "eos", "pad", "decoder_start")
    files = [json.loads((folder / name).read_text()) for name in ("config.json", "generation_config.json")]
    config, generation = ([stored.get(f"{name}_token_id") for name in names] for stored in files)
    assert config == generation
    return config


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("family", "decoder_start", "ids"),
    [("gpt2", None, [CLS]), ("llama", None, [CLS]), ("t5", 0, [CLS, SEP]), ("bart", SEP, [CLS, SEP])],
)
def test_the_special_ids_are_the_tokenizers(family, decoder_start, ids, tmp_path):
    model = generator(family)
    assert stored_ids(model, tmp_path) == [CLS, SEP, 0, decoder_start]
    assert plain(model.tokenizer("")["input_ids"]) == ids
    assert transformers.AutoTokenizer.from_pretrained(tmp_path)("")["input_ids"] == ids


def test_a_tokenizer_that_cannot_end_a_text_is_refused():
    with pytest.raises(ValueError, match="no end token"):
        generator("gpt2", sep_token=None, add_special_tokens=False)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_it_learns_to_stop(family, tmp_path):
    model = generator(family)
    model.compile(keras.optimizers.Adam(3e-3))
    prompts = ["tea", "milk"]
    if family == "gpt2":
        model.fit(TEXTS * 200, batch_size=2, verbose=0)
        wanted = [" is hot", " is cold today"]
    else:
        model.fit(prompts * 200, TEXTS * 200, batch_size=2, verbose=0)
        wanted = TEXTS
    model.save_pretrained(tmp_path)
    answers = tp.TextGenerator.from_pretrained(tmp_path).infer(prompts)
    assert answers["text"].tolist() == wanted
    assert answers["finished"].all()
