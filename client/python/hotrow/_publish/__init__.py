"""Adds versions and deltas to a model's folder, while servers read it and others write to it.

A version or a delta is written completely before it gets a number, and the number is claimed by a
system call or a request that fails if it is taken. So no writer waits for another, and one that
dies leaves nothing that a server would load.
"""

import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hotrow import _files, _packed
from hotrow._arrays import Array, as_array, as_floats, as_ids
from hotrow._packed import DenseRecord
from hotrow._publish import _checks, _digest, _folder, _log, _storage
from hotrow._publish._log import Position, Seal
from hotrow._publish._storage import Location
from hotrow._safetensors import StreamedTensor
from hotrow._wire import Bytes
from hotrow.export import _graph_file, _options, contents_of
from hotrow.export._contents import Contents
from hotrow.export._options import ByTable

if TYPE_CHECKING:
    from hotrow.export import Exportable


def publish_version(
    source: "Exportable | str | os.PathLike[str]",
    folder: str | os.PathLike[str],
    *,
    version: int | None = None,
    example: object = None,
    exclude: Collection[str] = (),
    precision: ByTable = None,
    unknown_ids: ByTable = None,
) -> int:
    """Adds a version to a model's folder of versions, and returns its number.

    Args:
        source: What `export` takes, or the path of a safetensors file or an exported folder or a
            version to copy, with its graph.
        folder: The model's `checkpoint` in the server's config, or the URL of a folder in a bucket
            (s3://, gs:// or az://).
        version: By default, one more than the highest that the folder has had. FileExistsError if
            it is taken.
        example: What the module's `forward` takes, as for `export`. The version can then score.
        exclude: As for `export`. So are `precision` and `unknown_ids`.
    """
    place = _storage.locate(folder)  # A wrong URL is refused before the time is spent on exporting.
    stated = _options.from_arguments(precision=precision, unknown_ids=unknown_ids)
    if not isinstance(source, str | os.PathLike):
        return add_version(contents_of(source, example, exclude, stated), folder, version)
    if _storage.is_url(source):
        raise ValueError("the source must be a module or a local path, and only the folder a URL")
    if example is not None or exclude or stated:
        raise TypeError("an example or a setting goes with a module, and a path is copied as it is")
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
    return _add_files(files, place, version, partial(_check_copy, file, record))


def add_version(
    contents: Contents, folder: str | os.PathLike[str], version: int | None = None
) -> int:
    files: dict[str, Iterable[Bytes]] = {
        _packed.FILE_NAME: contents.checkpoint(_graph_file.FILE_NAME)
    }
    if contents.graph:
        files[_graph_file.FILE_NAME] = [contents.graph.data]

    def check(staged: Path) -> None:
        graph = staged / _graph_file.FILE_NAME if contents.graph else None
        contents.check(staged / _packed.FILE_NAME, graph)

    return _add_files(files, _storage.locate(folder), version, check)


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
    folder: Location,
    version: int | None,
    check: Callable[[Path], None],
) -> int:
    if version is not None:
        if not isinstance(version, int) or version < 1:
            raise ValueError(f"versions are numbered from 1, not {version!r}")
        if version in _folder.numbered(folder):  # Fail before the time is spent on writing.
            raise _taken(folder, version)
    with _storage.draft_folder(folder) as draft:
        listed = {}
        for name, data in files.items():
            digest = _digest.FileDigest()
            _files.write(draft.path / name, digest.tee(data))
            listed[name] = {"size": digest.size, "digest": _digest.as_text(digest.value)}
        check(draft.path)
        manifest = {_folder.MANIFEST_KEY: 1, "files": listed}
        _files.write(draft.path / _folder.READY, [json.dumps(manifest, indent=2).encode(), b"\n"])
        used = [*_folder.numbered(folder), *_folder.numbered(folder, _folder.LAST_VERSION)]
        number = version or max(used, default=0) + 1
        while not draft.claim(str(number)):
            if version:
                raise _taken(folder, version)
            number += 1
        _folder.raise_mark(folder, _folder.LAST_VERSION, number)
        draft.finish(last=_folder.READY)
    return number


def _taken(folder: Location, version: int) -> FileExistsError:
    message = f"{folder} already has a version {version}"
    if not (folder / str(version) / _folder.READY).is_file():
        message += f", with no {_folder.READY}; if nothing is writing it, remove it and try again"
    return FileExistsError(message)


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
        folder: The folder of versions, or its URL.
        version: The number of the version to update.
        deletes: For each keyed table, the keys to remove. Any that it does not have are ignored.
        check: Whether to compare names, ids and values with the version's tables. Turn it off if
            the server's config renames them, maps their ids or gives them a wider precision.
        withdraw: Whether to go on if more than one delta has been removed from the end of the log.
            That withdraws them for good.
    """
    return add_delta(updates, deletes or {}, folder, version, check=check, withdraw=withdraw)


def add_delta(
    updates: Mapping[str, tuple[ArrayLike, ArrayLike]],
    deletes: Mapping[str, ArrayLike],
    folder: str | os.PathLike[str],
    version: int,
    *,
    check: bool = False,
    withdraw: bool = False,
    before_claim: Callable[[Seal], None] = lambda seal: None,
) -> int:
    subfolder = _whole_version(folder, version)
    if not updates and not deletes:
        raise ValueError("a delta needs at least one table")
    arrays = {table: _as_update(table, *update) for table, update in updates.items()}
    gone = {table: _as_deletes(table, keys, arrays) for table, keys in deletes.items()}
    if check:
        _checks.check_fit(arrays, gone, subfolder)
    tensors = [StreamedTensor.of(f"{table}.deletes", keys) for table, keys in gone.items()]
    for table, (ids, rows) in arrays.items():
        tensors += StreamedTensor.of(f"{table}.ids", ids), StreamedTensor.of(f"{table}.rows", rows)
    return _log.append(subfolder, tensors, withdraw, before_claim)


def published_versions(folder: str | os.PathLike[str]) -> list[int]:
    """Returns the numbers of the versions that have a READY file, in order."""
    place = _storage.locate(folder)
    numbered = _folder.numbered(place)
    numbers = sorted(numbered)
    ready = _storage.read_each(place, lambda n: (numbered[n] / _folder.READY).is_file(), numbers)
    return list(compress(numbers, ready))


def log_positions(folder: str | os.PathLike[str], version: int) -> list[Position]:
    """Returns the states of a version, from its base or newest snapshot to the end of its log."""
    return _log.look(_whole_version(folder, version))[1]


def model_id(folder: str | os.PathLike[str], version: int) -> int:
    return _folder.model_id(_whole_version(folder, version))


def _whole_version(folder: str | os.PathLike[str], version: int) -> Location:
    """Returns the folder of a version, or raises unless it is published and whole."""
    place = _storage.locate(folder)
    try:
        _folder.read_manifest(place / str(version))
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(f"{place} has no published version {version}") from None
    return place / str(version)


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
