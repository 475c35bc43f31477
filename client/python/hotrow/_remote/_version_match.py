"""Finds which of a server's versions was made from some tables, by comparing sample rows."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hotrow import _reloads
from hotrow._arrays import Array
from hotrow._client import Client
from hotrow._packed import NO_KEY, PackedTable
from hotrow._protocol import Model
from hotrow._remote._features import LocalFeature
from hotrow._verify import lookup_feature
from hotrow.export._rounding import conversion_error
from hotrow.export._samples import one_per_bag

_RUNS = 32
_ROWS_IN_RUN = 16

# How much of a value is lost when a model is converted to a narrow type after it was exported.
_ROUNDING = {"fp16": 2**-11, "bf16": 2**-8}


@dataclass(frozen=True)
class Sample:
    """Some of a table's rows. If it `may_be_in_graph`, a version with a dense half may lack it."""

    table: PackedTable
    feature: LocalFeature
    ids: Array
    rows: Array
    may_be_in_graph: bool = False


def samples_of(
    tables: Sequence[PackedTable], features: Sequence[LocalFeature], may_be_in_graph: bool = False
) -> list[Sample]:
    """Samples the tables of one module, which has these features."""
    by_table = {feature.table: feature for feature in features}
    samples = []
    for table in tables:
        feature = by_table[table.name] if features[0].input else features[0]
        numbers, rows = _some_rows(table)
        ids = numbers if table.keys is None else table.keys[numbers]
        if (used := (ids != NO_KEY) & (ids != feature.padding_id)).any():
            samples.append(Sample(table, feature, ids[used], rows[used], may_be_in_graph))
    return samples


def _some_rows(table: PackedTable) -> tuple[Array, Array]:
    """Returns the numbers and the values of rows from all parts of the table."""
    count = table.rows.count
    starts = range(0, count, max(_ROWS_IN_RUN, count // _RUNS))
    runs = [slice(start, min(start + _ROWS_IN_RUN, count)) for start in starts]
    numbers = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    return numbers, np.vstack([table.rows.format.decode(table.rows.read(run)) for run in runs])


def find(
    samples: Sequence[Sample], client: Client, name: str = "", preferred_id: int = 0
) -> Model | None:
    """Returns the version that has the samples' rows, if any replica has loaded one.

    It searches the model `name` if a replica has it, and otherwise the client's model. A version
    with deltas matches if they have left most of each table's sample as it was. If several match,
    the closest wins. A tie goes to `preferred_id`, and then to the default version.
    """
    versions = _reloads.versions_on_all_replicas(client, name)
    versions.sort(key=lambda model: model.id != preferred_id)
    distances: dict[Model, float] = {}
    for model in versions:
        # A shard that has reloaded cannot answer with its new config until its peers have too.
        with contextlib.suppress(_reloads.ModelChangedError):
            distances[model] = sum(_distance(each, client, model) for each in samples)
    if _reloads.weights_of(distances) != _reloads.weights_of(versions):
        raise _reloads.ModelChangedError.of(client, versions[0].name)
    closest = min(distances, key=distances.__getitem__)
    return closest if distances[closest] < math.inf else None


def _distance(sample: Sample, client: Client, model: Model) -> float:
    """Returns how far a version's rows are from the sample, or infinity if they do not match."""
    try:
        feature = sample.feature.find_in(model)
    except LookupError:
        return 0 if sample.may_be_in_graph and model.outputs else math.inf
    try:
        bags = one_per_bag(sample.ids, weighted=feature.weights == "required")
        answer = lookup_feature(client, model, feature, bags)
    except LookupError:  # The version lacks some of the ids.
        return math.inf
    form = sample.table.rows.format
    if feature.dim != form.dim:
        return math.inf
    errors = np.abs(answer[feature.name] - sample.rows).max(axis=1)
    magnitudes = np.abs(sample.rows).max(axis=1)
    allowed = conversion_error(sample.table, feature.precision, magnitudes, magnitudes.max())
    # With max_norm, the row's norm is rounded too, and then the row again at each lookup.
    roundings = (feature.precision != form.precision) + 3 * sample.feature.has_max_norm
    if form.precision in _ROUNDING:
        allowed += roundings * (_ROUNDING[form.precision] * magnitudes + 2**-24)
    changed = errors > allowed + 1e-6 * magnitudes
    # Rows of zeros do not count, because they match in unrelated tables too.
    may_change = (magnitudes > 0).sum() / 2 if answer.highest_delta else 0
    return float(errors.sum()) if changed.sum() <= may_change else math.inf
