"""Finds the tables in a file or folder, whichever program wrote it. It never runs code from one.

Each format has a module with a function `read`. That is imported only for a file of its format, so
that only that format's library need be installed.
"""

import importlib
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from hotrow._packed import ExportError
from hotrow.export._options import ALL, TableOptions, check_defaults_apply, flag_of
from hotrow.export._sources._reading import Found, Request, reading

# The extra of this package that installs each module's libraries.
_EXTRAS = {"_torch": "export", "_parquet": "parquet", "_hdf5": "keras"}

# The flags that only one format's module applies.
_OWN_FLAGS = {"_torch": ("stored", "max_norm", "from"), "_parquet": ("vectors",)}

_MAGIC = {
    b"PAR1": "_parquet",
    b"\x89HDF": "_hdf5",
    b"\x93NUMPY": "_numpy",
    b"\x80": "_torch",
}


def read(paths: Sequence[Path], request: Request) -> Found:
    formats = [_format_of(path) for path in paths]
    _check_flags(formats, request)
    parts = [_read(path, name, request) for path, name in zip(paths, formats, strict=True)]
    found = Found(
        [table for part in parts for table in part.tables],
        [name for part in parts for name in part.left_out],
        [note for part in parts for note in part.notes],
    )
    if unmatched := [name for name in request.ignored if name not in request.matched]:
        raise ExportError(f"--ignore: the source has nothing named {unmatched[0]!r}")
    if formats != ["_torch"]:  # Which also knows a table by its tensor's key.
        _check_names(found, request)
    return found


def _read(path: Path, name: str, request: Request) -> Found:
    try:
        module = importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        raise ExportError(f"{error}; install hotrow[{_EXTRAS[name]}]") from error
    found: Found = module.read(path, request)
    return found


def _format_of(path: Path) -> str:
    if path.is_dir():
        return _format_of_folder(path)
    with reading(path), path.open("rb") as file:
        start = file.read(9)
        if path.suffix == ".distcp" or path.name.endswith(".metadata"):
            raise ExportError(
                f"{path} is one rank's file of a distributed checkpoint, or its index; name the "
                f"whole folder, {path.parent}"
            )
        if _is_keras_shard(path):
            raise ExportError(
                f"{path} is part of Keras weights that were saved in shards; load them, and save "
                "them again without max_shard_size"
            )
        if path.suffix in (".safetensors", ".json") or start.endswith(b"\0\0\0\0{"):
            return "_torch"
        if start.startswith(b"PK"):
            return _format_of_archive(path)
    return next((name for magic, name in _MAGIC.items() if start.startswith(magic)), "_word2vec")


def _format_of_folder(folder: Path) -> str:
    def has(*patterns: str) -> bool:
        return any(any(folder.glob(each)) for each in patterns)

    if has("*.metadata", "*.safetensors", "*.bin"):
        return "_torch"
    if has("model.weights.h5"):
        return "_hdf5"
    if has("saved_model.pb", "*.data-00000-of-*"):
        raise ExportError(
            f"{folder} is a TensorFlow SavedModel or checkpoint; load it, and save it as a .keras "
            "file, or pass its matrices to hotrow.export as hotrow.Tables"
        )
    return "_parquet" if any(map(_is_parquet, folder.rglob("*"))) else "_torch"


def _is_parquet(path: Path) -> bool:
    """Hive's parts have no suffix."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".parquet" or file.read(4) == b"PAR1"


def _is_keras_shard(path: Path) -> bool:
    index = re.sub(r"_\d{5}\.weights\.h5$", ".weights.json", path.name)
    return index.endswith(".weights.json") and path.with_name(index).exists()


def _format_of_archive(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if any(name.endswith("/data.pkl") for name in names):
        return "_torch"
    if "model.weights.h5" in names:
        return "_hdf5"
    if all(name.endswith(".npy") for name in names):
        return "_numpy"
    raise ExportError(f"{path} is a zip archive of {names[0]!r} and so on; unpack it first")


def _check_flags(formats: Sequence[str], request: Request) -> None:
    if len(formats) > 1 and "_torch" in formats:
        raise ExportError("a PyTorch or safetensors checkpoint must be the only source")
    given = {key for options in request.stated.values() for key in options.given()}
    given |= {key for key, value in [("from", request.root), ("vectors", request.vectors)] if value}
    for name, flags in _OWN_FLAGS.items():
        if name not in formats and (unused := given.intersection(flags)):
            raise ExportError(f"{flag_of(min(unused))} does not apply to this kind of file")


def _check_names(found: Found, request: Request) -> None:
    names = [table.name for table in found.tables]
    for name in [*(request.chosen or ()), *request.stated]:
        if name != ALL and name not in names + found.left_out:
            raise ExportError(f"there is no table {name!r}, only {names + found.left_out}")
    if not names:
        advice = f"; --tables can name any of {found.left_out}" if found.left_out else ""
        raise ExportError(f"there are no embedding tables to export{advice}")
    owns = [request.stated.get(name, TableOptions()) for name in names]
    check_defaults_apply(request.stated.get(ALL, TableOptions()), owns)
