"""Records the losses of 20 steps of Adam, for each task that doesn't generate."""

import sentence_transformers as st
import tiny
import torch
import transformers
from record_generation import losses_of
from torch.nn.functional import cross_entropy


def head_losses(folder, task):
    model = getattr(transformers, f"AutoModelFor{task}").from_pretrained(folder / f"bert{task}")
    batch = transformers.BertTokenizer.from_pretrained(folder / "bert")(
        tiny.SOURCES, tiny.TARGETS, padding=True, return_tensors="pt"
    )
    ids = batch["input_ids"]
    is_padding = batch["attention_mask"] == 0

    def answer_loss():
        # Padding has no states here, so it takes no share of the probability.
        outputs = model(**batch)
        choices = (logits.masked_fill(is_padding, -1e9) for logits in (outputs.start_logits, outputs.end_logits))
        return (
            sum(cross_entropy(logits, torch.full([4], place)) for logits, place in zip(choices, (1, 3), strict=True))
            / 2
        )

    labels = {
        "SequenceClassification": torch.tensor([0, 1, 2, 1]),
        "TokenClassification": (ids % 3).masked_fill(is_padding, -100),
        "MaskedLM": ids.masked_fill(is_padding | (ids % 2 == 0), -100),
    }
    return losses_of(model, (lambda: model(**batch, labels=labels[task]).loss) if task in labels else answer_loss)


def embedder_losses(folder, loss_class, sides, scores):
    model = st.SentenceTransformer(str(folder / "bert"))
    loss = loss_class(model)
    return losses_of(model, lambda: loss([model.preprocess(side) for side in sides], scores))


def record(folder, facts, arrays):
    facts["losses"] |= {task: head_losses(folder, task) for task in tiny.TASKS}
    losses = st.sentence_transformer.losses
    pairs = [tiny.SOURCES, tiny.TARGETS]
    negatives = [tiny.TEXTS[:4], tiny.TEXTS[2:]]
    facts["losses"]["negatives"] = embedder_losses(folder, losses.MultipleNegativesRankingLoss, pairs + negatives, None)
    facts["losses"]["scores"] = embedder_losses(folder, losses.CoSENTLoss, pairs, torch.tensor([0.1, 0.9, 0.5, 0.5]))
