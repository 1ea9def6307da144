"""`tensorpiece generate`."""

import argparse
import json

from tensorpiece_cli.arguments import CHAT_OPTIONS, GENERATION_SETTINGS, given, hub_arguments
from tensorpiece_cli.lines import texts_of


def run(arguments: argparse.Namespace) -> int:
    texts = list(texts_of(arguments))
    import tensorpiece as tp

    options = given(arguments, CHAT_OPTIONS) | hub_arguments(arguments)
    answers = tp.TextGenerator.from_pretrained(arguments.model, **options).infer(
        texts, **given(arguments, GENERATION_SETTINGS)
    )
    for text, ids, count, finished in zip(
        *(answers[name] for name in ("text", "token_ids", "count", "finished")), strict=True
    ):
        if arguments.json:
            print(json.dumps({"text": text, "token_ids": ids[:count].tolist(), "finished": bool(finished)}))
        else:
            print(text)
    return 0
