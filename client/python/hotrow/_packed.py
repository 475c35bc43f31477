"""Writes packed checkpoints, which docs/formats.md describes."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from hotrow import _safetensors
from hotrow._arrays import Array
from hotrow._rows import BITS, MAX_DIM, Rows
from hotrow._safetensors import StreamedTensor
from hotrow._wire import Bytes

FILE_NAME = "model.safetensors"
TABLES_KEY = "hotrow.tables"
DENSE_KEY = "hotrow.dense"  # In the metadata of both a checkpoint and its graph.
NO_KEY = 2**63 - 1  # In a table's keys, this marks a row that has no key.

# The words that each of a table's settings may be.
CHOICES = {
    "pooling": ("sum", "mean", "none"),
    "weights": ("optional", "required", "ignored"),
    "unknown_ids": ("error", "zero", "first_row", "last_row"),
    "precision": tuple(BITS),
}

_DATA_ALIGNMENT = 4096


class ExportError(ValueError):
    """The model cannot be read, or the server would not give its answers."""


@dataclass(frozen=True)
class IdMap:
    kind: str
    ids: Array


@dataclass(frozen=True)
class PackedTable:
    """A packed checkpoint's table. Its settings have the names and values of the server's config.

    If `features` is empty, the table has one feature, with the table's name. If `precision` is set,
    the server converts the rows to it as it loads them.
    """

    name: str
    source: str
    rows: Rows
    pooling: str
    features: Sequence[str] = ()
    weights: str = "optional"
    unknown_ids: str = "error"
    id_map: IdMap | None = None
    padding_id: int | None = None
    precision: str | None = None

    @property
    def served_precision(self) -> str:
        return self.precision or self.rows.format.precision

    @property
    def inputs(self) -> Sequence[str]:
        return self.features or [self.name]

    @property
    def keys(self) -> Array | None:
        """The key of each row, or None if the table's ids are not keys."""
        return self.id_map.ids if self.id_map and self.id_map.kind == "keys" else None

    @property
    def id_count(self) -> int | None:
        """The number of ids that the table knows, counting from 0, or None if its ids are keys."""
        if self.id_map is None:
            return self.rows.count
        return len(self.id_map.ids) if self.id_map.kind == "remap" else None


@dataclass(frozen=True)
class DenseRecord:
    """Which graph in a checkpoint's folder is its dense half."""

    file: str
    id: str | None = None

    @classmethod
    def read(cls, checkpoint: Path) -> Self | None:
        metadata = _safetensors.read_header(checkpoint).get(_safetensors.METADATA) or {}
        if DENSE_KEY not in metadata:
            return None
        try:
            fields = json.loads(metadata[DENSE_KEY])
            if Path(fields["file"]).name == fields["file"] not in ("", ".."):
                return cls(fields["file"], fields.get("id"))
        except (ValueError, TypeError, LookupError):
            pass
        raise ValueError(f"{checkpoint}: its {DENSE_KEY} does not name a file in its folder")


def distinct_names(names: Sequence[str], sources: Sequence[str]) -> list[str]:
    """Makes table names unique as the server does: those that collide keep their prefixes."""
    for longer in ([source.removesuffix(".weight") for source in sources], sources):
        uses = Counter(names)
        names = [name if uses[name] == 1 else new for name, new in zip(names, longer, strict=True)]
    return list(names)


def encode(tables: Sequence[PackedTable], dense: DenseRecord | None = None) -> Iterator[Bytes]:
    """Returns the file's contents. It checks the tables at once, but reads their rows lazily."""
    _check(tables)
    tensors = []
    for table in tables:
        shape = (table.rows.count, table.rows.format.stride)
        tensors.append(StreamedTensor(f"{table.name}.rows", "U8", shape, finite_blocks(table)))
        if table.id_map:
            tensors.append(StreamedTensor.of(f"{table.name}.ids", table.id_map.ids))
    metadata = {"hotrow.format": "1", TABLES_KEY: json.dumps(list(map(describe, tables)))}
    if dense:
        metadata[DENSE_KEY] = json.dumps(asdict(dense))
    return _safetensors.encode(tensors, metadata, _DATA_ALIGNMENT)


def finite_blocks(table: PackedTable) -> Iterator[Array]:
    first = 0
    for block in table.rows.blocks():
        if not (finite := table.rows.format.finite(block)).all():
            raise ExportError(
                f"{table.source}: row {first + finite.argmin()} holds a NaN or an infinity, and a "
                "table's values must be finite"
            )
        first += len(block)
        yield block


def _check(tables: Sequence[PackedTable]) -> None:
    if not tables:
        raise ExportError("there are no embedding tables to export")
    names = Counter(table.name for table in tables)
    for table in tables:
        if not table.name or names[table.name] > 1:
            raise ExportError(f"{table.source}: each table needs a name of its own")
        if not all(table.features) or len(set(table.features)) < len(table.features):
            raise ExportError(f"{table.source}: each feature needs a name of its own")
        if table.rows.count == 0 or not 1 <= table.rows.format.dim <= MAX_DIM:
            raise ExportError(
                f"{table.source}: a table needs at least one row and 1 to {MAX_DIM} columns, "
                f"not {table.rows.count} x {table.rows.format.dim}"
            )
        if not 0 <= (padding := table.padding_id or 0) < (table.id_count or NO_KEY):
            raise ExportError(f"{table.source}: it has no id {padding}, to be its padding")
        for key, words in CHOICES.items():
            word = getattr(table, key)
            if word not in words and (key, word) not in (
                ("weights", "unstated"),
                ("precision", None),
            ):
                raise ExportError(
                    f"{table.source}: its {key} is {word!r}, not one of {', '.join(words)}"
                )


def describe(table: PackedTable) -> dict[str, Any]:
    is_converted = table.served_precision != table.rows.format.precision
    return {
        "name": table.name,
        "source": table.source,
        "precision": table.rows.format.precision,
        "dim": table.rows.format.dim,
        "features": list(table.inputs),
        "pooling": table.pooling,
        "weights": table.weights,
        "unknown_ids": table.unknown_ids,
        "placement": "resident",
        **({"id_map": table.id_map.kind} if table.id_map else {}),
        **({"padding_id": int(table.padding_id)} if table.padding_id is not None else {}),
        **({"served_precision": table.precision} if is_converted else {}),
    }
