"""Tables that are given as arrays. None of this needs torch."""

from collections.abc import KeysView, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from hotrow import _packed
from hotrow._arrays import Array, as_array, as_ids
from hotrow._packed import NO_KEY, ExportError, IdMap
from hotrow._rows import RowFormat, Rows
from hotrow.export._options import TableOptions

HASH_THEM = (
    "hotrow's ids are 64-bit integers, so hash each string, as with "
    "xxhash.xxh3_64_intdigest(text.encode()), both here and in every request"
)

SAMPLE_ROWS = 256  # How many rows are enough to tell ids from a dimension.

_PRECISIONS = {"float64": "fp32", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


class Matrix(Protocol):
    """A NumPy matrix, or an object that reads ranges of one's rows on demand, in rising order."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, rows: slice, /) -> Array: ...


@dataclass(frozen=True, eq=False)
class Table:
    """A matrix of embeddings, to give to `export` or `publish_version` in a dict by name.

    The settings are those of a table in the server's config.

    Attributes:
        vectors: A row of floats for each id. A memory map or an h5py dataset is read a piece at a
            time.
        ids: The key of each row, as integers. By default they are the index of `vectors` if that is
            a pandas frame or column, and otherwise a row's id is its number.
    """

    vectors: ArrayLike | Matrix
    ids: ArrayLike | None = None
    _: KW_ONLY
    pooling: str = "sum"
    features: Sequence[str] = ()
    weights: str = "optional"
    padding_id: int | None = None
    unknown_ids: str | None = None
    precision: str | None = None


def options_of(table: Table) -> TableOptions:
    features = [table.features] if isinstance(table.features, str) else list(table.features or ())
    return TableOptions(
        features, table.pooling, table.weights, table.padding_id, table.unknown_ids, table.precision
    )


def read_table(name: str, table: Table) -> _packed.PackedTable:
    try:
        rows = _rows(_as_matrix(table.vectors))
        ids = _index_of(table.vectors) if table.ids is None else table.ids
        keys = None if ids is None else IdMap("keys", as_keys(ids, rows.count))
    except (TypeError, ValueError) as error:
        raise ExportError(f"table {name!r}: {error}") from None
    return options_of(table).applied_to(_packed.PackedTable(name, name, rows, "", id_map=keys))


def as_keys(ids: object, rows: int) -> Array:
    """Returns a copy of the ids as int64. Raises a ValueError unless they can be the rows' keys."""
    if isinstance(ids, KeysView):
        ids = list(ids)
    if not isinstance(ids, list | tuple):
        array = as_array(ids, "its ids")
        ids = array.ravel().tolist() if array.dtype.kind in "OSUT" else array
    for each in ids if isinstance(ids, list | tuple) else ():
        if isinstance(each, str | bytes):
            raise ValueError(f"its ids are strings, such as {each[:40]!r}; {HASH_THEM}")
    try:
        typed = as_ids(ids, "its ids")
    except TypeError as error:
        raise ValueError(*error.args) from None
    if typed.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"it has {rows} rows, but its ids have the shape {typed.shape}")
    typed = typed.ravel()
    keys = typed.view("<i8")  # A key is its 64 bits, whether or not it is given as unsigned.
    if len(reserved := np.flatnonzero((keys == -1) | (keys == NO_KEY))):
        raise ValueError(
            f"row {reserved[0]} has the id {typed[reserved[0]]}, which cannot be a key: -1, or "
            "2^64-1, is padding, and 2^63-1 marks a row that has no key"
        )
    ordered = np.sort(keys)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        first, second = np.flatnonzero(keys == repeated[0])[:2]
        raise ValueError(f"rows {first} and {second} both have the id {typed[first]}")
    ordered[:] = keys
    return ordered


def is_matrix_of_floats(matrix: Matrix) -> bool:
    return len(matrix.shape) == 2 and matrix.dtype.name in _PRECISIONS


def is_about_a_row_each(length: int, rows: int) -> bool:
    """A vocabulary often lacks a few rows, such as those for padding and for unknown ids."""
    return length > 1 and abs(length - rows) <= min(4, rows // 10)


def column_like_ids(rows: Array) -> int | None:
    """Returns the first column that has distinct whole numbers, in a matrix that has fractions."""
    sample = rows[:SAMPLE_ROWS]
    is_whole = (sample == np.round(sample)).all(axis=0)
    if len(sample) < 2 or is_whole.all():
        return None
    distinct = (i for i in np.flatnonzero(is_whole) if len(set(sample[:, i])) == len(sample))
    return next(map(int, distinct), None)


def _index_of(vectors: Any) -> Array | None:  # noqa: ANN401
    """Returns a pandas object's index, unless that only numbers its rows."""
    if not hasattr(vectors, "iloc"):
        return None
    index = np.asarray(vectors.index)
    return None if np.array_equal(index, np.arange(len(index))) else index


def _matrix_of_frame(frame: Any) -> Array:  # noqa: ANN401
    matrix = np.asarray(frame)
    if matrix.dtype == object:  # pandas's types that allow gaps give objects.
        matrix = matrix.astype("f8")
    if matrix.dtype.kind == "f" and (at := column_like_ids(matrix)) is not None:
        names = getattr(frame, "column_names", frame.columns)
        raise ValueError(
            f"its column {names[at]!r} may hold ids; if so, take it out and pass it as `ids`, and "
            "otherwise pass the frame's values as an array"
        )
    return matrix


def _as_matrix(vectors: Any) -> Matrix:  # noqa: ANN401
    if hasattr(vectors, "columns"):
        vectors = _matrix_of_frame(vectors)
    elif not isinstance(getattr(vectors, "dtype", None), np.dtype) or vectors.dtype == object:
        is_list = isinstance(vectors, list | tuple)
        vectors = as_array(vectors, "its vectors")
        if vectors.dtype == object:  # A frame's column of vectors is an array of those.
            is_list, vectors = True, as_array(vectors.tolist(), "its vectors")
        if is_list and vectors.dtype.kind == "i":
            vectors = vectors.astype("f4")
    if not is_matrix_of_floats(vectors) or hasattr(vectors, "nnz") or np.ma.is_masked(vectors):
        raise ValueError(
            f"its vectors must be a dense matrix of floats with no gaps, not a "
            f"{type(vectors).__name__} of {vectors.dtype.name} with the shape {vectors.shape}"
        )
    matrix: Matrix = vectors
    return matrix


def _rows(matrix: Matrix) -> Rows:
    form = RowFormat(_PRECISIONS[matrix.dtype.name], matrix.shape[1])
    dtype = np.dtype("<f4") if form.precision == "fp32" else matrix.dtype.newbyteorder("<")

    def read(rows: slice) -> Array:
        with np.errstate(over="ignore"):  # The writer refuses what is not finite.
            return form.pack(np.ascontiguousarray(matrix[rows], dtype).view(np.uint8))

    return Rows(form, matrix.shape[0], read)
