"""Encodes and decodes Protobuf's wire format, without copying a field's bytes.

The protobuf library would make a Python object of each id in a request, and copy a reply's tensors
twice, which together take longer than the lookup.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable

Bytes = bytes | memoryview

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5

# A caller's messages have the same names, tags and settings, call after call.
_remembered = functools.lru_cache(maxsize=256)


def varint(value: int) -> bytes:
    encoded = []
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


@_remembered
def varints(values: tuple[int, ...]) -> bytes:
    return b"".join(map(varint, values))


@_remembered
def number(field: int, value: int) -> bytes:
    return varint(field << 3 | _VARINT) + varint(value)


def fixed64(field: int, value: int) -> bytes:
    return varint(field << 3 | _FIXED64) + value.to_bytes(8, "little")


@_remembered
def header(field: int, size: int) -> bytes:
    """Returns the tag and length that precede `size` bytes of a string, message or packed list."""
    return varint(field << 3 | _DELIMITED) + varint(size)


def delimited(field: int, payload: bytes) -> bytes:
    return header(field, len(payload)) + payload


def nested(field: int, parts: list[Bytes]) -> list[Bytes]:
    """Returns a message's parts with its header, so that its arrays are copied by only one join."""
    return [header(field, sum(map(len, parts))), *parts]


def texts(field: int, values: Iterable[str]) -> bytes:
    return _texts(field, tuple(values))


@_remembered
def _texts(field: int, values: tuple[str, ...]) -> bytes:
    return b"".join(delimited(field, value.encode()) for value in values)


def _read_varint(data: Bytes, at: int) -> tuple[int, int]:
    """Returns the varint that starts at `at`, and the position after it."""
    value = shift = 0
    try:
        if (byte := data[at]) < 0x80:
            return byte, at + 1
        while (byte := data[at]) >= 0x80:
            value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
    except IndexError:
        raise ValueError("the message ends inside a number") from None
    return value | byte << shift, at + 1


@_remembered
def _read_varints(packed: bytes) -> tuple[int, ...]:
    values, at = [], 0
    while at < len(packed):
        value, at = _read_varint(packed, at)
        values.append(value)
    return tuple(values)


class Message:
    """A decoded message, whose fields are read by number. An absent field has its default value."""

    def __init__(self, encoded: Bytes) -> None:
        self._numbers: dict[int, list[int]] = defaultdict(list)
        self._views: dict[int, list[memoryview]] = defaultdict(list)
        data, at = memoryview(encoded), 0
        while at < len(data):
            tag, at = _read_varint(data, at)
            field, kind = tag >> 3, tag & 7
            if kind == _VARINT:
                value, at = _read_varint(data, at)
                self._numbers[field].append(value)
            elif kind == _DELIMITED:
                size, at = _read_varint(data, at)
                self._views[field].append(data[at : at + size])
                at += size
            elif kind in (_FIXED32, _FIXED64):
                size = 4 if kind == _FIXED32 else 8
                self._numbers[field].append(int.from_bytes(data[at : at + size], "little"))
                at += size
            else:
                raise ValueError(f"field {field} has the unknown wire type {kind}")
        if at > len(data):
            raise ValueError("the message ends inside a field")

    def number(self, field: int) -> int:
        return (self._numbers[field] or [0])[-1]

    def zigzag(self, field: int) -> int:
        """Returns a sint64 field."""
        value = self.number(field)
        return (value >> 1) ^ -(value & 1)

    def numbers(self, field: int) -> tuple[int, ...]:
        """Returns a repeated varint field, whether it is packed or not."""
        values = list(self._numbers[field])
        for packed in self._views[field]:
            values += _read_varints(bytes(packed))
        return tuple(values)

    def signed_numbers(self, field: int) -> tuple[int, ...]:
        """Returns a repeated int64 field."""
        return tuple(value - 2**64 if value >= 2**63 else value for value in self.numbers(field))

    def view(self, field: int) -> memoryview:
        return (self._views[field] or [memoryview(b"")])[-1]

    def text(self, field: int) -> str:
        return str(self.view(field), "utf-8")

    def texts(self, field: int) -> tuple[str, ...]:
        return tuple(str(view, "utf-8") for view in self._views[field])

    def messages(self, field: int) -> list["Message"]:
        return [Message(view) for view in self._views[field]]
