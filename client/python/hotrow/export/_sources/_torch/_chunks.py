"""Joins a tensor that was saved in shards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from hotrow._packed import ExportError


@dataclass(frozen=True)
class Chunk:
    """One shard of a tensor, which `read` returns."""

    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    read: Callable[[], torch.Tensor]


class ChunkedTensor:
    """It keeps only the shards that are partly read."""

    def __init__(
        self, key: str, shape: Sequence[int], dtype: torch.dtype, chunks: Sequence[Chunk]
    ) -> None:
        self.shape = torch.Size(shape)
        self.dtype = dtype
        self._key = key
        # Ranks that save by themselves each write their copy of a replicated tensor.
        self._copies: dict[tuple[range, ...], list[Chunk]] = {}
        for chunk in chunks:
            place = (range(at, at + n) for at, n in zip(chunk.offsets, chunk.sizes, strict=True))
            self._copies.setdefault(tuple(place), []).append(chunk)
        self._loaded: dict[object, torch.Tensor] = {}

    def __getitem__(self, rows: slice, /) -> torch.Tensor:
        start, stop, _ = rows.indices(self.shape[0])
        block = torch.empty(stop - start, *self.shape[1:], dtype=self.dtype)
        writes = torch.zeros(block.shape, dtype=torch.int16)
        for place, copies in self._copies.items():
            top, *columns = (slice(each.start, each.stop) for each in place)
            first, last = max(start, top.start), min(stop, top.stop)
            if first >= last:
                continue
            if place not in self._loaded:
                self._loaded[place] = self._read(copies)
            shard = self._loaded.pop(place) if last == top.stop else self._loaded[place]
            target = slice(first - start, last - start), *columns
            block[target] = shard[first - top.start : last - top.start]
            writes[target] += 1
        if (writes != 1).any():
            raise ExportError(
                f"{self._key}: its shards do not cover rows {start} to {stop - 1} once each; a "
                "rank's file may be missing, or be left from another save"
            )
        return block

    def _read(self, copies: Sequence[Chunk]) -> torch.Tensor:
        shard = copies[0].read()
        if shard.shape != copies[0].sizes or shard.dtype != self.dtype:
            raise ExportError(f"{self._key}: a shard is not what the index describes")
        if not all(torch.equal(shard, other.read()) for other in copies[1:]):
            raise ExportError(f"{self._key}: several ranks saved it, with different values")
        return shard
