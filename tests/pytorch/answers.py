"""Question answering on PyTorch, by a plain search of the logits. As a script it answers JSON from standard input."""

import json
import sys

import torch
import transformers


@torch.no_grad()
def best_answer(model, tokenizer, question, context, may_decline=False):
    """The span of at most 30 context tokens with the highest start plus end logit, widened to whole words."""
    windows = tokenizer(question, context, truncation="only_second", stride=128, return_overflowing_tokens=True)
    whole = tokenizer(context, add_special_tokens=False)
    best = None
    for row, window in enumerate(windows.encodings):
        outputs = model(**{name: torch.tensor([windows[name][row]]) for name in tokenizer.model_input_names})
        starts = outputs.start_logits[0].tolist()
        ends = outputs.end_logits[0].tolist()
        places = [place for place, text in enumerate(window.sequence_ids) if text == 1]
        for first in places:
            for last in range(first, min(first + 30, places[-1] + 1)):
                if best is None or starts[first] + ends[last] > best[0]:
                    best = starts[first] + ends[last], window.word_ids[first], window.word_ids[last]
    if may_decline and starts[0] + ends[0] > best[0]:  # For a context of one window.
        return {"answer": "", "start": 0, "end": 0}
    start = whole.word_to_chars(best[1]).start
    end = whole.word_to_chars(best[2]).end
    return {"answer": context[start:end], "start": start, "end": end}


if __name__ == "__main__":
    loaded = (
        auto.from_pretrained(sys.argv[1])
        for auto in (transformers.AutoModelForQuestionAnswering, transformers.AutoTokenizer)
    )
    network, words = loaded
    print(json.dumps([best_answer(network, words, *pair)["answer"] for pair in json.load(sys.stdin)]))
