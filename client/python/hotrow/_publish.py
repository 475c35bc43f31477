"""Adds versions and deltas to a model's folder, while servers read it and others write to it.

A file is written completely before it gets a number, and the number is claimed by a system call
that fails if it is taken. So no lock is needed, and a writer that dies leaves nothing that a server
would load.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hotrow import _files, _packed, _safetensors
from hotrow._arrays import Array, as_array, as_floats, as_ids
from hotrow._safetensors import StreamedTensor
from hotrow._wire import Bytes
from hotrow.export import tables_of

if TYPE_CHECKING:
    from hotrow.export import Modules

_READY = "READY"
_MAX_DELTA_BYTES = 512 << 20  # The server's limit.


def publish_version(
    source: "Modules | str | os.PathLike[str]",
    folder: str | os.PathLike[str],
    *,
    version: int | None = None,
) -> int:
    """Adds a version to a model's folder of versions, and returns its number.

    Args:
        source: A module or dict of modules to export, or the path of a safetensors file or an
            exported folder to copy.
        folder: The model's `checkpoint` in the server's config.
        version: By default, one more than the highest there. FileExistsError if it is taken.
    """
    if isinstance(source, str | os.PathLike):
        file = Path(source) / "model.safetensors" if Path(source).is_dir() else Path(source)
        _safetensors.read_header(file)
        return add_version(_contents(file), Path(folder), version)
    tables, check_file = tables_of(source)
    return add_version(_packed.encode(tables), Path(folder), version, check_file)


def add_version(
    checkpoint: Iterable[Bytes],
    folder: Path,
    version: int | None = None,
    check: _files.Check | None = None,
) -> int:
    if version is not None:
        if not isinstance(version, int) or version < 1:
            raise ValueError(f"versions are numbered from 1, not {version!r}")
        if (folder / str(version)).exists():  # Fail early, before the time is spent on writing.
            raise FileExistsError(f"{folder} already has a version {version}")
    with _files.staged(folder, checkpoint, check) as file:
        if version is None:
            version = _claim_next(folder, "", Path.mkdir)
        else:
            (folder / str(version)).mkdir()
        subfolder = folder / str(version)
        file.rename(subfolder / _packed.FILE_NAME)
        _files.sync(subfolder)
        (subfolder / _READY).touch()
        _files.sync(subfolder / _READY)
        _files.sync(subfolder)
    return version


def publish_delta(
    updates: Mapping[str, tuple[ArrayLike, ArrayLike]],
    folder: str | os.PathLike[str],
    version: int,
    *,
    check: bool = True,
) -> int:
    """Adds new values for some rows to a published version, and returns the delta's number.

    Args:
        updates: For each table, its ids as requests send them, and a matrix with a row for each.
        folder: The folder of versions.
        version: The number of the version to update.
        check: Whether to compare names, widths and ids with the version's tables, if it is packed.
            Turn it off if the server's config renames them or maps their ids.
    """
    subfolder = Path(folder, str(version))
    if not (subfolder / _READY).is_file():
        raise FileNotFoundError(f"{folder} has no published version {version}")
    if not updates:
        raise ValueError("a delta needs at least one table")
    checkpoint = subfolder / _packed.FILE_NAME  # A version may have an index or a .npy instead.
    shapes = _packed.read_shapes(checkpoint) if check and checkpoint.is_file() else None
    tensors: list[StreamedTensor] = []
    for table, update in updates.items():
        ids, rows = _as_update(table, *update)
        if shapes is not None:
            _check_fit(table, ids, rows, shapes)
        tensors += StreamedTensor.of(f"{table}.ids", ids), StreamedTensor.of(f"{table}.rows", rows)
    with _files.staged(subfolder / "deltas", _safetensors.encode(tensors, {})) as file:
        if (size := file.stat().st_size) > _MAX_DELTA_BYTES:
            raise ValueError(
                f"the delta has {size} bytes, and may have {_MAX_DELTA_BYTES}; "
                "split it, or publish a version"
            )
        return _claim_next(file.parent, ".safetensors", partial(os.link, file))


def _contents(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, 4 << 20), b"")


def _claim_next(folder: Path, suffix: str, create: Callable[[Path], None]) -> int:
    """Claims the next free number. `create` must raise FileExistsError if the path is taken."""
    pattern = re.compile(f"([0-9]+){re.escape(suffix)}")
    taken = [int(match[1]) for path in folder.iterdir() if (match := pattern.fullmatch(path.name))]
    number = max(taken, default=0) + 1
    while True:
        try:
            create(folder / f"{number}{suffix}")
        except FileExistsError:
            number += 1
        else:
            return number


def _as_update(table: str, given_ids: ArrayLike, given_rows: ArrayLike) -> tuple[Array, Array]:
    ids = as_ids(given_ids, f"table {table!r}: its ids")
    rows = as_array(given_rows, f"table {table!r}: its rows")
    if rows.dtype != "<f2":
        with np.errstate(over="ignore"):  # Refused below.
            rows = as_floats(rows, f"table {table!r}: its rows")
    if ids.ndim != 1 or rows.ndim != 2 or len(ids) != len(rows):
        raise ValueError(
            f"table {table!r}: expected ids of shape (n,) and rows of shape (n, dim), "
            f"not {ids.shape} and {rows.shape}"
        )
    if (ids == -1).any():
        raise ValueError(f"table {table!r}: id -1 is padding, and has no row")
    if not (finite := np.isfinite(rows).all(axis=1)).all():
        raise ValueError(f"table {table!r}: the row of id {ids[~finite][0]} is not finite")
    return ids, rows


def _check_fit(table: str, ids: Array, rows: Array, shapes: Mapping[str, _packed.Shape]) -> None:
    """Checks a delta against its table, since one that a server refuses blocks all later ones."""
    if (shape := shapes.get(table)) is None:
        raise ValueError(f"the version has no table {table!r}, only {list(shapes)}")
    if rows.shape[1] != shape.dim:
        raise ValueError(f"table {table!r} has {shape.dim} columns, not {rows.shape[1]}")
    if shape.ids is not None and len(outside := ids[(ids < 0) | (ids >= shape.ids)]):
        raise ValueError(f"table {table!r} has ids from 0 to {shape.ids - 1}, not {outside[0]}")
