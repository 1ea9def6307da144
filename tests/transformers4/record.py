"""Has transformers 4 save tiny TensorFlow models, and records their logits.

`make record-tensorflow` runs it. It adds its folders to checkpoints.tar.xz, under the version of transformers.
"""

import io
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import transformers

sys.path.insert(0, str(Path(__file__).parents[1] / "pytorch"))
import tiny

ARCHIVE = Path(__file__).with_name("checkpoints.tar.xz")
RELEASE = ".".join(transformers.__version__.split(".")[:2])
# Two rows of ids. The second is padded.
IDS = np.array([[0, *range(5, 45), 2], [0, 7, 9, 2, *[1] * 38]], np.int32)
CLASSES = {
    "bert": "Bert",
    "distilbert": "DistilBert",
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "camembert": "Camembert",
    "mpnet": "MPNet",
    "albert": "Albert",
    "electra": "Electra",
    "deberta-v2": "DebertaV2",
    "deberta-v2+convolution": "DebertaV2",
}
MODELS = [
    (family, name, f"For{task}" if task else "Model") for family, name in CLASSES.items() for task in ("", *tiny.TASKS)
]
MODELS += [
    ("bert", "Bert", "ForPreTraining"),
    ("t5", "T5", "ForConditionalGeneration"),
    ("t5+flan", "T5", "ForConditionalGeneration"),
    ("t5", "T5", "EncoderModel"),
    ("bart", "Bart", "ForConditionalGeneration"),
    ("bart", "Bart", "ForSequenceClassification"),
    ("gpt2", "GPT2", "LMHeadModel"),
    ("mistral", "Mistral", "ForCausalLM"),
]
# Other ways to save, for one model.
LAYOUTS = {
    "shards": {"max_shard_size": "3KB"},
    "safetensors": {"safe_serialization": True},
    "safetensors_shards": {"safe_serialization": True, "max_shard_size": "3KB"},
}


def record(folder, family, name, ending):
    kind = getattr(transformers, f"TF{name}{ending}", None)
    if kind is None:  # An early release lacks some.
        return
    settings = {key: value for key, value in tiny.CONFIGS[family].items() if key != "model_type"}
    settings.pop("scale_attn_by_inverse_layer_idx", None)  # The TensorFlow class ignored it.
    if family == "gpt2":
        settings["n_positions"] = settings.pop("max_position_embeddings")
    if "pos_att_type" in settings:
        settings.pop("embedding_size", None)  # The TensorFlow class fails with it.
        settings["pos_att_type"] = settings["pos_att_type"].split("|")
    if "Classification" in ending:
        settings["id2label"] = dict(enumerate(tiny.LABELS))
    model = kind(getattr(transformers, f"{name}Config")(**settings))
    inputs = {"input_ids": IDS, "attention_mask": (IDS != 1).astype(np.int32)}
    if ending == "ForConditionalGeneration":
        inputs["decoder_input_ids"] = IDS[:, :3]
    model(inputs)
    for weight in model.weights:
        is_scale = "gamma" in weight.name or "norm/weight" in weight.name
        weight.assign(tiny.weight(weight.name.partition("/")[2], weight.shape) + is_scale)
    outputs = model(inputs)
    logits = tf.stack([outputs.start_logits, outputs.end_logits], -1) if "Question" in ending else outputs[0]
    layouts = {"": {}}
    if RELEASE != "4.5" and (family, ending) in (("bert", "ForMaskedLM"), ("t5+flan", "ForConditionalGeneration")):
        layouts |= LAYOUTS
    for layout, options in layouts.items():
        own = folder / RELEASE / " ".join([family, ending, layout]).strip()
        own.mkdir(parents=True)
        model.save_pretrained(str(own), **options)
        (own / "recorded.json").write_text(json.dumps({"ids": IDS.tolist(), "logits": logits.numpy()[:, :3].tolist()}))


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if ARCHIVE.exists():
            with tarfile.open(ARCHIVE) as archive:
                archive.extractall(folder, [m for m in archive if not m.name.startswith(f"{RELEASE}/")], filter="data")
        for model in MODELS:
            record(folder, *model)
        with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
            for path in sorted(path for path in folder.rglob("*") if path.is_file()):
                entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
                entry.size = path.stat().st_size
                archive.addfile(entry, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    main()
