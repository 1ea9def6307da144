"""`tensorpiece convert`."""

import argparse

from tensorpiece_cli.arguments import hub_arguments, require_free_folder


def run(arguments: argparse.Namespace) -> int:
    require_free_folder(arguments)
    from tensorpiece.checkpoints.converting import convert

    convert(arguments.model, arguments.folder, hub_arguments(arguments))
    print(f"Wrote {arguments.folder}")
    return 0
