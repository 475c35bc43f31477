"""Compares the rows of a table that was given as an array with a server's. It needs no torch."""

from collections.abc import Callable

import numpy as np

from hotrow._arrays import Array
from hotrow._packed import PackedTable
from hotrow._packed_lookup import FlatBags
from hotrow._protocol import Feature
from hotrow.export._rounding import MismatchError, conversion_error

_SAMPLED_ROWS = 512


def check_table(
    table: PackedTable, feature: Feature, look_up: Callable[[FlatBags], Array], ids: Array | None
) -> None:
    """Checks a sample of the rows, and those of `ids`. If that is None, it checks every row."""
    where = f"feature {feature.name!r} of table {table.name!r}"
    padding = "" if table.padding_id is None else str(table.padding_id)
    own = {"pooling": table.pooling, "dim": table.rows.format.dim, "padding_id": padding}
    for setting, value in own.items():
        if (served := getattr(feature, setting)) != value:
            raise MismatchError(f"{where}: its {setting} is {value!r}, and in hotrow {served!r}")

    count = table.rows.count
    every = np.arange(count) if table.keys is None else table.keys
    chosen = np.ones(count, bool) if ids is None else np.isin(every, ids)
    chosen[np.linspace(0, count - 1, _SAMPLED_ROWS, dtype=np.int64)] = True
    if table.pooling != "none":
        chosen &= every != table.padding_id
    largest = 0.0
    for span in table.rows.spans():
        if not len(asked := every[span][chosen[span]]):
            continue
        block = table.rows.format.decode(table.rows.read(span))
        largest = max(largest, float(np.abs(block).max()))
        rows = block[chosen[span]]
        actual = look_up(FlatBags(asked, np.ones(len(asked), np.int64), np.ones(len(asked))))
        magnitudes = np.abs(rows).max(axis=1, keepdims=True)
        allowed = conversion_error(table, feature.precision, magnitudes, largest)
        for row, column in np.argwhere(~(np.abs(actual - rows) <= allowed))[:1]:
            raise MismatchError(
                f"{where}: for the id {asked[row]}, column {column} is {rows[row, column]:.7g} in "
                f"the array, and {actual[row, column]:.7g} in hotrow"
            )
