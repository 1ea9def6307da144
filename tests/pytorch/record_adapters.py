"""Records LoRA folders that PEFT wrote, and PEFT's logits with them."""

import json

import peft
import safetensors.numpy
import tiny
import torch
import transformers

# The family, the task, and PEFT's settings.
ADAPTERS = {
    "plain": ("bert", "SequenceClassification", {"task_type": "SEQ_CLS"}),
    "patterns": (
        "roberta",
        "SequenceClassification",
        {
            "task_type": "SEQ_CLS",
            "target_modules": "all-linear",
            "use_rslora": True,
            "bias": "all",
            "rank_pattern": {"key": 3},
            "alpha_pattern": {"value": 9},
        },
    ),
    "fused": ("gpt2", "Generation", {"task_type": "CAUSAL_LM", "fan_in_fan_out": True}),
    "output layer": ("llama", "Generation", {"task_type": "CAUSAL_LM", "target_modules": ["q_proj", "lm_head"]}),
    "added tokens": ("llama", "Generation", {"task_type": "CAUSAL_LM"}),
    "added tokens, tied": ("gpt2", "Generation", {"task_type": "CAUSAL_LM", "fan_in_fan_out": True}),
    "token rows": ("llama", "Generation", {"task_type": "CAUSAL_LM", "trainable_token_indices": [7, 2, 30]}),
    "token rows, tied": (
        "gpt2",
        "Generation",
        {"task_type": "CAUSAL_LM", "fan_in_fan_out": True, "trainable_token_indices": {"wte": [7, 2, 30]}},
    ),
}


def record(folder, facts, arrays):
    facts["adapters"] = {}
    for name, (family, task, settings) in ADAPTERS.items():
        auto = getattr(transformers, "AutoModelForCausalLM" if task == "Generation" else f"AutoModelFor{task}")
        base = folder / (family + task)
        model = auto.from_pretrained(base)
        if name.startswith("added tokens"):
            torch.manual_seed(0)
            model.resize_token_embeddings(len(tiny.TOKENS) + 2, mean_resizing=False)
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_alpha=5, **settings)).eval()
        for key, value in model.named_parameters():
            if value.requires_grad:
                value.data = torch.tensor(tiny.weight(key, value.shape))
        model.save_pretrained(folder / name)
        config = json.loads((folder / name / "adapter_config.json").read_text())
        facts["adapters"][name] = {"family": family, "task": task, "config": config | {"base_model_name_or_path": None}}
        weights = safetensors.numpy.load_file(folder / name / "adapter_model.safetensors")
        arrays |= {f"adapter/{name}/{key}": value for key, value in weights.items()}
        inputs = transformers.BertTokenizer.from_pretrained(base)(tiny.SOURCES[:1], return_tensors="pt")
        arrays[f"adapted/{name}"] = model(**inputs).logits.detach().numpy()
