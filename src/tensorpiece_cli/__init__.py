"""The `tensorpiece` command. It is a package of its own, so that `--help` needn't import TensorFlow."""

import importlib
import os
import sys
import warnings

from tensorpiece_cli.arguments import parse

# Libraries would bury the command's own output in start-up notices.
_QUIET = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


def main(argv: list[str] | None = None) -> int:
    """Returns 0 on success, 1 if `verify` finds differences, and 2 for a mistake."""
    arguments = parse(argv)
    os.environ.update(_QUIET | dict(os.environ))
    warnings.formatwarning = lambda message, *_, **__: f"tensorpiece: warning: {message}\n"
    try:
        return importlib.import_module(f"tensorpiece_cli.{arguments.command}").run(arguments)
    except BrokenPipeError:  # As under `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # A traceback's status of 1 would read as "differences found".
        print(f"tensorpiece: error: {_one_line(error)}", file=sys.stderr)
        return 2


def _one_line(error: Exception) -> str:
    message = getattr(error, "message", None) or str(error) or type(error).__name__
    # Keras sets the cause in bold, and TensorFlow puts it in brackets, amid their own details.
    for opening, closing in (("assertion failed: [", "\n"), ("\x1b[1m", "\x1b[0m")):
        if opening in message:
            message = message.rpartition(opening)[2].partition(closing)[0].rstrip("]")
            break
    return " ".join(message.split())
