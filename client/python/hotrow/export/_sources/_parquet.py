"""Reads a Parquet file, or a folder of the parts of one, with PyArrow."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hotrow._arrays import Array
from hotrow._packed import ExportError
from hotrow.export._sources import _columns
from hotrow.export._sources._reading import (
    Found,
    Request,
    passed_over,
    reading,
    table_name,
)
from hotrow.export._sources._streams import BLOCK_BYTES, Stream, side_by_side
from hotrow.export._table import HASH_THEM, Table

_IDS_AT_A_TIME = 1 << 18
_COLUMNS_AT_A_TIME = 64  # Each column that is being read takes about 4 MiB.


def read(path: Path, request: Request) -> Found:
    parts = _Parts(path)
    schema = parts.schema
    columns = {each.name: each.type for each in schema if not request.ignores(each.name)}
    if index := parts.named_range():
        columns[index] = pa.int64()
    layout = _columns.Layout(columns, table_name(path), request)
    tables, used = [], set()
    for name, vectors in layout.tables.items():
        if request.wants(name):
            ids = layout.ids_of(name)
            found = Table(_open_vectors(parts, vectors), _read_ids(parts, ids))
            tables.append(request.table(name, found))
            used |= {ids, *vectors}
    left_out = [name for name in layout.tables if not request.wants(name)]
    others = [name for name in columns if name not in used and name not in left_out]
    return Found(tables, left_out, passed_over(others))


class _Parts:
    """The files of one table of data, end to end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = _files_in(path) if path.is_dir() else [path]
        self.rows = 0
        self.ranges: list[range | None] = []  # What pandas recorded in place of each one's index.
        for each in self.files:
            with _opened(each) as file:
                if each == self.files[0]:
                    self.schema: pa.Schema = file.schema_arrow
                elif not file.schema_arrow.equals(self.schema):
                    raise ExportError(f"{each} has other columns than {self.files[0]}")
                self.rows += file.metadata.num_rows
                self.ranges.append(_index_range(file.schema_arrow, file.metadata.num_rows)[1])
        if len(set(self.schema.names)) < len(self.schema.names):
            raise ExportError(f"{path} has two columns of one name")
        if not self.rows:
            raise ExportError(f"{path} has no rows")

    def named_range(self) -> str | None:
        """pandas saves an index of evenly spaced ids as a range, and not as a column."""
        name, _ = _index_range(self.schema, None)
        return name if name and name not in self.schema.names and all(self.ranges) else None

    def batches(self, columns: Sequence[str], size: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yields batches of rows, each with the number of its first row."""
        first = 0
        for each in self.files:
            with _opened(each) as file:
                for batch in file.iter_batches(size, columns=columns, use_threads=False):
                    yield first, batch
                    first += len(batch)


def _files_in(folder: Path) -> list[Path]:
    if (folder / "_delta_log").exists():
        raise ExportError(
            f"{folder} is a Delta Lake table, whose files include rows that were replaced; write "
            "its current rows as Parquet"
        )
    names = sorted(
        each.relative_to(folder)
        for each in folder.rglob("*")
        if each.is_file() and not any(part[0] in "._" for part in each.relative_to(folder).parts)
    )
    # Parts differ only in their numbers, random names and partitions.
    kinds = {re.sub(r"=[^/]*|[0-9a-f-]{8,}|\d+", "", str(name)): name for name in names}
    if len(kinds) != 1:
        raise ExportError(
            f"{folder} has {sorted(map(str, kinds.values()))[:3]}, which are not the parts of one "
            "table; name each table's file or folder as a source of its own"
        )
    return [folder / name for name in names]


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    # With these buffers it reads a page at a time, and otherwise a row group, which may be all.
    with (
        reading(path, pa.ArrowException),
        pq.ParquetFile(
            path, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
        ) as file,
    ):
        yield file


def _index_range(schema: pa.Schema, rows: int | None) -> tuple[str | None, range | None]:
    """The name is None for the index that pandas gives any frame, which only numbers its rows."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index.get("kind") == "range":
            ids = range(index["start"], index["stop"], index["step"])
            is_default = index["name"] is None and ids == range(len(ids))
            name = None if is_default else str(index["name"] or _columns.UNNAMED_INDEX)
            return name, ids if rows in (None, len(ids)) else None
    return None, None


def _read_ids(parts: _Parts, column: str | None) -> Array | None:
    if column is None:
        if len(parts.files) > 1:
            raise ExportError(f"{parts.path} has no column of ids, and its parts have no order")
        return None
    if column not in parts.schema.names:
        return np.concatenate([np.arange(r.start, r.stop, r.step) for r in parts.ranges if r])
    where = f"{parts.path}: column {column!r}"
    kind = parts.schema.field(column).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if "string" in str(kind) or "binary" in str(kind):
        raise ExportError(f"{where} has strings for ids; {HASH_THEM}")
    if not (pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0)):
        raise ExportError(f"{where} has {kind} for ids, which must be integers")
    wide = pa.uint64() if kind == pa.uint64() else pa.int64()
    ids = np.empty(parts.rows, str(wide))
    with reading(parts.files[0]):
        for first, batch in parts.batches([column], _IDS_AT_A_TIME):
            _check_present(batch[column], where, first)
            ids[first : first + len(batch)] = batch[column].cast(wide).to_numpy()
    return ids


def _check_present(values: pa.Array, where: str, first: int, per_row: int = 1) -> None:
    if values.null_count:
        row = first + pc.index(values.is_null(), True).as_py() // per_row
        raise ExportError(f"{where} has a null in row {row}")


def _open_vectors(parts: _Parts, columns: Sequence[str]) -> Stream:
    step = _COLUMNS_AT_A_TIME
    groups = [_open_columns(parts, columns[at : at + step]) for at in range(0, len(columns), step)]
    return side_by_side(groups) if len(groups) > 1 else groups[0]


def _open_columns(parts: _Parts, columns: Sequence[str]) -> Stream:
    def decode(first: int, batch: pa.RecordBatch, dim: int | None) -> Array:
        matrices = [
            _as_matrix(batch[name], f"{parts.path}: column {name!r}", first, dim)
            for name in columns
        ]
        is_half = all(each.dtype == np.float16 for each in matrices)
        with np.errstate(over="ignore"):  # The writer refuses what is not finite.
            return np.concatenate(matrices, axis=1, dtype="f2" if is_half else "f4")

    sample = decode(*next(parts.batches(columns, 1)), None)
    dim = sample.shape[1]
    batches = parts.batches(columns, max(1, BLOCK_BYTES // (8 * max(dim, 1))))
    return Stream((parts.rows, dim), sample.dtype, lambda: (decode(*each, dim) for each in batches))


def _as_matrix(column: pa.Array, where: str, first: int, dim: int | None) -> Array:
    column = getattr(column, "storage", column)  # An extension type wraps a plain one.
    _check_present(column, where, first)
    if _columns.is_spark_vector(column.type):
        if not pc.all(pc.equal(column.field("type"), 1)).as_py():
            raise ExportError(f"{where} has sparse vectors; convert them with vector_to_array")
        column = column.field("values")
    if _columns.is_number(column.type):
        return np.asarray(column).reshape(-1, 1)
    lengths = np.asarray(pc.list_value_length(column))
    dim = int(lengths[0]) if dim is None else dim
    if len(odd := np.flatnonzero(lengths != dim)):
        raise ExportError(
            f"{where} has {lengths[odd[0]]} numbers in row {first + odd[0]}, and {dim} in row 0"
        )
    _check_present(values := column.flatten(), where, first, dim)
    return np.asarray(values).reshape(len(column), dim)
