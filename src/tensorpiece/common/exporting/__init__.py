"""The one writer of exports, for tokenizers and models."""

from tensorpiece.common.exporting.signatures import Request, Signature, request_with
from tensorpiece.common.exporting.writer import Destination, destination, write

__all__ = ["Destination", "Request", "Signature", "destination", "request_with", "write"]
