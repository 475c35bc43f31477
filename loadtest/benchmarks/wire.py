"""Protobuf's wire format, for peers that must not turn each id into a Python object."""

from collections.abc import Iterator

Bytes = bytes | memoryview


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def number(field: int, value: int) -> bytes:
    return varint(field << 3) + varint(value)


def header(field: int, size: int) -> bytes:
    """What goes before `size` bytes of a string, a message or a packed list."""
    return varint(field << 3 | 2) + varint(size)


def delimited(field: int, payload: bytes) -> bytes:
    return header(field, len(payload)) + payload


def read_varint(message: Bytes, at: int) -> tuple[int, int]:
    """Returns it, and where it ends."""
    value = shift = 0
    while (byte := message[at]) >= 0x80:
        value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
    return value | byte << shift, at + 1


def delimited_fields(message: Bytes, at: int = 0) -> Iterator[tuple[int, int, int]]:
    """Yields each one's number, start and end. The others must be varints."""
    while at < len(message):
        tag, at = read_varint(message, at)
        size, at = read_varint(message, at)
        if tag & 7 == 2:
            yield tag >> 3, at, at + size
            at += size
