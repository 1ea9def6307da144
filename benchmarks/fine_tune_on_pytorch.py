"""PyTorch's side of `questions_from_answers` in tasks.py. It reads the examples as JSON, and prints its results."""

import json
import sys
import time

import torch
import transformers


def batches(tokenizer, examples):
    for start in range(0, len(examples), 16):
        sources, targets = map(list, zip(*examples[start : start + 16], strict=True))
        batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
        yield batch


@torch.no_grad()
def mean_loss(model, test):
    model.eval()
    return sum(model(**batch).loss.item() for batch in test) / len(test)


def main():
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(sys.argv[1])
    train, test = (list(batches(tokenizer, examples)) for examples in json.load(sys.stdin))
    optimizer = torch.optim.Adam(model.parameters(), 3e-4)
    before = mean_loss(model, test)
    start = time.perf_counter()
    model.train()
    for batch in train:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    seconds = time.perf_counter() - start
    after = mean_loss(model, test)
    texts = []
    for batch in test:
        ids = model.generate(batch["input_ids"], attention_mask=batch["attention_mask"], max_new_tokens=32)
        texts += tokenizer.batch_decode(ids, skip_special_tokens=True)
    print(json.dumps([before, after, seconds, texts]))


if __name__ == "__main__":
    main()
