"""The notice that stands in for a format's main file while its other files are replaced."""

import re
from pathlib import Path

import tensorflow as tf

from tensorpiece.common import files
from tensorpiece.common.protobuf import field

# The main files of an adapter, a checkpoint and a tokenizer.
CHECKPOINT_FILES = ("adapter_config.json", "config.json", "tokenizer_config.json")
_START = "A write to "
# In a SavedModel, a few bytes of protobuf come before the text, and two after it.
_NOTICE = re.compile(f"(?:\x12.{{1,11}}?)?({_START}.*\\.)".encode(), re.DOTALL)


def write(path: str, main: str, earlier_folder: str, added: list[str]) -> None:
    """Writes to `path` what is to replace `main`. `added` are the files that the earlier version doesn't have."""
    deleting = f"delete the files {added} beside it, and " if added else ""
    text = (
        f"{_START}{main} is running, or was killed. Write it again. Or, for the earlier version, {deleting}copy back "
        f"all that is in {earlier_folder}."
    )
    if before := read(main):
        text += f" That leads to the notice of the write before: {before}"
    content = text.encode()
    if main.endswith("/saved_model.pb"):
        # A SavedModel with two empty graphs, the first of which has the text as its tag. TensorFlow and Serving load
        # neither, and list the tags in their errors.
        content = field(2, field(1, field(4, content))) + field(2, b"")
    if files.is_address(path):
        with tf.io.gfile.GFile(path, "wb") as file:
            file.write(content)
    else:
        Path(path).write_bytes(content)
        files.sync(path)


def read(main: str) -> str:
    """The notice's text, or "" if this file is no notice."""
    found = _NOTICE.match(files.read_bytes(main)) if files.is_file(main) else None
    return found[1].decode() if found else ""


def require_whole(folder: str, *main_files: str) -> None:
    """For a load. It changes nothing, since the write may still be running in another process."""
    for name in main_files:
        if text := read(files.joined(folder, name)):
            raise ValueError(text)
