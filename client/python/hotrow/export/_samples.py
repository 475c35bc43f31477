"""Generates bags to test an embedding module with: known, unknown, padded and weighted ids."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hotrow._arrays import Array
from hotrow._packed import NO_KEY, PackedTable
from hotrow._packed_lookup import PADDING, FlatBags
from hotrow.export._layers import Inputs, Layer

_SAMPLED_IDS = 512
_IDS_AT_A_TIME = 16_384

# Bags of every small length, and one that the kernels treat as long.
_LENGTHS = np.array([*range(12), *range(12), 40, 200])


def sample_inputs(layer: Layer, weighted: bool) -> Inputs:
    """Returns each sampled id in a bag of its own, and then bags that mix the ids with padding."""
    random = np.random.default_rng(1)
    lengths = np.concatenate([np.ones(_SAMPLED_IDS, np.int64), _LENGTHS])
    inputs = {}
    for name, tables in _tables_by_input(layer).items():
        sample = sample_ids(tables, random)
        mixed = random.choice(sample, _LENGTHS.sum())
        mixed[4::5] = PADDING
        for padding in {table.padding_id for table in tables} - {None}:
            mixed[::3] = padding
        # The weights are eighths, which every float type holds exactly.
        weights = random.integers(-16, 17, lengths.sum()) / 8 if weighted else None
        inputs[name] = FlatBags(np.concatenate([sample, mixed]), lengths, weights)
    return inputs


def every_id(layer: Layer, weighted: bool) -> Iterator[Inputs]:
    """Yields batches that together have every known id, each in a bag of its own."""
    known = {name: _known_ids(tables) for name, tables in _tables_by_input(layer).items()}
    return _in_batches(known, weighted)


def chosen_ids(layer: Layer, by_table: Mapping[str, Array], weighted: bool) -> Iterator[Inputs]:
    """Yields batches of some tables' ids, apart from those that the module has no answer for."""
    chosen = {}
    for name, tables in _tables_by_input(layer).items():
        ids = np.concatenate([by_table.get(table.name, np.empty(0, np.int64)) for table in tables])
        limit = min(table.id_count or NO_KEY for table in tables)
        chosen[name] = ids[ids < limit]
    return _in_batches(chosen, weighted)


def _in_batches(by_input: Mapping[str, range | Array], weighted: bool) -> Iterator[Inputs]:
    for first in range(0, max(map(len, by_input.values())), _IDS_AT_A_TIME):
        runs = {name: ids[first : first + _IDS_AT_A_TIME] for name, ids in by_input.items()}
        yield {name: one_per_bag(np.array(ids, np.int64), weighted) for name, ids in runs.items()}


def one_per_bag(ids: Array, weighted: bool) -> FlatBags:
    return FlatBags(ids, np.ones(len(ids), np.int64), np.ones(len(ids)) if weighted else None)


def _tables_by_input(layer: Layer) -> dict[str, list[PackedTable]]:
    tables: dict[str, list[PackedTable]] = {}
    for table, name in layer.features:
        tables.setdefault(name, []).append(table)
    return tables


def _known_ids(tables: Sequence[PackedTable]) -> range | Array:
    """Returns the ids that all of an input's tables have an answer for."""
    keyed = [table.keys for table in tables if table.keys is not None]
    if keyed:
        keys: Array = np.concatenate([each[each != NO_KEY] for each in keyed])
        return keys
    return range(min(table.id_count or 0 for table in tables))


def sample_ids(tables: Sequence[PackedTable], random: np.random.Generator) -> Array:
    known = _known_ids(tables)
    ids: list[int] = []
    if all(table.unknown_ids != "error" for table in tables):
        if isinstance(known, range):
            ids += [len(known), len(known) + 1, 2**31 - 1]
        else:  # Small numbers, as a trained model's ids often are, and some of any size.
            ids += [*range(8), *random.integers(-(2**62), 2**62, 16).tolist()]
    if len(ids) + len(known) <= _SAMPLED_IDS:
        ids += list(known)
    else:
        edges = [*range(8), *range(-8, 0)]
        ids += [known[i] for i in edges + random.integers(len(known), size=_SAMPLED_IDS).tolist()]
    return np.resize(np.array(ids, np.int64), _SAMPLED_IDS)
