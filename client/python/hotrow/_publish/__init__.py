"""Adds versions and deltas to a model's folder, while servers read it and others write to it.

A version or a delta is written completely before it gets a number, and the number is claimed by a
system call that fails if it is taken. So no writer waits for another, and one that dies leaves
nothing that a server would load.
"""

import errno
import json
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hotrow import _files, _packed
from hotrow._arrays import Array, as_array, as_floats, as_ids
from hotrow._packed import DenseRecord
from hotrow._publish import _checks, _digest, _folder, _log
from hotrow._safetensors import StreamedTensor
from hotrow._wire import Bytes
from hotrow.export import _graph_file, contents_of
from hotrow.export._contents import Contents

if TYPE_CHECKING:
    from hotrow.export import Modules


def publish_version(
    source: "Modules | str | os.PathLike[str]",
    folder: str | os.PathLike[str],
    *,
    version: int | None = None,
    example: object = None,
) -> int:
    """Adds a version to a model's folder of versions, and returns its number.

    Args:
        source: A module or dict of modules to export, or the path of a safetensors file or an
            exported folder or a version to copy, with its graph.
        folder: The model's `checkpoint` in the server's config.
        version: By default, one more than the highest that the folder has had. FileExistsError if
            it is taken.
        example: What the module's `forward` takes, as for `export`. The version can then score.
    """
    if not isinstance(source, str | os.PathLike):
        return add_version(contents_of(source, example), Path(folder), version)
    if example is not None:
        raise TypeError("an example goes with a module, and a path is copied as it is")
    file = Path(source) / _packed.FILE_NAME if Path(source).is_dir() else Path(source)
    files = {_packed.FILE_NAME: _digest.contents_of(file)}
    if record := DenseRecord.read(file):
        graph = file.with_name(record.file)
        if record.file in (_packed.FILE_NAME, _folder.READY) or not graph.is_file():
            raise FileNotFoundError(f"{file} has the dense half {graph}, which is no graph's file")
        files[record.file] = _digest.contents_of(graph)
    elif file.with_name(_folder.READY).exists():  # Its graph may have files of weights beside it.
        for graph in sorted(file.parent.glob(f"{_graph_file.FILE_NAME}*")):
            files[graph.name] = _digest.contents_of(graph)
    return _add_files(files, Path(folder), version, partial(_check_copy, file, record))


def add_version(contents: Contents, folder: Path, version: int | None = None) -> int:
    files: dict[str, Iterable[Bytes]] = {
        _packed.FILE_NAME: contents.checkpoint(_graph_file.FILE_NAME)
    }
    if contents.graph:
        files[_graph_file.FILE_NAME] = [contents.graph.data]

    def check(staged: Path) -> None:
        graph = staged / _graph_file.FILE_NAME if contents.graph else None
        contents.check(staged / _packed.FILE_NAME, graph)

    return _add_files(files, folder, version, check)


def _check_copy(source: Path, record: DenseRecord | None, staged: Path) -> None:
    """Checks the copies and not the originals, which another export may be replacing."""
    if DenseRecord.read(staged / _packed.FILE_NAME) != record or (
        record and record.id and record.id != _graph_file.read_id(staged / record.file)
    ):
        raise ValueError(
            f"{source} and its graph are from different exports; export again, or wait for the "
            "export that is under way"
        )


def _add_files(
    files: Mapping[str, Iterable[Bytes]],
    folder: Path,
    version: int | None,
    check: Callable[[Path], None],
) -> int:
    if version is not None:
        if not isinstance(version, int) or version < 1:
            raise ValueError(f"versions are numbered from 1, not {version!r}")
        if (folder / str(version)).exists():  # Fail early, before the time is spent on writing.
            raise FileExistsError(f"{folder} already has a version {version}")
    _files.make_folder(folder)
    with _files.staged(folder, Path.mkdir) as staged:
        listed = {}
        for name, data in files.items():
            digest = _digest.FileDigest()
            _files.write(staged / name, digest.tee(data))
            listed[name] = {"size": digest.size, "digest": _digest.as_text(digest.value)}
        check(staged)
        manifest = {_folder.MANIFEST_KEY: 1, "files": listed}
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
    deletes: Mapping[str, ArrayLike] | None = None,
    check: bool = True,
    withdraw: bool = False,
) -> int:
    """Changes, adds or deletes some rows of a published version, and returns the delta's number.

    Args:
        updates: For each table, its ids as requests send them, and a matrix with a row for each.
            An id that a keyed table does not have is inserted.
        folder: The folder of versions.
        version: The number of the version to update.
        deletes: For each keyed table, the keys to remove. Any that it does not have are ignored.
        check: Whether to compare names, ids and values with the version's tables. Turn it off if
            the server's config renames them, maps their ids or gives them a wider precision.
        withdraw: Whether to go on if more than one delta has been removed from the end of the log.
            That withdraws them for good.
    """
    subfolder = Path(folder, str(version))
    if not (subfolder / _folder.READY).is_file():
        raise FileNotFoundError(f"{folder} has no published version {version}")
    if not updates and not deletes:
        raise ValueError("a delta needs at least one table")
    _folder.read_manifest(subfolder)  # It raises if the version is not whole.
    arrays = {table: _as_update(table, *update) for table, update in updates.items()}
    gone = {table: _as_deletes(table, keys, arrays) for table, keys in (deletes or {}).items()}
    if check:
        _checks.check_fit(arrays, gone, subfolder)
    tensors = [StreamedTensor.of(f"{table}.deletes", keys) for table, keys in gone.items()]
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


def _as_deletes(table: str, given: ArrayLike, updates: Mapping[str, tuple[Array, Array]]) -> Array:
    keys = as_ids(given, f"table {table!r}: its deletes")
    if keys.ndim != 1:
        raise ValueError(f"table {table!r}: expected deletes of shape (n,), not {keys.shape}")
    bits = keys.view("<i8")  # A key is its 64 bits, whether or not it is given as unsigned.
    if len(reserved := keys[(bits == -1) | (bits == _packed.NO_KEY)]):
        raise ValueError(f"table {table!r}: {reserved[0]} is never a key, so it cannot be deleted")
    if table in updates and len(both := keys[np.isin(bits, updates[table][0].view("<i8"))]):
        raise ValueError(f"table {table!r}: key {both[0]} is both deleted and given a row")
    return keys
