"""JSON that is compressed and in base64, so that Keras handles it as one string."""

import base64
import json
import zlib
from collections.abc import Callable
from typing import Any


def compress(value: Any, default: Callable[[Any], Any] | None = None) -> str:
    document = json.dumps(value, default=default, ensure_ascii=False, separators=(",", ":"))
    return base64.b64encode(zlib.compress(document.encode(), level=4)).decode()


def decompress(packed: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(packed, validate=True)))
