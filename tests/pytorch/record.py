"""Records PyTorch's numbers for the tests. `make record` runs it, in an environment of its own."""

import json
import tempfile
from pathlib import Path

import numpy as np
import record_adapters
import record_generation
import record_training
import sentence_transformers as st
import tiny
import torch
import transformers
from answers import best_answer

TEXTS = ["Ada Lovelace met Charles Babbage in London, near the Royal Society.", "", "I hated this café's 中文 menu!"]
LONG_TEXT = " ".join(f"Sentence {number} goes on about {number % 7} things." for number in range(32))
QUESTIONS = ["Where did they meet?", "Who met Babbage?"]
ENCODERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "albert/albert-base-v2",
]
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TAGGER = "dslim/bert-base-NER"
ANSWERER = "distilbert/distilbert-base-cased-distilled-squad"
DECLINER = "deepset/roberta-base-squad2"


def tiny_network(folder, family, task):
    auto = getattr(transformers, f"AutoModelFor{task}" if task else "AutoModel")
    settings = tiny.head_settings(task) if task else {}
    blank = auto.from_config(transformers.AutoConfig.for_model(**tiny.CONFIGS[family], **settings))
    shapes = {name: list(value.shape) for name, value in blank.named_parameters()}
    model = auto.from_pretrained(tiny.write(folder, family, shapes, **settings), attn_implementation="eager")
    tokenizer = transformers.BertTokenizer.from_pretrained(folder)
    inputs = tokenizer(tiny.TEXTS, ["it"] * len(tiny.TEXTS), padding=True, return_tensors="pt")
    if family == "bart":
        inputs["use_cache"] = False
    outputs = model(**inputs, output_hidden_states=True, output_attentions=True)
    is_real = inputs["attention_mask"].bool()
    if task == "QuestionAnswering":
        return shapes, {"logits": torch.stack([outputs.start_logits, outputs.end_logits], -1)[is_real]}
    if task:
        return shapes, {"logits": outputs.logits if outputs.logits.ndim == 2 else outputs.logits[is_real][:20]}
    states = outputs.last_hidden_state[is_real]
    (states * torch.tensor(tiny.weight("loss", states.shape))).sum().backward()
    numbers = {f"gradient/{name}": value.grad for name, value in model.named_parameters() if value.grad is not None}
    numbers["states"] = torch.stack(
        [layer[is_real] for layer in outputs.get("hidden_states") or outputs.decoder_hidden_states]
    )
    # Of the last layer and the first row, whose keys and queries are all real.
    length = int(is_real[0].sum())
    numbers["attentions"] = (outputs.get("attentions") or outputs.decoder_attentions)[-1][0, :, :length, :length]
    return shapes, numbers | ({"pooled": outputs.pooler_output} if "pooler_output" in outputs else {})


def real_states(name):
    """A sample of each token's state, and how far float32 alone takes PyTorch from its own float64."""
    model = transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = [tokenizer(text, return_tensors="pt") for text in [*TEXTS, LONG_TEXT]]
    single, double = (
        torch.cat([model.to(dtype)(**row).last_hidden_state[0] for row in inputs])
        for dtype in (torch.float32, torch.float64)
    )
    return {name: single[:, ::32].numpy(), f"{name}/rounding": (single - double).abs().amax(1).float().numpy()}


def sentence_models(folder):
    """Every pooling, a dense layer and prompts, on a tiny network."""
    modules = st.sentence_transformer.modules
    pooling = modules.Pooling(8, modules.Pooling.POOLING_MODES, include_prompt=False)
    dense = modules.Dense(48, 5, init_weight=torch.tensor(tiny.weight("w", (5, 48))) / 4, init_bias=torch.ones(5) / 4)
    parts = [modules.Transformer(str(folder), max_seq_length=16), pooling, dense, modules.Normalize()]
    model = st.SentenceTransformer(
        modules=parts, prompts={"query": "q is ", "passage": "p "}, default_prompt_name="query"
    )
    model.save(str(folder / "saved"), create_model_card=False)
    names = ["modules.json", "sentence_bert_config.json", "config_sentence_transformers.json", "tokenizer_config.json"]
    names += ["1_Pooling/config.json", "2_Dense/config.json"]
    files = {name: json.loads((folder / "saved" / name).read_text()) for name in names}
    return files, {prompt: model.encode(tiny.TEXTS, prompt_name=prompt) for prompt in ("query", "passage")}


def answers():
    pipeline = transformers.pipeline
    reranker = transformers.AutoModelForSequenceClassification.from_pretrained(RERANKER)
    pairs = transformers.AutoTokenizer.from_pretrained(RERANKER)(
        [QUESTIONS[0]] * 3, TEXTS, padding=True, return_tensors="pt"
    )
    answerer = (
        transformers.AutoModelForQuestionAnswering.from_pretrained(ANSWERER),
        transformers.AutoTokenizer.from_pretrained(ANSWERER),
    )
    decliner = (
        transformers.AutoModelForQuestionAnswering.from_pretrained(DECLINER),
        transformers.AutoTokenizer.from_pretrained(DECLINER),
    )
    masks = {"google/bert_uncased_L-2_H-128_A-2": "[MASK]", "FacebookAI/roberta-base": "<mask>"}
    return {
        CLASSIFIER: pipeline("text-classification", CLASSIFIER)(TEXTS),
        RERANKER: reranker(**pairs).logits.tolist(),
        TAGGER: [pipeline("token-classification", TAGGER, aggregation_strategy="first")(text) for text in TEXTS],
        ANSWERER: [best_answer(*answerer, question, TEXTS[0]) for question in QUESTIONS],
        DECLINER: [best_answer(*decliner, question, TEXTS[0], True) for question in (*QUESTIONS, "Who won the match?")],
        ENCODERS[0]: st.SentenceTransformer(ENCODERS[0]).encode([*TEXTS, LONG_TEXT * 2])[:, ::8].tolist(),
        **{name: pipeline("fill-mask", name)(f"Paris is the {mask} of {mask}.")[0] for name, mask in masks.items()},
    }


def main():
    arrays = {}
    facts = {"texts": TEXTS, "long_text": LONG_TEXT, "questions": QUESTIONS, "shapes": {}}
    with tempfile.TemporaryDirectory() as folder:
        for family in tiny.ENCODERS:
            for task in ("", *tiny.TASKS):
                facts["shapes"][f"{family}/{task}"], numbers = tiny_network(Path(folder, family + task), family, task)
                arrays |= {f"{family}/{task}/{name}": value.detach().numpy() for name, value in numbers.items()}
        for task in ("", "SequenceClassification", "QuestionAnswering"):
            facts["shapes"][f"bart/{task}"], numbers = tiny_network(Path(folder, "bart" + task), "bart", task)
            arrays |= {f"bart/{task}/{name}": value.detach().numpy() for name, value in numbers.items()}
        for module in (record_generation, record_training, record_adapters):
            module.record(Path(folder), facts, arrays)
        facts["sentence_files"], vectors = sentence_models(Path(folder, "bert"))
        arrays |= {f"sentences/{name}": value for name, value in vectors.items()}
    with torch.no_grad():
        for name in ENCODERS:
            arrays |= real_states(name)
        facts["answers"] = answers()
    facts["versions"] = {module.__name__: module.__version__ for module in (torch, transformers, st)}
    np.savez_compressed(Path(__file__).with_name("numbers.npz"), **arrays)
    Path(__file__).with_name("facts.json").write_text(json.dumps(facts, default=float) + "\n")


if __name__ == "__main__":
    main()
