"""Samples a served model's rows, so that a stand-in can recognise them after a config reload."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hotrow import _version_match
from hotrow._arrays import Array
from hotrow._client import Client
from hotrow._packed import Table
from hotrow._protocol import Feature, Model
from hotrow._verify import find_feature, lookup_feature
from hotrow.export._comparison import rounding_error
from hotrow.export._samples import one_per_bag


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows of one table, as the server gave them."""

    ids: Array
    rows: Array
    precision: str
    deltas: tuple[int, int]  # The reply's `delta` and `highest_delta`.

    def agrees_with(self, other: "Sample") -> bool:
        """Returns whether both samples, which have the same ids, can be of one checkpoint."""
        magnitudes = np.maximum(np.abs(self.rows), np.abs(other.rows)).max(axis=1, initial=0)
        allowed = 1e-5 * magnitudes  # Two devices may decode a row slightly differently.
        if self.precision != other.precision:
            for precision in (self.precision, other.precision):
                allowed += rounding_error(precision, magnitudes, magnitudes.max(initial=0))
        changed = np.abs(self.rows - other.rows).max(axis=1, initial=0) > allowed
        deltas_differ = len({*self.deltas, *other.deltas}) > 1
        return _version_match.few_enough(changed, magnitudes, deltas_differ)


def take(
    client: Client, model: Model, features: Mapping[str, Feature], own: Sequence[Table]
) -> dict[str, Sample]:
    """Returns a sample of each table, under the key of one of its `features`.

    The server does not list a keyed table's keys, so they come from `own`, the collection's tables.
    Without those, the sample is likely to have only the row for unknown ids.
    """
    keys = {
        find_feature(model, table.name, table.inputs[0]).table: _version_match.sample_keys(table)
        for table in own
        if table.id_map and table.id_count is None
    }
    samples = {}
    for table, key in {feature.table: key for key, feature in features.items()}.items():
        feature = features[key]
        if table in keys:
            ids = keys[table]
        elif feature.id_map == "keys" and feature.unknown_ids == "error":
            ids = np.empty(0, np.int64)
        else:
            ids = _version_match.spread_ids(feature.id_count or feature.table_rows)
        samples[key] = _read(client, model, feature, ids)
    return samples


def check(
    client: Client, model: Model, features: Mapping[str, Feature], samples: Mapping[str, Sample]
) -> None:
    """Raises a ValueError unless the model has the rows that were sampled."""
    for key, sample in samples.items():
        feature = features[key]
        try:
            agrees = sample.agrees_with(_read(client, model, feature, sample.ids))
        except LookupError:  # The table lacks some of the ids.
            agrees = False
        if not agrees:
            raise _refusal(model, f"table {feature.table!r} no longer has the rows")

    # Rows of zeros prove nothing, because they match in unrelated tables too.
    blank = [features[key] for key, sample in samples.items() if not sample.rows.any()]
    for feature in blank:
        if feature.id_map == "keys" or len(blank) == len(samples):
            raise _refusal(model, f"table {feature.table!r} cannot be shown to have the rows")


def _read(client: Client, model: Model, feature: Feature, ids: Array) -> Sample:
    answer = lookup_feature(client, model, feature, one_per_bag(ids, weighted=True))
    deltas = answer.delta, answer.highest_delta
    return Sample(ids, answer[feature.name], feature.precision, deltas)


def _refusal(model: Model, reason: str) -> ValueError:
    return ValueError(
        f"version {model.version} of model {model.name!r} has changed, and its {reason} that were "
        "checked, so it may not suit the model's other layers; restore the server's config and "
        "checkpoint, load the state dict that the new one was made from, or make a new stand-in"
    )
