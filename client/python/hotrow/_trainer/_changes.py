"""Divides changed rows and evicted keys among deltas of a limited size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hotrow._arrays import Array
from hotrow._packed import PackedTable

_ID_BYTES = 8


@dataclass(frozen=True)
class Change:
    """Some ids of a table, with their rows as the table stores them, or with none if evicted."""

    table: PackedTable
    ids: Array
    rows: Array | None = None
    row_numbers: Array | None = None

    @property
    def float_type(self) -> np.dtype[np.floating]:
        """The narrowest type of a delta's rows that holds the table's values."""
        return np.dtype("<f2" if self.table.rows.format.precision in ("fp16", "fp8") else "<f4")

    @property
    def bytes_per_id(self) -> int:
        columns = 0 if self.rows is None else self.table.rows.format.dim
        return _ID_BYTES + columns * self.float_type.itemsize

    def part(self, span: slice) -> "Change":
        arrays = (None if each is None else each[span] for each in (self.rows, self.row_numbers))
        return Change(self.table, self.ids[span], *arrays)


def in_deltas(changes: Iterable[Change], max_bytes: int) -> Iterator[list[Change]]:
    """Yields the changes of each delta, in their order. A delta has at least one id."""
    delta: list[Change] = []
    room = max_bytes
    for change in changes:
        while len(change.ids):
            if delta and room < change.bytes_per_id:
                yield delta
                delta, room = [], max_bytes
            count = max(1, min(len(change.ids), room // change.bytes_per_id))
            delta.append(change.part(slice(count)))
            room -= count * change.bytes_per_id
            change = change.part(slice(count, None))
    if delta:
        yield delta


def updates_in(delta: Sequence[Change]) -> dict[str, tuple[Array, Array]]:
    """Returns each table's ids and their values."""
    parts: dict[str, tuple[list[Array], list[Array]]] = {}
    for change in delta:
        if change.rows is not None:
            ids, values = parts.setdefault(change.table.name, ([], []))
            ids.append(change.ids)
            decoded = change.table.rows.format.decode(change.rows)
            values.append(decoded.astype(change.float_type, copy=False))
    return {name: (np.concatenate(ids), np.vstack(values)) for name, (ids, values) in parts.items()}


def deletes_in(delta: Sequence[Change]) -> dict[str, Array]:
    return {change.table.name: change.ids for change in delta if change.rows is None}
