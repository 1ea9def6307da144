"""Writes protobuf messages whose classes are not at hand."""


def field(number: int, payload: bytes) -> bytes:
    """A length-delimited protobuf field."""
    header = [number << 3 | 2]
    size = len(payload)
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + payload
