"""Writes an export of each kind into the folder argv[1], and prints what each answers to the texts in argv[2]."""

import json
import sys

import tensorflow as tf
from recorded import checkpoint, load
from support import ROBERTA, T5, plain, tokenizer
from users_models import MAKERS

import tensorpiece as tp

folder = sys.argv[1]
texts = json.loads(sys.argv[2])
answers = {}
for name, layer in {"unigram": tokenizer(T5), "bpe": tokenizer(ROBERTA)}.items():
    layer.export(f"{folder}/{name}")
    answers[name] = plain(layer(texts))
models = {
    "portable": (load(tp.TextClassifier), {}),
    "tagger": (load(tp.TokenClassifier), {}),
    "compiled": (load(tp.TextEmbedder), {"jit_compile": True}),
    "generator": (load(tp.TextGenerator, "t5"), {"num_beams": 2, "max_new_tokens": 4}),
}
for name, (model, settings) in models.items():
    model.export(f"{folder}/{name}", portable=name == "portable", **settings)
    answers[name] = plain(model.infer(texts, **settings))
own = MAKERS["functional"](checkpoint())
own.export(f"{folder}/own")
answers["own"] = {"output_0": own(texts).numpy().tolist()}
print(json.dumps([tf.__version__, answers]))
