"""Works out which of a Parquet file's columns are vectors, and which has their ids."""

import re
import shlex
from collections.abc import Mapping, Sequence

import pyarrow as pa

from hotrow._packed import ExportError
from hotrow.export._sources._reading import Request, is_named_as_ids, owner_of

UNNAMED_INDEX = "__index_level_0__"  # What pandas calls it.


class Layout:
    """Raises an ExportError, which names a flag, where the columns leave any doubt.

    Attributes:
        tables: For each table, one column of lists, or a column of numbers for each dimension.
    """

    def __init__(
        self, columns: Mapping[str, pa.DataType], index: Sequence[str], name: str, request: Request
    ) -> None:
        """`index` has the columns that pandas made of a frame's index."""
        self._columns = columns
        self._index = index
        self._request = request
        lists = [column for column, kind in columns.items() if _is_list_of_floats(kind)]
        self.tables: dict[str, Sequence[str]]
        if request.vectors:
            self.tables = {name: self._stated_vectors()}
        elif len(lists) > 1:
            self.tables = {column: [column] for column in lists}
        else:
            self.tables = {name: lists or self._dimensions(request.options(name).ids)}

    def ids_of(self, table: str) -> str | None:
        """Returns None only if there is no column but vectors."""
        if stated := self._request.options(table).ids:
            return self._checked("--ids", stated)
        vectors = {column for columns in self.tables.values() for column in columns}
        others = [
            column
            for column, kind in self._columns.items()
            if column not in vectors and not _is_list_of_floats(kind)
        ]
        named = [
            column
            for column in others
            if is_named_as_ids(column) or (column in self._index and column != UNNAMED_INDEX)
        ]
        # Where `user_id` goes with `user_vector`, it does not go with `item_vector` too.
        owners = [owner_of(name) for name in self.tables if len(self.tables) > 1]
        if any(owner_of(column) in owners for column in named if owner_of(column)):
            named = [column for column in named if owner_of(column) == owner_of(table)]
            if not named:
                raise ExportError(
                    f"no column is named as the ids of {table!r}; name one, as in --ids "
                    f"{shlex.quote(f'{table}={others[0]}')}, or pass --ignore {shlex.quote(table)}"
                )
        likely = named or others
        if len(likely) > 1:
            raise ExportError(
                f"any of the columns {likely} may hold the ids; name one, as in --ids "
                f"{shlex.quote(likely[0])}"
            )
        return likely[0] if likely else None

    def _checked(self, flag: str, column: str) -> str:
        if column not in self._columns:
            raise ExportError(f"{flag}: there is no column {column!r}, only {list(self._columns)}")
        return column

    def _stated_vectors(self) -> Sequence[str]:
        columns = self._request.vectors
        kinds = [self._columns[self._checked("--vectors", column)] for column in columns]
        if not all(map(is_number, kinds)) and not (len(kinds) == 1 and _is_list_of_floats(*kinds)):
            raise ExportError(
                "--vectors takes one column of lists of floats, or columns of numbers"
            )
        return columns

    def _dimensions(self, ids: str | None) -> list[str]:
        """Returns the numbered columns, such as `e0` and `e1`, or else all that have floats."""
        numbers = {
            column: kind
            for column, kind in self._columns.items()
            if is_number(kind) and column not in (ids, *self._index) and not is_named_as_ids(column)
        }
        floats = [column for column, kind in numbers.items() if pa.types.is_floating(kind)]
        series: dict[str, dict[int, str]] = {}
        for column in numbers:
            if match := re.fullmatch(r"(.*?)([0-9]+)", column):
                series.setdefault(match[1], {})[int(match[2])] = column
        found = [
            each for each in series.values() if len(each) > 1 and set(each.values()) & {*floats}
        ]
        if not found and floats:
            return floats
        if not found:
            raise ExportError(
                f"none of the columns {list(self._columns)} has floats, or lists of floats"
            )
        if len(found) > 1 or sorted(found[0]) != [*range(min(found[0]), max(found[0]) + 1)]:
            raise ExportError(
                "the numbered columns are not one series without gaps; list the dimensions in "
                "their order, as in --vectors " + shlex.quote(",".join([*found[0].values()][:3]))
            )
        return [column for _, column in sorted(found[0].items())]


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def is_spark_vector(kind: pa.DataType) -> bool:
    names = [field.name for field in kind] if pa.types.is_struct(kind) else []
    return names == ["type", "size", "indices", "values"]


def _is_list_of_floats(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    is_list = pa.types.is_nested(kind) and hasattr(kind, "value_type")
    return is_spark_vector(kind) or bool(is_list and _has_fractions(kind.value_type))


def _has_fractions(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale > 0))
