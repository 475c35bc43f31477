"""Finds which of a server's versions was made from a collection, by comparing sample rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torchrec import EmbeddingBagConfig

from hotrow._arrays import Array
from hotrow._client import Client
from hotrow._packed import NO_KEY, ExportError, Table
from hotrow._protocol import Feature, Model
from hotrow._rows import RowFormat
from hotrow._verify import find_feature, lookup_feature
from hotrow.export import _discovery, contents_of
from hotrow.export._comparison import conversion_error
from hotrow.export._samples import one_per_bag
from hotrow.export._state_dict import TableOptions, read_tables
from hotrow.export._tensors import why_unreadable

_RUNS = 32
_ROWS_IN_RUN = 16


@dataclass(frozen=True)
class _Sample:
    table: Table
    ids: Array
    rows: Array


def tables_of_module(module: torch.nn.Module) -> list[Table]:
    """Returns the module's tables, or none if its values cannot be read, as on the meta device."""
    try:
        return list(contents_of(module).tables)
    except ExportError:
        return []


def tables_of_state(
    state: Mapping[str, object], configs: Sequence[EmbeddingBagConfig], served: Iterable[Feature]
) -> list[Table]:
    """Returns the tables of a collection that its state dict has values for."""
    tensors = {
        key: value
        for key, value in state.items()
        if isinstance(value, torch.Tensor) and not why_unreadable(value)
    }
    found = _discovery.find_tables(tensors)
    precisions = {feature.table.rpartition(".")[2]: feature.precision for feature in served}
    stated = {}
    for config in configs:
        if config.name in found:
            # Work out how the rows are quantised, if they are. A hand-made config may not say.
            precision = config.data_type.value.lower()
            if precision == "fp32":
                precision = precisions.get(config.name, precision)
            stored = RowFormat(precision, config.embedding_dim)
            stated[config.name] = TableOptions(
                config.feature_names, "sum", unknown_ids="error", stored=stored
            )
    try:
        return read_tables(tensors, list(stated), stated) if stated else []
    except ExportError as error:
        raise ValueError(f"the server's tables cannot be checked against these: {error}") from None


def is_trained(tables: Sequence[Table], configs: Sequence[EmbeddingBagConfig]) -> bool:
    """Returns whether any value is outside the range that TorchRec initialises it in."""
    for table, config in zip(tables, configs, strict=True):
        limit = max(abs(config.get_weight_init_min()), abs(config.get_weight_init_max()))
        limit *= 1 + 2**-7  # Allow for rounding to a narrow type.
        if any(abs(table.rows.format.decode(rows)).max() > limit for rows in table.rows.blocks()):
            return True
    return False


def find(tables: Sequence[Table], client: Client, preferred: str = "") -> Model | None:
    """Returns the loaded version that has these tables' rows, if there is one.

    It searches the model `preferred` if the server has it, and otherwise the client's model. A
    version with deltas matches if they have left most of each table's sample as it was. If several
    match, the closest wins, and the default version wins a tie.
    """
    description = client.describe()
    is_served = any(model.name == preferred for model in description.models)
    name = preferred if is_served else description.model(client.model).name
    versions = [model for model in description.models if model.name == name]
    versions.sort(key=lambda model: not model.is_default)
    samples = [sample for sample in map(_sample, tables) if len(sample.ids)]
    distances = [sum(_distance(each, client, model) for each in samples) for model in versions]
    return versions[int(np.argmin(distances))] if min(distances) < math.inf else None


def not_found(source: str) -> ValueError:
    return ValueError(
        f"none of the server's versions has the tables of this {source}, so its rows would not "
        "suit the model's other layers; publish the model, or name a version that does suit them "
        "with the client's model_version"
    )


def _sample(table: Table) -> _Sample:
    runs = _runs(table.rows.count)
    rows = np.vstack([table.rows.format.decode(table.rows.read(run)) for run in runs])
    numbers = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    ids = table.id_map.ids[numbers] if table.id_map else numbers
    return _Sample(table, ids[ids != NO_KEY], rows[ids != NO_KEY])


def _runs(count: int) -> list[slice]:
    starts = range(0, count, max(_ROWS_IN_RUN, count // _RUNS))
    return [slice(start, min(start + _ROWS_IN_RUN, count)) for start in starts]


def _distance(sample: _Sample, client: Client, model: Model) -> float:
    """Returns how far a version's rows are from the sample, or infinity if they do not match."""
    table = sample.table
    try:
        feature = find_feature(model, table.name, table.inputs[0])
        answer = lookup_feature(client, model, feature, one_per_bag(sample.ids, weighted=True))
    except LookupError:  # The version lacks the table, or some of the ids.
        return math.inf
    if feature.dim != table.rows.format.dim:
        return math.inf
    errors = np.abs(answer[feature.name] - sample.rows).max(axis=1)
    magnitudes = np.abs(sample.rows).max(axis=1)
    allowed = conversion_error(table, feature.precision, magnitudes, magnitudes.max())
    changed = errors > allowed + 1e-6 * magnitudes
    # Rows of zeros do not count, because they match in unrelated tables too.
    may_change = (magnitudes > 0).sum() / 2 if answer.highest_delta else 0
    return float(errors.sum()) if changed.sum() <= may_change else math.inf
