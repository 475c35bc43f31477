"""Remembers what has been published of a table, in a 64-bit digest a row."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from xxhash import xxh3_64_intdigest as xxh3

from hotrow._arrays import Array
from hotrow._packed import NO_KEY, PackedTable, finite_blocks
from hotrow._trainer._changes import Change

_UNKNOWN = 0  # The digest of a row that the servers lack, or may have with any values.
_NO_ID = -1


class InexactError(Exception):
    """A delta would give the servers other values than the table's."""


@dataclass(frozen=True)
class Ledger:
    """The digest of what the servers answer for the id of each row, and the keys to delete."""

    digests: Array
    keys: Array | None  # Of each row, if the table has keys.
    evicted: Array = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def blank(cls, table: PackedTable) -> Self:
        return cls(np.full(table.rows.count, _UNKNOWN, np.uint64), table.keys)

    def recording(self, table: PackedTable) -> PackedTable:
        """Returns a table whose rows are entered here as they are read."""

        def read(rows: slice) -> Array:
            block = table.rows.read(rows)
            self.digests[rows] = _digests_of(block)
            return block

        return replace(table, rows=replace(table.rows, read=read))

    def following(self, table: PackedTable) -> Self:
        """Returns this ledger with each digest in the row that its key has now."""
        if self.keys is None or table.keys is None:
            return self
        moved = np.flatnonzero(table.keys != self.keys)
        left, taken = moved[self.keys[moved] != NO_KEY], moved[table.keys[moved] != NO_KEY]
        old, new = self.keys[left], table.keys[taken]
        _, before, now = np.intersect1d(old, new, assume_unique=True, return_indices=True)
        digests = self.digests.copy()
        digests[moved] = _UNKNOWN
        digests[taken[now]] = self.digests[left[before]]
        evicted = np.setdiff1d(np.append(self.evicted, old), new, assume_unique=True)
        return type(self)(digests, table.keys, evicted)

    def find_changed(self, table: PackedTable) -> Array:
        """Returns, for each row, whether it must be published.

        Raises:
            ExportError: A value is not finite.
            InexactError: A changed row cannot go in a delta.
        """
        changed: Array = _ids_of_rows(table) != _NO_ID
        form = table.rows.format
        for span, block in zip(table.rows.spans(), finite_blocks(table), strict=True):
            changed[span] &= _digests_of(block) != self.digests[span]
            if not form.survives_decoding(block[changed[span]]).all():
                raise InexactError(
                    f"table {table.name!r} has {form.precision} rows that the server would not "
                    "make from their values"
                )
        return changed

    def before_sending(self, change: Change) -> None:
        """A delta whose writer fails may be published all the same."""
        if change.rows is not None:
            self.digests[change.row_numbers] = _UNKNOWN

    def after_sending(self, change: Change) -> Self:
        if change.rows is None:
            return replace(self, evicted=np.setdiff1d(self.evicted, change.ids, assume_unique=True))
        self.digests[change.row_numbers] = _digests_of(change.rows)
        return self


def read_changes(table: PackedTable, changed: Array) -> Iterator[Change]:
    """Reads the changed rows again, a block at a time."""
    ids = _ids_of_rows(table)
    for span in table.rows.spans():
        if len(within := np.flatnonzero(changed[span])):
            numbers = span.start + within
            yield Change(table, ids[numbers], table.rows.read(span)[within], numbers)


def _ids_of_rows(table: PackedTable) -> Array:
    """Returns an id by which a delta can name each row, or _NO_ID if no lookup reaches it."""
    if table.id_map is None:
        return np.arange(table.rows.count)
    if table.keys is not None:
        ids = np.where(table.keys == NO_KEY, _NO_ID, table.keys)
        ids[-1] = table.keys[-1]  # Unknown ids get the last row, which NO_KEY names.
        return ids
    kept = np.flatnonzero(table.id_map.ids >= 0)
    ids = np.full(table.rows.count, _NO_ID)
    ids[table.id_map.ids[kept]] = kept
    return ids


def _digests_of(rows: Array) -> Array:
    each_row = np.ascontiguousarray(rows).view(f"V{rows.shape[1]}").ravel().tolist()
    return np.fromiter(map(xxh3, each_row), np.uint64, len(rows))
