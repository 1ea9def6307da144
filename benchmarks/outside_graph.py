"""Runs a peer for speed.py or models.py, in its own environment: one JSON request and answer a line."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from timing import timer


def tokenizers_1(path, length):
    import tokenizers

    compiled = tokenizers.Tokenizer.from_file(path).compile()
    settings = {"padding": tokenizers.Padding(length=length), "truncation": tokenizers.Truncation(length)}

    def encode(texts):
        rows = compiled.encode_batch(texts, **settings)
        fields = ("ids_dlpack", "type_ids_dlpack", "attention_mask_dlpack")
        return [np.stack([np.from_dlpack(getattr(row, field)) for row in rows]) for field in fields]

    return encode


def tokie(path, length):
    import tokie

    tokenizer = tokie.Tokenizer.from_json(path)
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length)

    def encode(texts):
        rows = tokenizer.encode_batch(texts)
        return [np.array([getattr(row, field) for row in rows]) for field in ("ids", "type_ids", "attention_mask")]

    return encode


def tiktoken(path, length):
    import tiktoken

    # GPT-2 spells the unprintable bytes, in order, as the characters from U+0100.
    unprintable = dict(enumerate([*range(0x21), *range(0x7F, 0xA1), 0xAD], 0x100))
    vocabulary = json.loads(Path(path).read_text(encoding="utf-8"))["model"]["vocab"]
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


def sentence_transformers(path, length):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(sys.argv[3], device="cpu")
    model.max_seq_length = length
    return lambda texts: [model.encode(texts, batch_size=len(texts), show_progress_bar=False)]


def onnx_runtime(path, length):
    import huggingface_hub
    import onnxruntime
    import tokenizers

    name = "Xenova/" + sys.argv[3].split("/")[1]
    tokenizer = tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding()
    session = onnxruntime.InferenceSession(huggingface_hub.hf_hub_download(name, "onnx/model.onnx"))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def encode(texts):
        rows = tokenizer.encode_batch(texts)
        inputs = {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}
        sums = (inputs["attention_mask"][:, None].astype("f") @ session.run(None, inputs)[0])[:, 0]
        return [sums / np.linalg.norm(sums, axis=1, keepdims=True)]

    return encode


PEERS = {
    "tokenizers 1.0": tokenizers_1,
    "tokie": tokie,
    "tiktoken": tiktoken,
    "sentence-transformers": sentence_transformers,
    "ONNX Runtime": onnx_runtime,
}


def main():
    make = PEERS[sys.argv[1]]
    for line in sys.stdin:
        request = json.loads(line)
        if "batches" in request:
            encode = make(sys.argv[2], request["length"])
            run = timer(encode, [(texts,) for texts in request["batches"]])
            answer = [encode(texts)[0].tolist() for texts in request["batches"]]
        else:
            answer = run(request["calls"])
            if make in (sentence_transformers, onnx_runtime):
                time.sleep(0.05)  # Their threads spin for a while, which would slow the next contender.
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
