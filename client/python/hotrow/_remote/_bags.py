"""Makes a request's batch from a stand-in's tensors, treating ids as the local module would."""

from collections.abc import Sequence

import numpy as np
import torch

from hotrow._arrays import Array, as_array
from hotrow._batch import Batch
from hotrow._packed import NO_KEY
from hotrow._packed_lookup import PADDING
from hotrow._remote._features import LocalFeature
from hotrow._remote._lookup import Lookup


def whole_batch(
    weights: torch.Tensor | None,
    ids: torch.Tensor,
    lengths: torch.Tensor | None,
    offsets: torch.Tensor | None,
    batch_sizes: torch.Tensor | None,
    inverse: torch.Tensor | None,
    keys: Sequence[str],
    inverse_keys: Sequence[str],
) -> Batch:
    sizes = [] if batch_sizes is None else batch_sizes.tolist()
    return Batch(
        keys,
        _lengths_of(offsets, len(ids)) if lengths is None else lengths,
        ids,
        weights,
        sizes if len(set(sizes)) > 1 else (),
        inverse_indices=None if inverse is None else dict(zip(inverse_keys, inverse, strict=True)),
    )


def part_for(lookup: Lookup, batch: Batch) -> Batch:
    """Returns the bags to send, and leaves out the features that are for other modules."""
    if missing := lookup.inputs.difference(batch.features):
        raise KeyError(f"the batch lacks the features {sorted(missing)}")
    if len(batch.features) > len(lookup.inputs):
        if repeated := sorted(name for name in lookup.inputs if batch.features.count(name) > 1):
            raise ValueError(f"the batch has the features {repeated} more than once")
        batch = _only(batch, lookup.inputs)
    return _with_local_ids(batch, lookup.features)


def spans_of(batch: Batch) -> dict[str, tuple[slice, slice]]:
    """Returns which of the batch's bags, and which of its ids, are each feature's."""
    bags, ids = (edges.tolist() for edges in _feature_edges(batch))
    return {
        name: (slice(*bags[n : n + 2]), slice(*ids[n : n + 2]))
        for n, name in enumerate(batch.features)
    }


def _feature_edges(batch: Batch) -> tuple[Array, Array]:
    """Returns where each feature's bags start, and where its ids start. Both include the end."""
    count, total = len(batch.features), len(batch.lengths)
    sizes = batch.batch_sizes if batch.batch_sizes.size else np.full(count, total // count)
    bags, ids = _edges(sizes), _edges(batch.lengths)
    if bags[-1] != total or ids[-1] != len(batch.ids):
        raise ValueError(
            f"{total} bags whose lengths add up to {ids[-1]} do not fit {count} features and "
            f"{len(batch.ids)} ids"
        )
    return bags, ids[bags]


def _with_local_ids(batch: Batch, features: Sequence[LocalFeature]) -> Batch:
    """Raises for an id that the local module refuses, and replaces those that it repairs.

    The server would take -1 as padding, and its config may give other unknown ids a row.
    """
    rule = features[0].unknown_ids
    if rule == "server" or not batch.ids.size:
        return batch
    if rule == "last_row":
        batch.ids = np.where(batch.ids == PADDING, NO_KEY, batch.ids)
        return batch
    unsigned = batch.ids.view("<u8")  # In which a negative id is too large.
    if unsigned.max() < min(map(_id_count, features)):
        return batch
    # An input's ids are sent once, so they must suit the smallest table that it looks up.
    smallest = {each.input: each for each in sorted(features, key=_id_count, reverse=True)}
    limits = np.array([_id_count(smallest[name]) for name in batch.features], np.uint64)
    edges = _feature_edges(batch)[1]
    is_unknown = unsigned >= limits.repeat(np.diff(edges))
    if rule == "first_row":
        is_unknown &= batch.ids != PADDING  # FBGEMM leaves it out too.
    if not is_unknown.any():
        return batch
    for name, (_, span) in spans_of(batch).items():
        unknown = unsigned[span][is_unknown[span]]
        if rule == "first_row":  # An id can be replaced only if none of its tables has it.
            unknown = unknown[unknown < max(_id_count(f) for f in features if f.input == name)]
        if unknown.size:
            raise IndexError(
                f"id {unknown.view('<i8')[0]} is out of range: table {smallest[name].table!r} has "
                f"{_id_count(smallest[name])} rows"
            )
    batch.ids = np.where(is_unknown, 0, batch.ids)
    return batch


def _id_count(feature: LocalFeature) -> int:
    return feature.stored_rows or feature.rows


def _edges(sizes: Array) -> Array:
    edges = np.zeros(len(sizes) + 1, np.int64)
    sizes.astype(np.int64).cumsum(out=edges[1:])
    return edges


def _lengths_of(offsets: torch.Tensor | None, id_count: int) -> Array:
    edges = as_array(offsets, "offsets").astype(np.int64, casting="same_kind")
    lengths: Array = np.diff(edges)
    if not edges.size or edges[0] != 0 or edges[-1] != id_count or (lengths < 0).any():
        raise ValueError(f"offsets must rise from 0 to the number of ids, which is {id_count}")
    return lengths


def _only(batch: Batch, inputs: frozenset[str]) -> Batch:
    spans = {name: each for name, each in spans_of(batch).items() if name in inputs}
    bags, ids = zip(*spans.values(), strict=True)
    sizes = [span.stop - span.start for span in bags]

    def parts(values: Array, spans: Sequence[slice]) -> Array:
        return np.concatenate([values[span] for span in spans])

    return Batch(
        spans,
        parts(batch.lengths, bags),
        parts(batch.ids, ids),
        parts(batch.weights, ids),
        sizes if len(set(sizes)) > 1 else (),
        unsigned_ids=batch.unsigned_ids & inputs,
        inverse_indices=batch.inverse_indices,
    )
