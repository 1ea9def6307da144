"""Records logits, searches and losses of the families that generate."""

import tiny
import torch
import transformers

TEA = "translate English to German: The tea is hot."
# Each checkpoint's prompts, and whether they are turns of a chat.
REAL = {
    "google-t5/t5-small": ([TEA, "summarize: " + "The tea is hot, and the cup is old. " * 6, ""], False),
    "google/flan-t5-small": ([TEA, "Is the sea salty?"], False),
    "distilbert/distilgpt2": (["Tea is", "One, two, three, four,", "one two three " * 10], False),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (["What is the capital of France?", " Name a colour.\n"], True),
}
NLI = {"id2label": {0: "contradiction", 1: "neutral", 2: "entailment"}}
NLI["label2id"] = {name: number for number, name in NLI["id2label"].items()}


def auto_class(config):
    return transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM


def new_tokens(model, ids, **settings):
    output = model.generate(torch.tensor([ids]), attention_mask=torch.ones(1, len(ids), dtype=torch.long), **settings)
    return output[0, 1 if model.config.is_encoder_decoder else len(ids) :].tolist()


def training_batch(model, tokenizer):
    """For a decoder, a row is the source, then the target and the end token."""
    if model.config.is_encoder_decoder:
        batch = tokenizer(tiny.SOURCES, text_target=tiny.TARGETS, padding=True, return_tensors="pt")
        batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
        return batch
    sources = tokenizer(tiny.SOURCES)["input_ids"]
    targets = [[*ids, 2] for ids in tokenizer(tiny.TARGETS, add_special_tokens=False)["input_ids"]]
    batch = tokenizer.pad({"input_ids": [a + b for a, b in zip(sources, targets, strict=True)]}, return_tensors="pt")
    batch["labels"] = torch.full_like(batch["input_ids"], -100)
    for row, (source, target) in enumerate(zip(sources, targets, strict=True)):
        batch["labels"][row, len(source) : len(source) + len(target)] = torch.tensor(target)
    return batch


def losses_of(model, loss, steps=20):
    model.eval()  # No dropout.
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, eps=1e-9)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        losses.append(value.item())
    return losses


def record_stopped(model, tokenizer, prompts, beams):
    """Each stop string is from the middle of what one row would write, and starts inside a token."""
    free = [new_tokens(model, ids, max_new_tokens=12, num_beams=beams) for ids in prompts]
    pieces = [tokenizer.convert_ids_to_tokens(row[start : start + 2]) for row, start in ((free[0], 2), (free[2], 5))]
    strings = [tokenizer.convert_tokens_to_string(["a", *each])[1:].lstrip() for each in pieces]
    settings = {"num_beams": beams, "stop_strings": strings}
    tokens = [new_tokens(model, ids, max_new_tokens=12, tokenizer=tokenizer, **settings) for ids in prompts]
    has_stopped = transformers.StopStringCriteria(tokenizer, strings)
    finished = [
        bool(has_stopped(torch.tensor([ids + new]), None)) or new[-1] == model.config.eos_token_id
        for ids, new in zip(prompts, tokens, strict=True)
    ]
    return {"settings": settings, "tokens": tokens, "finished": finished}


def record_tiny(folder, family, facts, arrays):
    config = transformers.AutoConfig.for_model(**tiny.CONFIGS[family])
    shapes = {name: list(value.shape) for name, value in auto_class(config).from_config(config).named_parameters()}
    if family in ("t5+flan", "mt5"):
        shapes["lm_head.weight"] = shapes["shared.weight"]
    if family == "bart":
        shapes["final_logits_bias"] = [1, config.vocab_size]
    facts["shapes"][f"{family}/Generation"] = shapes
    tiny.write(folder, family, shapes)
    model = auto_class(config).from_pretrained(folder, attn_implementation="eager")
    tokenizer = transformers.BertTokenizer.from_pretrained(folder)
    prompts = tokenizer(tiny.SOURCES)["input_ids"]
    facts["searches"][family] = [
        [new_tokens(model, ids, max_new_tokens=12, **settings) for ids in prompts] for settings in tiny.SEARCHES
    ]
    if family == "llama":
        facts["stopped"] = [record_stopped(model, tokenizer, prompts, beams) for beams in (1, 3)]
    batch = training_batch(model, tokenizer)
    logits = model(**batch).logits.detach()
    is_real = batch["labels"] >= 0 if config.is_encoder_decoder else batch["attention_mask"] > 0
    arrays[f"{family}/Generation/logits"] = logits[is_real][:, ::4].numpy()
    if family == "t5":
        states = model.encoder(batch["input_ids"], batch["attention_mask"]).last_hidden_state
        arrays["t5/Generation/encoder"] = states[batch["attention_mask"] > 0].detach().numpy()
        warp = {"do_sample": True, "temperature": 0.3, "top_k": 6, "top_p": 0.8, "max_new_tokens": 1}
        scores = model.generate(torch.tensor(prompts[:1]), output_scores=True, return_dict_in_generate=True, **warp)
        facts["sampling"] = {"settings": warp, "probabilities": scores.scores[0][0].softmax(0).tolist()}
    facts["losses"][family] = losses_of(model, lambda: model(**batch).loss)


def record_real(name, prompts, is_chat):
    model = auto_class(transformers.AutoConfig.from_pretrained(name)).from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    rows = tokenizer(prompts)["input_ids"]
    if is_chat:
        turns = [[{"role": "user", "content": prompt}] for prompt in prompts]
        rows = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    searches = {"greedy": {}, "beams": {"num_beams": 3, "no_repeat_ngram_size": 3}}
    tokens = {
        kind: [new_tokens(model, ids, max_new_tokens=10, **own) for ids in rows] for kind, own in searches.items()
    }
    inputs = {"input_ids": torch.tensor(rows[:1])}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.tensor([[0, *tokens["greedy"][0][:3]]])
    return tokens | {
        "prompts": prompts,
        "ids": rows,
        "text": tokenizer.batch_decode(tokens["greedy"], skip_special_tokens=True),
        "logits": model(**inputs).logits[0, -1, ::512].tolist(),
    }


def record(folder, facts, arrays):
    facts |= {"searches": {}, "losses": {}}
    for family in tiny.GENERATORS:
        record_tiny(folder / f"{family}Generation", family, facts, arrays)
    facts["generated"] = {name: record_real(name, *rest) for name, rest in REAL.items()}
    facts["zero_shot"] = {}
    for family in ("bart", "bert"):
        nli = tiny.write(folder / f"{family}NLI", family, facts["shapes"][f"{family}/SequenceClassification"], **NLI)
        tokenizer = transformers.BertTokenizer.from_pretrained(nli)
        pipeline = transformers.pipeline("zero-shot-classification", str(nli), tokenizer=tokenizer)
        facts["zero_shot"][family] = [
            pipeline(tiny.SOURCES, ["cat", "long", "b"], hypothesis_template="it is {}.", multi_label=multi_label)
            for multi_label in (False, True)
        ]
