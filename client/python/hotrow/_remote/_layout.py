"""Lays out a stand-in's output, from a reply in which repeated features have a row for each run."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hotrow._arrays import Array
from hotrow._protocol import Tensor

# Some columns of a reply's tensor, and the columns of the output that they go to.
_Copy = tuple[slice, slice]


class Column(NamedTuple):
    """The part of a `Feature` that decides where its values go."""

    name: str
    input: str
    dim: int


class Layout:
    """The tensors to ask for, one for each number of rows, and where their columns belong."""

    def __init__(self, columns: Sequence[Column], repeated: frozenset[str]) -> None:
        self._width = 0
        # Each key says whether the tensor has a row for each run, rather than for each sample.
        names: dict[bool, list[str]] = {}
        self._copies: dict[bool, list[_Copy]] = {}
        for column in columns:
            by_run = column.input in repeated
            names.setdefault(by_run, []).append(column.name)
            _add_copy(self._copies.setdefault(by_run, []), self._width, column.dim)
            self._width += column.dim
        self.outputs = tuple(map(tuple, names.values()))

    def join(self, tensors: Sequence[Tensor], run_sizes: Sequence[int]) -> Array:
        """Copies the reply to `outputs` into a new matrix that has a row for each sample."""
        if not run_sizes:
            return tensors[0].values.copy()
        joined = np.empty((sum(run_sizes), self._width), tensors[0].values.dtype)
        for tensor, (by_run, copies) in zip(tensors, self._copies.items(), strict=True):
            rows = tensor.values
            if by_run and len(run_sizes) > 1:  # A single row is broadcast.
                rows = rows.repeat(run_sizes, axis=0)
            for source, target in copies:
                joined[:, target] = rows[:, source]
        return joined


def _add_copy(copies: list[_Copy], to: int, dim: int) -> None:
    """Sends a tensor's next `dim` columns to column `to`. Neighbours share one copy."""
    source, target = copies[-1] if copies else (slice(0, 0), slice(0, 0))
    if target.stop == to:
        copies[-1:] = [(slice(source.start, source.stop + dim), slice(target.start, to + dim))]
    else:
        copies.append((slice(source.stop, source.stop + dim), slice(to, to + dim)))


@functools.lru_cache(maxsize=64)
def layout_of(columns: tuple[Column, ...], repeated: frozenset[str]) -> Layout:
    return Layout(columns, repeated)
