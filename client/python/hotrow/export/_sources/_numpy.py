"""Reads NumPy's .npz and .npy files."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from hotrow._arrays import Array, read_npy_header
from hotrow._packed import ExportError
from hotrow.export._sources._named_arrays import read_arrays
from hotrow.export._sources._reading import Found, Request, reading, table_name
from hotrow.export._sources._streams import BLOCK_BYTES, Stream
from hotrow.export._table import HASH_THEM, Matrix, Table


def read(path: Path, request: Request) -> Found:
    with reading(path):
        if not zipfile.is_zipfile(path) or path.suffix == ".npy":
            return _read_npy(path, request)
        with zipfile.ZipFile(path) as archive:
            arrays = {
                name.removesuffix(".npy"): _open_member(path, archive, name)
                for name in archive.namelist()
            }
            return read_arrays(arrays, lambda name: _load_ids(archive.open(f"{name}.npy")), request)


def _read_npy(path: Path, request: Request) -> Found:
    """Its ids are in another file, which --ids names."""
    if not request.wants(name := table_name(path)):
        return Found([], [name])
    with path.open("rb") as file:
        if read_npy_header(file)[2].hasobject:
            raise ExportError(
                f"{path} holds Python objects, such as a dict, which only unpickling could read; "
                "if you trust it, load it yourself, and pass it to hotrow.export as a hotrow.Table"
            )
    ids = request.options(name).ids
    keys = _load_ids(Path(ids).open("rb")) if ids else None  # noqa: SIM115
    return Found([request.table(name, Table(np.load(path, mmap_mode="r"), keys))])


def _load_ids(file: IO[bytes]) -> Array:
    with file:
        if read_npy_header(file)[2].hasobject:
            raise ExportError(
                f"{file.name} holds Python objects, which only unpickling could read. Save integer "
                f"ids with astype('int64'). If they are strings: {HASH_THEM}"
            )
        file.seek(0)
        return npy.read_array(file)


def _open_member(path: Path, archive: zipfile.ZipFile, name: str) -> Matrix:
    with archive.open(name) as file:
        shape, _, dtype = read_npy_header(file)
    return Stream(shape, dtype, partial(_blocks, path, name))


def _blocks(path: Path, name: str) -> Iterator[Array]:
    with reading(path), zipfile.ZipFile(path) as archive, archive.open(name) as file:
        shape, is_column_major, dtype = read_npy_header(file)
        if is_column_major:
            yield _mapped_copy(file, shape, dtype)
            return
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        while data := file.read(row_bytes * max(1, BLOCK_BYTES // row_bytes)):
            yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])


def _mapped_copy(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Each row is spread over all of the data, and an archive can only be read in order."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        return np.memmap(copy, dtype, "r", shape=shape, order="F")
