"""Refuses a delta of which a server would leave any row out."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hotrow import _packed, _safetensors
from hotrow._arrays import Array
from hotrow._publish import _folder
from hotrow._rows import RowFormat

_PRECISIONS = {"F64": "fp32", "F32": "fp32", "F16": "fp16", "BF16": "bf16"}
_KEYS_AT_A_TIME = 1 << 20


@dataclass(frozen=True)
class _Table:
    """What a version's files say about a table. What they do not say is None."""

    format: RowFormat | None
    id_count: int | None  # It knows the ids from 0 to this less one.
    keys: Array | None = None
    exponent: int = 0


def check_fit(updates: Mapping[str, tuple[Array, Array]], version: Path) -> None:
    """Raises a ValueError unless the version's tables have the ids, and can hold the rows."""
    tables = _read_tables(version)
    for name, (ids, rows) in updates.items():
        if (table := tables.get(name)) is None:
            raise _misfit(f"the version has no table {name!r}, only {list(tables)}")
        if table.format and rows.shape[1] != table.format.dim:
            raise ValueError(f"table {name!r} has {table.format.dim} columns, not {rows.shape[1]}")
        if (count := table.id_count) and len(outside := ids[(ids < 0) | (ids >= count)]):
            raise _misfit(f"table {name!r} has ids from 0 to {count - 1}, not {outside[0]}")
        if table.keys is not None and len(unknown := ids[~_are_among(ids, table.keys)]):
            raise _misfit(f"table {name!r} has no key {unknown[0]}")
        if table.format and len(large := ids[~table.format.holds(rows, table.exponent)]):
            precision = table.format.precision
            raise _misfit(f"table {name!r}: the row of id {large[0]} overflows {precision}")


def _misfit(reason: str) -> ValueError:
    return ValueError(f"{reason}; if the server's config changes that, pass check=False")


def _are_among(ids: Array, keys: Array) -> Array:
    ids = ids.view("<i8")
    unseen = np.unique(ids)
    for start in range(0, len(keys), _KEYS_AT_A_TIME):
        if len(unseen):
            some = keys[start : start + _KEYS_AT_A_TIME]
            places = np.searchsorted(unseen, some).clip(max=len(unseen) - 1)
            unseen = np.delete(unseen, places[unseen[places] == some])
    known: Array = ~np.isin(ids, unseen) & (ids != _packed.NO_KEY)
    return known


def _read_tables(version: Path) -> dict[str, _Table]:
    files = _folder.checkpoint_files(version)
    tensors: dict[str, tuple[str, list[int]]] = {}
    if files[0].suffix == ".npy":
        array = np.load(files[0], mmap_mode="r")
        tensors[files[0].stem] = f"{array.dtype.kind.upper()}{8 * array.itemsize}", array.shape
    else:
        for path in files[1:] or files:
            header = _safetensors.read_header(path)
            metadata = header.pop(_safetensors.METADATA, None) or {}
            if len(files) == 1 and _packed.TABLES_KEY in metadata:
                entries = json.loads(metadata[_packed.TABLES_KEY])
                return {entry["name"]: _packed_table(path, header, entry) for entry in entries}
            tensors |= {key: (entry["dtype"], entry["shape"]) for key, entry in header.items()}
            # safetensors' save_model() stores a tied tensor once, and maps its other keys to that.
            tensors |= {key: tensors[to] for key, to in metadata.items() if to in tensors}

    # A list of integers, in the checkpoint or beside it, may be an id map that a config names.
    may_map_ids = set(_folder.arrays(version)) - set(files) or any(
        dtype in ("I64", "U64", "I32") and len(shape) == 1 and shape[0] > 1
        for dtype, shape in tensors.values()
    )
    tables: dict[str, _Table] = {}
    for key, (dtype, shape) in tensors.items():
        if len(shape) == 2:
            row_format = RowFormat(_PRECISIONS[dtype], shape[1]) if dtype in _PRECISIONS else None
            table = _Table(row_format, None if may_map_ids else shape[0])
            tables |= dict.fromkeys(_names_of(key), table)
    return tables


def _names_of(key: str) -> list[str]:
    """Returns the names that a tensor's table may be served under without being renamed."""
    path = key.removesuffix(".weight")
    *_, holder, name = ["", *path.split(".")]
    return [name, path] if holder in ("embedding_bags", "embeddings") else [path]


def _packed_table(path: Path, header: Mapping[str, Any], entry: Mapping[str, Any]) -> _Table:
    name, id_map = entry["name"], entry.get("id_map", "none")
    indexed = {"none": "rows", "remap": "ids"}.get(id_map)
    return _Table(
        RowFormat(entry["precision"], entry["dim"]),
        header[f"{name}.{indexed}"]["shape"][0] if indexed else None,
        _safetensors.map_tensor(path, header, f"{name}.ids") if id_map == "keys" else None,
        entry.get("exponent", 0),
    )
