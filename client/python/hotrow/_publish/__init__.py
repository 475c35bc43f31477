"""Adds versions and deltas to a model's folder, while servers read it and others write to it.

A version or a delta is written completely before it gets a number, and the number is claimed by a
system call that fails if it is taken. So no writer waits for another, and one that dies leaves
nothing that a server would load.
"""

import errno
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hotrow import _files, _packed, _safetensors
from hotrow._arrays import Array, as_array, as_floats, as_ids
from hotrow._publish import _checks, _digest, _folder, _log
from hotrow._safetensors import StreamedTensor
from hotrow._wire import Bytes
from hotrow.export import tables_of

if TYPE_CHECKING:
    from hotrow.export import Modules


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
        version: By default, one more than the highest that the folder has had. FileExistsError if
            it is taken.
    """
    if isinstance(source, str | os.PathLike):
        file = Path(source) / "model.safetensors" if Path(source).is_dir() else Path(source)
        _safetensors.read_header(file)
        return add_version(_digest.contents_of(file), Path(folder), version)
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
    _files.make_folder(folder)
    with _files.staged(folder, Path.mkdir) as staged:
        digest = _digest.FileDigest()
        _files.write(staged / _packed.FILE_NAME, digest.tee(checkpoint), check)
        listed = {"size": digest.size, "digest": _digest.as_text(digest.value)}
        manifest = {_folder.MANIFEST_KEY: 1, "files": {_packed.FILE_NAME: listed}}
        _files.write(staged / _folder.READY, [json.dumps(manifest, indent=2).encode(), b"\n"])
        _files.sync(staged)
        used = [*_folder.numbered(folder), *_folder.numbered(folder, _folder.LAST_VERSION)]
        number = version or max(used, default=0) + 1
        while not _claim(staged, folder / str(number)):
            if version:
                raise FileExistsError(f"{folder} already has a version {version}")
            number += 1
    _folder.raise_mark(folder, _folder.LAST_VERSION, number)
    return number


def publish_delta(
    updates: Mapping[str, tuple[ArrayLike, ArrayLike]],
    folder: str | os.PathLike[str],
    version: int,
    *,
    check: bool = True,
    withdraw: bool = False,
) -> int:
    """Adds new values for some rows to a published version, and returns the delta's number.

    Args:
        updates: For each table, its ids as requests send them, and a matrix with a row for each.
        folder: The folder of versions.
        version: The number of the version to update.
        check: Whether to compare names, ids and values with the version's tables. Turn it off if
            the server's config renames them, maps their ids or gives them a wider precision.
        withdraw: Whether to go on if more than one delta has been removed from the end of the log.
            That withdraws them for good.
    """
    subfolder = Path(folder, str(version))
    if not (subfolder / _folder.READY).is_file():
        raise FileNotFoundError(f"{folder} has no published version {version}")
    if not updates:
        raise ValueError("a delta needs at least one table")
    _folder.read_manifest(subfolder)  # It raises if the version is not whole.
    arrays = {table: _as_update(table, *update) for table, update in updates.items()}
    if check:
        _checks.check_fit(arrays, subfolder)
    tensors: list[StreamedTensor] = []
    for table, (ids, rows) in arrays.items():
        tensors += StreamedTensor.of(f"{table}.ids", ids), StreamedTensor.of(f"{table}.rows", rows)
    return _log.append(subfolder, tensors, withdraw)


def _claim(staged: Path, version: Path) -> bool:
    """Renames a staged folder, unless the name is taken."""
    if version.exists():  # Renaming would replace an empty folder, which someone is about to fill.
        return False
    try:
        staged.rename(version)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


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
