"""Matrices that are read from a file a piece at a time."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from hotrow._arrays import Array, bytes_of
from hotrow._packed import ExportError

BLOCK_BYTES = 4 << 20


class Stream:
    """A matrix whose rows arrive in blocks of any size. It can be read once, in order."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], blocks: Callable[[], Iterator[Array]]
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self._start = blocks
        self._blocks: Iterator[Array] | None = None
        self._rest: Array = np.empty(0)

    def blocks(self) -> Iterator[Array]:
        return self._start()

    def __getitem__(self, rows: slice, /) -> Array:
        self._blocks = self._blocks or self.blocks()
        result = np.empty((rows.stop - rows.start, *self.shape[1:]), self.dtype)
        filled = 0
        while filled < len(result):
            if not len(self._rest):
                if (block := next(self._blocks, None)) is None:
                    raise ExportError("the source became shorter while it was read")
                self._rest = block
            part, self._rest = np.split(self._rest, [len(result) - filled])
            result[filled : filled + len(part)] = part
            filled += len(part)
        return result


def side_by_side(parts: Sequence[Stream]) -> Stream:
    """Joins matrices of which only one may be open at a time, by way of temporary files."""
    rows, dim = parts[0].shape[0], sum(part.shape[1] for part in parts)
    dtype = np.result_type(*(part.dtype for part in parts))

    def blocks() -> Iterator[Array]:
        with ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in parts]
            for part, file in zip(parts, files, strict=True):
                file.writelines(map(bytes_of, part.blocks()))
                file.seek(0)
            step = max(1, BLOCK_BYTES // (dim * dtype.itemsize))
            for _ in range(0, rows, step):
                yield np.hstack(
                    [_read_rows(*each, step) for each in zip(files, parts, strict=True)]
                )

    return Stream((rows, dim), dtype, blocks)


def _read_rows(file: IO[bytes], matrix: Stream, rows: int) -> Array:
    """Reads the next rows of a file that has the matrix with no gaps."""
    data = file.read(rows * matrix.shape[1] * matrix.dtype.itemsize)
    return np.frombuffer(data, matrix.dtype).reshape(-1, matrix.shape[1])
