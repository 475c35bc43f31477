"""Finds which of a server's versions was made from some tables, by comparing sample rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import grpc
import numpy as np

from hotrow._arrays import Array
from hotrow._batch import Batch
from hotrow._client import Client, RpcError
from hotrow._packed import NO_KEY, Table
from hotrow._protocol import Model
from hotrow._verify import find_feature
from hotrow.export._comparison import conversion_error

_RUNS = 32
_ROWS_IN_RUN = 16


@dataclass(frozen=True)
class _Sample:
    table: Table
    ids: Array
    rows: Array


def find_origin(tables: Sequence[Table], client: Client, versions: Sequence[Model]) -> Model | None:
    """The one of `versions` that has these tables' rows, apart from what its deltas changed.

    If several have, it is the closest, and of equals the first.
    """
    samples = [sample for sample in map(_sample, tables) if len(sample.ids)]
    fits = [(fit, model) for model in versions if (fit := _fit(samples, client, model))]
    return max(fits, key=lambda each: each[0])[1] if fits else None


def _sample(table: Table) -> _Sample:
    count = table.rows.count
    starts = range(0, count, max(_ROWS_IN_RUN, count // _RUNS))
    runs = [slice(start, min(start + _ROWS_IN_RUN, count)) for start in starts]
    rows = np.vstack([table.rows.format.decode(table.rows.read(run)) for run in runs])
    ids = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    if table.id_map:
        ids = table.id_map.ids[ids]
    return _Sample(table, ids[ids != NO_KEY], rows[ids != NO_KEY])


def _fit(samples: Sequence[_Sample], client: Client, model: Model) -> tuple[int, float] | None:
    """Greater for a closer version, and None for one that was not made from the samples' tables."""
    equal, differing, distance, has_deltas = 0, 0, 0.0, False
    for sample in samples:
        ones = np.ones(len(sample.ids), np.float32)
        try:
            feature = find_feature(model, sample.table.name, None)
            answer = client.lookup(
                Batch([feature.input], ones.astype(np.int64), sample.ids, ones),
                outputs=[[feature.name]],
                model=model.name,
                model_version=model.version,
            )
        except LookupError:
            return None
        except RpcError as error:
            if error.code == grpc.StatusCode.INVALID_ARGUMENT:  # It lacks some of the ids.
                return None
            raise
        if feature.dim != sample.table.rows.format.dim:
            return None
        errors = np.abs(answer[feature.name] - sample.rows).max(axis=1)
        magnitudes = np.abs(sample.rows).max(axis=1)
        allowed = conversion_error(sample.table, feature.precision, magnitudes) + 1e-6 * magnitudes
        equal += int((errors <= allowed).sum())
        differing += int((errors > allowed).sum())
        distance += float(errors.sum())
        has_deltas |= answer.highest_delta > 0
    return (equal, -distance) if not differing or (equal and has_deltas) else None
