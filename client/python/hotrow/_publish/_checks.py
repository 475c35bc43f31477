"""Refuses a delta of which a server would leave any change out."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from hotrow import _packed, _safetensors
from hotrow._arrays import Array, read_npy_header
from hotrow._publish import _folder
from hotrow._publish._storage import Location
from hotrow._rows import RowFormat
from hotrow._wrappers import without_wrappers

_PRECISIONS = {"F64": "fp32", "F32": "fp32", "F16": "fp16", "BF16": "bf16"}


@dataclass(frozen=True)
class _Table:
    """What a version's files say about a table. What they do not say is None."""

    format: RowFormat | None
    id_count: int | None  # It knows the ids from 0 to this less one.
    is_keyed: bool | None
    read_end_keys: Callable[[], list[int]] = list  # Those of its first and last rows.
    exponent: int = 0


def check_fit(
    updates: Mapping[str, tuple[Array, Array]], deletes: Mapping[str, Array], version: Location
) -> None:
    """Raises a ValueError unless the version's tables can take all of the changes."""
    tables = _read_tables(version)
    for name in (*updates, *deletes):
        if name not in tables:
            raise _misfit(f"the version has no table {name!r}, only {list(tables)}")
        if name in deletes and tables[name].is_keyed is False:
            raise _misfit(f"table {name!r} has no `id_map: keys`, so it has no keys to delete")
    for name, (ids, rows) in updates.items():
        _check_rows(name, tables[name], ids, rows)


def _check_rows(name: str, table: _Table, ids: Array, rows: Array) -> None:
    if table.format and rows.shape[1] != table.format.dim:
        raise ValueError(f"table {name!r} has {table.format.dim} columns, not {rows.shape[1]}")
    if (count := table.id_count) and len(outside := ids[(ids < 0) | (ids >= count)]):
        raise _misfit(f"table {name!r} has ids from 0 to {count - 1}, not {outside[0]}")
    if table.is_keyed:
        keys = ids.view("<i8")
        if (keys == -1).any():
            raise _misfit(f"table {name!r}: 2^64-1 is the same key as -1, which is padding")
        if (keys == _packed.NO_KEY).any() and _packed.NO_KEY not in table.read_end_keys():
            raise _misfit(
                f"table {name!r}: id 2^63-1 names a first or last row that has no key, and both "
                "of those rows have one"
            )
    if table.format and len(large := ids[~table.format.holds(rows, table.exponent)]):
        raise _misfit(
            f"table {name!r}: the row of id {large[0]} overflows {table.format.precision}"
        )


def _misfit(reason: str) -> ValueError:
    return ValueError(f"{reason}; if the server's config changes that, pass check=False")


def _read_tables(version: Location) -> dict[str, _Table]:
    files = _folder.checkpoint_files(version)
    tensors: dict[str, tuple[str, list[int]]] = {}
    if files[0].name.endswith(".npy"):
        tensors[files[0].stem] = _read_npy_header(files[0])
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

    # A list of integers, in the checkpoint or beside it, may be an id map that a config names. One
    # integer alone is a counter, unless it could be the key of a table's only row.
    has_lone_row = any(len(shape) == 2 and shape[0] == 1 for _, shape in tensors.values())
    may_map_ids = set(_folder.arrays(version)) - set(files) or any(
        dtype in ("I64", "U64", "I32") and len(shape) == 1 and (shape[0] > 1 or has_lone_row)
        for dtype, shape in tensors.values()
    )
    tables: dict[str, _Table] = {}
    for key, (dtype, shape) in tensors.items():
        if len(shape) == 2:
            row_format = RowFormat(_PRECISIONS[dtype], shape[1]) if dtype in _PRECISIONS else None
            table = _Table(row_format, *((None, None) if may_map_ids else (shape[0], False)))
            tables |= dict.fromkeys(_names_of(key), table)
    return tables


def _read_npy_header(path: Location) -> tuple[str, list[int]]:
    """Returns the array's type, as safetensors names it, and its shape."""
    with path.open("rb") as file:
        shape, _, dtype = read_npy_header(file)
    return f"{dtype.kind.upper()}{8 * dtype.itemsize}", list(shape)


def _names_of(key: str) -> list[str]:
    """Returns the names that a tensor's table may be served under without being renamed."""
    path = without_wrappers(key).removesuffix(".weight")
    *_, holder, name = ["", *path.split(".")]
    paths = [path, key.removesuffix(".weight")]
    return [name, *paths] if holder in ("embedding_bags", "embeddings") else paths


def _packed_table(path: Location, header: Mapping[str, Any], entry: Mapping[str, Any]) -> _Table:
    name, id_map = entry["name"], entry.get("id_map", "none")
    indexed = {"none": "rows", "remap": "ids"}.get(id_map)
    # The server scales a table to suit its values, so only it knows which rows a conversion holds.
    precision = "fp32" if "served_precision" in entry else entry["precision"]
    return _Table(
        RowFormat(precision, entry["dim"]),
        header[f"{name}.{indexed}"]["shape"][0] if indexed else None,
        id_map == "keys",
        partial(_read_end_keys, path, header, f"{name}.ids"),
        entry.get("exponent", 0),
    )


def _read_end_keys(path: Location, header: Mapping[str, Any], tensor: str) -> list[int]:
    keys = []
    with path.open("rb") as file:
        for row in (0, header[tensor]["shape"][0] - 1):
            file.seek(_safetensors.offset_of(path, header, tensor) + 8 * row)
            keys.append(int.from_bytes(file.read(8), "little", signed=True))
    return keys
