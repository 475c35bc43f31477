"""Makes tables of the columns of a Parquet file, or of a folder of the parts of one."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotrow._arrays import Array
from hotrow._packed import ExportError
from hotrow.export._sources import _columns
from hotrow.export._sources._parquet_parts import Parts
from hotrow.export._sources._reading import (
    Found,
    Request,
    ids_from,
    passed_over,
    reading,
    table_name,
)
from hotrow.export._sources._streams import BLOCK_BYTES, Stream, side_by_side
from hotrow.export._table import HASH_THEM, SAMPLE_ROWS, Table, column_like_ids

_IDS_AT_A_TIME = 1 << 18
_COLUMNS_AT_A_TIME = 64  # Each column that is being read takes about 4 MiB.


def read(path: Path, request: Request) -> Found:
    parts = Parts(path)
    columns = {name: kind for name, kind in parts.columns.items() if not request.ignores(name)}
    layout = _columns.Layout(columns, parts.index, table_name(path), request)
    found, used = Found([]), set()
    for name, vectors in layout.tables.items():
        if not request.wants(name):
            found.left_out.append(name)
            continue
        if len(vectors) > 1 and not request.vectors:
            _check_none_is_ids(parts, vectors)
        ids = layout.ids_of(name)
        table = Table(_open_vectors(parts, vectors), _read_ids(parts, ids))
        found.tables.append(request.table(name, table))
        found.notes.extend(ids_from(name, ids))
        used |= {ids, *vectors}
    found.notes.extend(passed_over([n for n in columns if n not in used.union(found.left_out)]))
    return found


def _check_none_is_ids(parts: Parts, dimensions: Sequence[str]) -> None:
    """Ids that are numbered like the other columns, or are floats, would pass for a dimension."""
    sample = []
    for group in _groups(dimensions):
        _, batch = next(parts.batches(group, SAMPLE_ROWS))
        sample += [np.asarray(batch[name]) for name in group]
    if (at := column_like_ids(np.column_stack(sample))) is not None:
        raise ExportError(
            f"column {dimensions[at]!r} has distinct whole numbers; pass --ids "
            f"{shlex.quote(dimensions[at])} if they are the ids, --ignore if they have no bearing, "
            "or list every dimension in --vectors"
        )


def _read_ids(parts: Parts, column: str | None) -> Array | None:
    if column is None:
        if len(parts.files) > 1:
            raise ExportError(f"{parts.path} has no column of ids, and its parts have no order")
        return None
    if column not in parts.schema.names:
        return parts.unstored(column)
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


def _groups(columns: Sequence[str]) -> list[Sequence[str]]:
    step = _COLUMNS_AT_A_TIME
    return [columns[at : at + step] for at in range(0, len(columns), step)]


def _open_vectors(parts: Parts, columns: Sequence[str]) -> Stream:
    groups = [_open_columns(parts, group) for group in _groups(columns)]
    return side_by_side(groups) if len(groups) > 1 else groups[0]


def _open_columns(parts: Parts, columns: Sequence[str]) -> Stream:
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
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.float64())
    return np.asarray(values).reshape(len(column), dim)
