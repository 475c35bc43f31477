"""Writes safetensors files block by block, where the safetensors library needs all in memory."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hotrow._arrays import Array, bytes_of
from hotrow._wire import Bytes

if TYPE_CHECKING:
    from hotrow._publish._storage import Location

METADATA = "__metadata__"

_DTYPES = {"<i8": "I64", "<u8": "U64", "<f4": "F32", "<f2": "F16"}
_ITEM_SIZES = {"I64": 8, "U64": 8, "F32": 4, "F16": 2, "U8": 1}
_MAX_HEADER = 100_000_000


@dataclass(frozen=True)
class StreamedTensor:
    """A tensor whose `blocks`, end to end, are its data."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    blocks: Iterable[Array]

    @classmethod
    def of(cls, name: str, array: Array) -> Self:
        return cls(name, _DTYPES[array.dtype.str], array.shape, [array])

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * _ITEM_SIZES[self.dtype]


def encode(
    tensors: Sequence[StreamedTensor], metadata: Mapping[str, str], alignment: int = 8
) -> Iterator[Bytes]:
    """Yields a file's contents.

    The format allows no gaps, so the tensors are written in the order that keeps their rows
    aligned.
    """
    tensors = sorted(tensors, key=lambda each: each.row_bytes & -each.row_bytes, reverse=True)
    entries: dict[str, object] = {METADATA: metadata} if metadata else {}
    end = 0
    for tensor in tensors:
        start, end = end, end + tensor.shape[0] * tensor.row_bytes
        entry = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, end]}
        entries[tensor.name] = entry
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-(8 + len(header)) % alignment)
    yield len(header).to_bytes(8, "little") + header
    for tensor in tensors:
        yield from map(bytes_of, tensor.blocks)


def read_header(path: "Location") -> dict[str, Any]:
    """Returns a file's header, after checking that the file is as long as the header says."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        try:
            header = dict(json.loads(file.read(size if size <= _MAX_HEADER else 0)))
            ends = [entry["data_offsets"][1] for name, entry in header.items() if name != METADATA]
            expected = 8 + size + max(ends, default=0)
        except (ValueError, TypeError, LookupError):
            raise ValueError(f"{path} is not a safetensors file") from None
    if (actual := path.stat().st_size) != expected:
        raise ValueError(f"{path} has {actual} bytes, but its header describes {expected}")
    return header


def offset_of(path: "Location", header: Mapping[str, Any], name: str) -> int:
    """Returns where in the file a tensor begins."""
    data_bytes = max(entry["data_offsets"][1] for key, entry in header.items() if key != METADATA)
    return int(path.stat().st_size - data_bytes + header[name]["data_offsets"][0])


def map_tensor(path: Path, header: Mapping[str, Any], name: str) -> Array:
    """Memory-maps a U8 or I64 tensor."""
    dtype, shape = {"U8": "u1", "I64": "<i8"}[header[name]["dtype"]], tuple(header[name]["shape"])
    return np.asarray(np.memmap(path, dtype, "r", offset_of(path, header, name), shape))
