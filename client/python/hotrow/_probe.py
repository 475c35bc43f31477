"""Probe bags, with which a stand-in notices that a model has changed under its version number.

A config reload can change a model's settings or its checkpoint, and a reply names only the version.
So a stand-in puts the same two bags before each feature's own in every request, and compares their
results with the ones that it saw last. The probe travels with the batch, so the same replica
answers both from the same tables.

Each bag has one id twice, which tells a sum from a mean. A weighted bag has weights other than 1,
which shows whether the server applies them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from hotrow._arrays import Array
from hotrow._batch import Batch
from hotrow._protocol import Model

BAGS = 2
_WEIGHT = 0.25

# For each input, the ids of its probe bags, end to end. They are empty if it cannot be probed.
ProbeIds = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class ProbeResult:
    """The server's answer to the probe bags.

    Attributes:
        rows: One row for each bag, with the features side by side.
        deltas: The reply's `delta` and `highest_delta`.
        error: How far rounding may have moved each value from the checkpoint's.
    """

    rows: Array
    deltas: tuple[int, int]
    error: Array

    def agrees_with(self, other: "ProbeResult") -> bool:
        """Returns whether both results can have come from the same rows."""
        return bool((np.abs(self.rows - other.rows) <= self.error + other.error).all())

    def may_differ_by_deltas(self, other: "ProbeResult") -> bool:
        """Returns whether one result may have seen a delta that the other has not."""
        return len({*self.deltas, *other.deltas}) > 1


def choose_ids(model: Model, inputs: Iterable[str]) -> ProbeIds:
    """Returns ids that every table of each input accepts.

    The server does not list a keyed table's keys. So the probe gets the row for unknown ids from
    such a table, and is empty if the table refuses them.
    """
    chosen: dict[str, tuple[int, ...]] = {}
    for name in inputs:
        fed = [feature for feature in model.features if feature.input == name]
        if any(feature.id_map == "keys" and feature.unknown_ids == "error" for feature in fed):
            chosen[name] = ()
        else:
            count = min(feature.id_count or feature.table_rows for feature in fed)
            first, second = count // 3, 2 * count // 3
            chosen[name] = first, first, second, second
    return chosen


def prepend(batch: Batch, probe: ProbeIds, weighted: bool) -> Batch:
    """Returns the batch with the probe bags as its first samples."""
    count = len(batch.features)
    sizes = batch.batch_sizes.tolist() or [len(batch.lengths) // count] * count
    first_bags = np.cumsum([0, *sizes[:-1]])
    first_ids = np.concatenate([[0], np.cumsum(batch.lengths, dtype=np.int64)])[first_bags]
    added = [probe[name] for name in batch.features]
    lengths = np.repeat([len(ids) // BAGS for ids in added], BAGS)
    positions = np.repeat(first_ids, [len(ids) for ids in added])
    inverse = batch.inverse_indices and {
        name: np.concatenate([np.arange(BAGS), indices.astype(np.int64) + BAGS])
        for name, indices in batch.inverse_indices.items()
    }
    return Batch(
        batch.features,
        np.insert(batch.lengths, np.repeat(first_bags, BAGS), lengths),
        np.insert(batch.ids, positions, [each for ids in added for each in ids]),
        np.insert(batch.weights, positions, _WEIGHT) if weighted else None,
        batch.batch_sizes + BAGS,
        unsigned_ids=batch.unsigned_ids,
        inverse_indices=inverse,
    )
