"""`tensorpiece encode`."""

import argparse
import json

from tensorpiece_cli.arguments import hub_arguments
from tensorpiece_cli.lines import texts_of


def run(arguments: argparse.Namespace) -> int:
    import tensorpiece as tp
    from tensorpiece.tokenizer.spec_layer import definition_of

    tokenizer = tp.Tokenizer.from_pretrained(
        arguments.model, truncation=False, padding=False, **hub_arguments(arguments)
    )
    spellings = definition_of(tokenizer).spec.spellings()
    for text in texts_of(arguments):
        ids = tokenizer(text)["input_ids"].numpy().tolist()
        tokens = [spellings[token_id] or "" for token_id in ids]
        if arguments.json:
            print(json.dumps({"text": text, "tokens": tokens, "input_ids": ids}), flush=True)
        else:
            print("tokens:", *tokens)
            print("ids:   ", *ids, flush=True)
    return 0
