"""The `tensorpiece` command. It is a package of its own, so that `--help` needn't import TensorFlow."""

import importlib
import io
import os
import sys
import warnings

from tensorpiece_cli.arguments import parse
from tensorpiece_cli.quiet import quiet_libraries


def main(argv: list[str] | None = None) -> int:
    """Returns 0 on success, 1 if `verify` finds differences, and 2 for a mistake."""
    # On Windows a pipe or a file gets the locale's code page, which lacks most tokens' characters.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    arguments = parse(argv)
    quiet_libraries()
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
