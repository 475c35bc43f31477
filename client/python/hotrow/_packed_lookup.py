"""A NumPy implementation of the server's lookups, for checking a file that the exporter wrote."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hotrow import _packed, _safetensors
from hotrow._arrays import Array
from hotrow._rows import RowFormat

PADDING = -1
_UNKNOWN = -2


@dataclass(frozen=True)
class FlatBags:
    """One feature's bags, end to end."""

    ids: Array
    lengths: Array
    weights: Array | None = None

    @property
    def bag_of_id(self) -> Array:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def without(self, dropped: Array) -> "FlatBags":
        """Returns the bags without some ids. `dropped` has a bool for each id."""
        lengths = np.bincount(self.bag_of_id[~dropped], minlength=len(self.lengths))
        weights = None if self.weights is None else self.weights[~dropped]
        return FlatBags(self.ids[~dropped], lengths, weights)

    def pool(self, rows: Array, pooling: str) -> Array:
        """Pools `rows`, which has a row for each id, into a row for each bag."""
        sums = np.zeros((len(self.lengths), rows.shape[1]))
        np.add.at(
            sums, self.bag_of_id, rows if self.weights is None else rows * self.weights[:, None]
        )
        return sums / np.maximum(self.lengths, 1)[:, None] if pooling == "mean" else sums


class PackedLookup:
    """Answers lookups from the file alone, so that any mistake in writing the file shows."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._header = _safetensors.read_header(path)
        entries = json.loads(self._header[_safetensors.METADATA][_packed.TABLES_KEY])
        self._entries: dict[str, dict[str, Any]] = {entry["name"]: entry for entry in entries}

    def features(self) -> dict[str, tuple[str, str]]:
        """Returns each feature's table and input, by the feature's name in replies."""
        pairs = [
            (table, name) for table, each in self._entries.items() for name in each["features"]
        ]
        uses = Counter(name for _, name in pairs)
        return {
            name if uses[name] == 1 else f"{name}@{table}": (table, name) for table, name in pairs
        }

    def lookup(self, table: str, bags: FlatBags) -> Array:
        entry = self._entries[table]
        if entry["pooling"] != "none":
            bags = bags.without(np.isin(bags.ids, [PADDING, entry.get("padding_id", PADDING)]))
        stored = _safetensors.map_tensor(self._path, self._header, f"{table}.rows")
        rows = self._rows_of(entry, bags.ids, len(stored))
        values = RowFormat(entry["precision"], entry["dim"]).decode(stored[rows])
        values[rows == PADDING] = 0
        if entry["pooling"] == "none":
            return values
        weights = None if entry["weights"] == "ignored" else bags.weights
        return FlatBags(bags.ids, bags.lengths, weights).pool(values, entry["pooling"])

    def _rows_of(self, entry: dict[str, Any], ids: Array, count: int) -> Array:
        if "id_map" not in entry:
            rows = np.where((ids >= 0) & (ids < count), ids, _UNKNOWN)
        else:
            mapped = _safetensors.map_tensor(self._path, self._header, f"{entry['name']}.ids")
            if entry["id_map"] == "remap":
                rows = np.where(
                    (ids >= 0) & (ids < len(mapped)), mapped.take(ids, mode="clip"), _UNKNOWN
                )
            else:
                found = np.flatnonzero(np.isin(mapped, ids) & (mapped != _packed.NO_KEY))
                row_of_key = dict(zip(mapped[found].tolist(), found.tolist(), strict=True))
                rows = np.array([row_of_key.get(key, _UNKNOWN) for key in ids.tolist()], np.int64)
        rows[ids == PADDING] = PADDING
        if (unknown := rows == _UNKNOWN).any():
            if entry["unknown_ids"] == "error":
                raise _packed.ExportError(
                    f"table {entry['name']!r} would refuse the id {ids[unknown][0]}, which the "
                    "model answers"
                )
            substitutes = {"zero": PADDING, "first_row": 0, "last_row": count - 1}
            rows[unknown] = substitutes[entry["unknown_ids"]]
        return rows
