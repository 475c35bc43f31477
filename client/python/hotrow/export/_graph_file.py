"""Writes and reads hotrow's metadata in an ONNX file, without the onnx package."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xxhash import xxh3_64, xxh3_64_hexdigest

from hotrow import _wire
from hotrow._packed import DENSE_KEY, ExportError

FILE_NAME = "dense.onnx"
MAX_TABLE_BYTES = 16 << 20  # Of a table that is in the graph, since the server cannot look it up.

_MAX_BYTES = 2**31 - 1  # Protobuf's limit.
_METADATA_PROPS, _KEY, _VALUE = 14, 1, 2  # ONNX's field numbers.

# The exporter's files end with their id, which is a digest of the file with zeros in its place.
_BLANK_ID = "0" * 16
_END = b'"}'
_ID = slice(-len(_BLANK_ID) - len(_END), -len(_END))


@dataclass(frozen=True)
class Graph:
    data: bytes
    id: str


def check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise ExportError(f"the dense half has {size:,} bytes, and an ONNX file holds 2 GiB")


def seal(onnx: bytes, inputs: Mapping[str, Sequence[str]], independent_samples: bool) -> Graph:
    """Adds the metadata to an encoded model."""
    settings = {"format": 1, "inputs": inputs, "independent_samples": independent_samples}
    entry = _wire.delimited(_KEY, DENSE_KEY.encode())
    entry += _wire.delimited(_VALUE, json.dumps(settings | {"id": _BLANK_ID}).encode())
    blank = onnx + _wire.delimited(_METADATA_PROPS, entry)
    check_size(len(blank))
    digest = xxh3_64_hexdigest(blank)
    return Graph(blank[: _ID.start] + digest.encode() + _END, digest)


def is_sealed(path: Path) -> bool:
    """Returns whether the exporter wrote this file, and nobody has changed it since."""
    data = memoryview(path.read_bytes() if path.is_file() else b"")
    digest = xxh3_64(data[: _ID.start])
    digest.update(_BLANK_ID.encode() + data[_ID.stop :])
    return data[_ID] == digest.hexdigest().encode()


def read_id(path: Path) -> str:
    """Returns the id in a graph's metadata, or else the digest that `hotrow pack` knows it by."""
    data = path.read_bytes()
    try:
        entries = _wire.Message(data).messages(_METADATA_PROPS)
        metadata = {entry.text(_KEY): entry.text(_VALUE) for entry in entries}
        found: str | None = json.loads(metadata.get(DENSE_KEY, "{}")).get("id")
    except (ValueError, AttributeError):
        raise ValueError(f"{path} is not an ONNX file that hotrow can serve") from None
    return found or xxh3_64_hexdigest(data)
