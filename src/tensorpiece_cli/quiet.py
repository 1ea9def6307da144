"""Keeps the libraries' start-up notices from burying a program's own output."""

import os

_QUIET = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


def quiet_libraries() -> None:
    """Call it before they are imported. What the user has set stays."""
    os.environ.update(_QUIET | dict(os.environ))
