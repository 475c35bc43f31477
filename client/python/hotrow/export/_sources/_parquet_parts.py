"""Reads a Parquet file, or a folder of the parts of one, as one table of data."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hotrow._arrays import Array
from hotrow._packed import ExportError
from hotrow.export._sources._columns import UNNAMED_INDEX
from hotrow.export._sources._reading import reading


class Parts:
    """The files that have any rows, end to end.

    Attributes:
        columns: The type of each column. They include those that are not stored as columns: a
            pandas index that is a range, and the integers that a folder is partitioned by.
        index: The columns that pandas made of a frame's index.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: list[Path] = []
        self.rows = 0
        self._unstored: list[dict[str, Array | None]] = []  # By file.
        for each in _files_in(path) if path.is_dir() else [path]:
            with _opened(each) as file:
                schema, rows = file.schema_arrow, file.metadata.num_rows
            if not rows:
                continue
            if not self.files:
                self.schema: pa.Schema = schema
            elif not schema.equals(self.schema):
                raise ExportError(f"{each} has other columns than {self.files[0]}")
            self.files.append(each)
            self.rows += rows
            partitions = _partitions(each.relative_to(path), rows)
            self._unstored.append(partitions | _index_range(schema, rows))
        if not self.rows:
            raise ExportError(f"{path} has no rows")
        if len(set(self.schema.names)) < len(self.schema.names):
            raise ExportError(f"{path} has two columns of one name")
        self.columns = {name: pa.int64() for each in self._unstored for name in each}
        self.columns |= {each.name: each.type for each in self.schema}
        self.index = [
            each if isinstance(each, str) else str(each.get("name"))
            for each in _pandas_index(self.schema)
        ]

    def unstored(self, column: str) -> Array:
        values = [each for file in self._unstored if (each := file.get(column)) is not None]
        if len(values) < len(self.files):
            raise ExportError(
                f"{self.path}: {column!r} is an index or a partition that does not give every row "
                "an integer; save the ids as a column"
            )
        return np.concatenate(values)

    def batches(self, columns: Sequence[str], size: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yields batches of rows, each with the number of its first row."""
        first = 0
        for each in self.files:
            with _opened(each) as file:
                for batch in filter(len, file.iter_batches(size, None, columns, use_threads=False)):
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
        if each.is_file() and _is_data(each.relative_to(folder))
    )
    # Parts differ only in their numbers, random names and partitions.
    kinds = {re.sub(r"=[^/]*|[0-9a-f-]{8,}|\d+", "", str(name)): name for name in names}
    if len(kinds) != 1:
        raise ExportError(
            f"{folder} has {sorted(map(str, kinds.values()))[:3]}, which are not the parts of one "
            "table; name each table's file or folder as a source of its own"
        )
    return [folder / name for name in names]


def _is_data(path: Path) -> bool:
    """Spark, Hive and Redshift leave their own records beside the parts."""
    return not path.name.endswith("manifest") and all(part[0] not in "._" for part in path.parts)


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


def _partitions(path: Path, rows: int) -> dict[str, Array | None]:
    """A folder's name such as `day=3` stands for a column."""
    columns: dict[str, Array | None] = {}
    for name, value in (each.split("=", 1) for each in path.parent.parts if "=" in each):
        is_integer = re.fullmatch("-?[0-9]{1,19}", value) and abs(int(value)) < 2**63
        columns[name] = np.broadcast_to(int(value), rows) if is_integer else None
    return columns


def _pandas_index(schema: pa.Schema) -> list[Any]:
    return list((schema.pandas_metadata or {}).get("index_columns", []))


def _index_range(schema: pa.Schema, rows: int) -> dict[str, Array | None]:
    """pandas saves an index of evenly spaced ids as a range, which a later slice leaves stale."""
    for index in _pandas_index(schema):
        if isinstance(index, dict) and index.get("kind") == "range":
            ids = range(index["start"], index["stop"], index["step"])
            if index["name"] is not None or ids != range(len(ids)):  # Not the one any frame has.
                values = np.arange(ids.start, ids.stop, ids.step) if len(ids) == rows else None
                return {str(index["name"] or UNNAMED_INDEX): values}
    return {}
