"""A checkpoint's collections that are not tensors, any of which may hold a matrix's ids."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class SavedList:
    lengths: Collection[int]  # Of the collection, or of all those within some other object.
    items: object = None  # A list, array or dict, if it is one of those and has plain values.

    def ids(self) -> object:
        """Returns the id of each row. A dict may map ids to rows, or rows to ids."""
        if self.items is None:
            raise ValueError("it is not a plain list; save the ids as a tensor, in the rows' order")
        if not isinstance(self.items, Mapping):
            return self.items
        rows = range(len(self.items))
        inverse = {row: key for key, row in self.items.items()}
        readings = {
            tuple(by_row[row] for row in rows)
            for by_row in (self.items, inverse)
            if by_row.keys() == {*rows}
        }
        if len(readings) != 1:
            raise ValueError(
                "it is a dict of which not just one side numbers the rows from 0; save the ids as "
                "a tensor, in the rows' order"
            )
        return readings.pop()
