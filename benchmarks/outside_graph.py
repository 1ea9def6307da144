"""Runs a peer for a benchmark, in its own environment: one JSON request and answer a line."""

import functools
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import timer


def tokenizer_file(name):
    import huggingface_hub

    return huggingface_hub.hf_hub_download(name, "tokenizer.json")


def tokenizers_1(name, length):
    import tokenizers

    compiled = tokenizers.Tokenizer.from_file(tokenizer_file(name)).compile()
    settings = {"padding": tokenizers.Padding(length=length), "truncation": tokenizers.Truncation(length)}

    def encode(texts):
        rows = compiled.encode_batch(texts, **settings)
        fields = ("ids_dlpack", "type_ids_dlpack", "attention_mask_dlpack")
        return [np.stack([np.from_dlpack(getattr(row, field)) for row in rows]) for field in fields]

    return encode


def tokie(name, length):
    import tokie

    tokenizer = tokie.Tokenizer.from_json(tokenizer_file(name))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length)

    def encode(texts):
        rows = tokenizer.encode_batch(texts)
        return [np.array([getattr(row, field) for row in rows]) for field in ("ids", "type_ids", "attention_mask")]

    return encode


def tiktoken(name, length):
    import tiktoken

    # GPT-2 spells the unprintable bytes, in order, as the characters from U+0100.
    unprintable = dict(enumerate([*range(0x21), *range(0x7F, 0xA1), 0xAD], 0x100))
    vocabulary = json.loads(Path(tokenizer_file(name)).read_text(encoding="utf-8"))["model"]["vocab"]
    end = vocabulary.pop("<|endoftext|>")
    ranks = {token.translate(unprintable).encode("latin-1"): rank for token, rank in vocabulary.items()}
    pattern = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
    encoding = tiktoken.Encoding("gpt2", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})

    def encode(texts):
        ids = np.full((len(texts), length), end)
        for row, text in zip(ids, texts, strict=True):
            tokens = encoding.encode_ordinary(text)[:length]
            row[: len(tokens)] = tokens
        return ids, ids != end

    return encode


def sentence_transformers(name, length):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu")
    model.max_seq_length = length
    return lambda texts: [model.encode(texts, batch_size=len(texts), show_progress_bar=False)]


def onnx_runtime(name, length, int8=False):
    import huggingface_hub
    import onnxruntime
    import tokenizers

    name = "Xenova/" + name.split("/")[1]
    tokenizer = tokenizers.Tokenizer.from_file(tokenizer_file(name))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding()
    model = huggingface_hub.hf_hub_download(name, "onnx/model_quantized.onnx" if int8 else "onnx/model.onnx")
    session = onnxruntime.InferenceSession(model)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def encode(texts):
        rows = tokenizer.encode_batch(texts)
        inputs = {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}
        sums = (inputs["attention_mask"][:, None].astype("f") @ session.run(None, inputs)[0])[:, 0]
        return [sums / np.linalg.norm(sums, axis=1, keepdims=True)]

    return encode


def generation_tokenizer(name):
    import transformers

    has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right" if has_encoder else "left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer, has_encoder


def pytorch(name, length):
    import torch
    import transformers

    tokenizer, has_encoder = generation_tokenizer(name)
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32)

    def generate(texts):
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        ids = model.generate(**inputs, min_new_tokens=length, max_new_tokens=length)[:, -length:]
        return ids, tokenizer.batch_decode(ids, skip_special_tokens=True)

    return generate


def ctranslate2(name, length, compute_type):
    import ctranslate2

    tokenizer, has_encoder = generation_tokenizer(name)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, quantization=compute_type, force=True)
        kind = ctranslate2.Translator if has_encoder else ctranslate2.Generator
        model = kind(folder, compute_type=compute_type, intra_threads=os.cpu_count())

    def generate(texts):
        prompts = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts)["input_ids"]]
        if has_encoder:
            lengths = {"min_decoding_length": length, "max_decoding_length": length}
            rows = [result.hypotheses[0] for result in model.translate_batch(prompts, beam_size=1, **lengths)]
        else:
            # The end token is never chosen, as with the others' `min_new_tokens`.
            settings = {"max_length": length, "end_token": [], "include_prompt_in_result": False}
            settings["suppress_sequences"] = [[tokenizer.eos_token]]
            rows = [result.sequences[0][-length:] for result in model.generate_batch(prompts, **settings)]
        ids = np.array([tokenizer.convert_tokens_to_ids(row) for row in rows])
        return ids, tokenizer.batch_decode(ids, skip_special_tokens=True)

    return generate


def pytorch_training(name, length):
    """A step as tensorpiece's defaults make it. It answers with its own seconds."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2).train()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)  # As transformers' Trainer has it.

    def step(texts):
        start = time.perf_counter()
        batch = tokenizer(texts, padding=True, truncation=True, max_length=length, return_tensors="pt")
        model(**batch, labels=torch.tensor([len(text) % 2 for text in texts])).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return [np.array(time.perf_counter() - start)]

    return step


TOKENIZERS = {"tokenizers 1.0": tokenizers_1, "tokie": tokie, "tiktoken": tiktoken}
MODELS = {
    "sentence-transformers": sentence_transformers,
    "ONNX Runtime": onnx_runtime,
    "ONNX Runtime int8": functools.partial(onnx_runtime, int8=True),
    "PyTorch": pytorch,
    "PyTorch training": pytorch_training,
    "CTranslate2": functools.partial(ctranslate2, compute_type="float32"),
    "CTranslate2 int8": functools.partial(ctranslate2, compute_type="int8"),
}


def main():
    peer, name = sys.argv[1:]
    make = functools.cache((TOKENIZERS | MODELS)[peer])
    for line in sys.stdin:
        request = json.loads(line)
        if "batches" in request:
            encode = make(name, request["length"])
            run = timer(encode, [(texts,) for texts in request["batches"]])
            answer = [encode(texts)[0].tolist() for texts in request["batches"]]
        else:
            answer = run(request["calls"])
            if peer in MODELS:
                time.sleep(0.05)  # Their threads spin for a while, which would slow the next contender.
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
