"""Finds the bags that a batch repeats, so that each is sent, pooled and returned only once.

A ranking request has its user's bags once for each candidate. A batch of such requests is a few
runs of samples, within each of which the user's features stay the same.
"""

import copy
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hotrow._arrays import Array
from hotrow._batch import Batch

# The search costs more than it saves in a smaller batch, or for runs that are shorter on average.
_FEWEST_BAGS = 1024
_SHORTEST_RUN = 16

# The ids of one feature in one run: where they start and end, and how many are in each bag.
_Span = tuple[int, int, int]


@dataclass(frozen=True)
class Runs:
    """Runs of consecutive samples. Each of `features` has the same bag throughout a run."""

    features: frozenset[str] = frozenset()
    sizes: tuple[int, ...] = ()


def without_repeats(batch: Batch) -> tuple[Batch, Runs]:
    """Returns a batch in which the features that repeat have one bag for each run."""
    if (offsets := _offsets_to_search(batch)) is None:
        return batch, Runs()
    lengths = batch.lengths.reshape(len(batch.features), -1)
    samples = lengths.shape[1]
    first_ids = batch.ids.take(offsets[:-1], mode="clip").reshape(lengths.shape)
    likely, starts = _guess_runs(lengths, first_ids)
    if not likely.size:
        return batch, Runs()

    edges = [*starts, samples]
    sizes = tuple(end - start for start, end in pairwise(edges))
    id_edges = offsets[samples * likely[:, None] + edges].tolist()
    repeated = {
        feature: [(a, b, (b - a) // n) for (a, b), n in zip(pairwise(own), sizes, strict=True)]
        for feature, own in zip(likely.tolist(), id_edges, strict=True)
    }
    repeated = _confirmed(_confirmed(repeated, batch.ids), batch.weights)
    if not repeated:
        return batch, Runs()
    names = frozenset(batch.features[feature] for feature in repeated)
    return _shortened(batch, repeated, starts), Runs(names, sizes)


def _offsets_to_search(batch: Batch) -> Array | None:
    """Returns the bags' offsets, or None if the batch is small, has several sizes or is malformed.

    A malformed batch is sent as it is, so that the server says what is wrong with it.
    """
    bags, ids = len(batch.lengths), len(batch.ids)
    if bags < _FEWEST_BAGS or batch.batch_sizes.size or bags % len(batch.features):
        return None
    offsets = np.zeros(bags + 1, np.int64)
    batch.lengths.astype(np.int64).cumsum(out=offsets[1:])
    return offsets if 0 < offsets[-1] == ids and len(batch.weights) in (0, ids) else None


def _guess_runs(lengths: Array, first_ids: Array) -> tuple[Array, list[int]]:
    """Returns the features whose lengths and first ids repeat, and the first sample of each run.

    It reads one id of each bag, so it costs little if nothing repeats.
    """
    changes = first_ids[:, 1:] != first_ids[:, :-1]
    changes &= lengths[:, 1:] != 0
    changes |= lengths[:, 1:] != lengths[:, :-1]
    counts = changes.sum(axis=1, dtype=np.uint32)
    (steady,) = (counts < lengths.shape[1] // _SHORTEST_RUN).nonzero()
    if not counts[steady].any():
        return steady, [0]
    # A run ends where most of them change, so a candidate's rare feature does not break it up.
    changes = changes[steady]
    ends = 2 * changes.sum(axis=0) > len(steady)
    return steady[~(changes & ~ends).any(axis=1)], [0, *(ends.nonzero()[0] + 1).tolist()]


def _confirmed(features: dict[int, list[_Span]], values: Array) -> dict[int, list[_Span]]:
    """Returns the features in whose spans every bag has the same bits as the one before it."""
    if not values.size:
        return features
    bits, size = values.tobytes(), values.itemsize
    view = memoryview(bits)
    return {
        feature: spans
        for feature, spans in features.items()
        # This is a memcmp that copies neither side.
        if all(
            bits.startswith(view[size * (start + bag) : size * end], size * start)
            for start, end, bag in spans
        )
    }


def _shortened(batch: Batch, repeated: dict[int, list[_Span]], starts: list[int]) -> Batch:
    """Leaves out all but the first bag of each span."""
    parts, resume = [], 0
    for spans in repeated.values():
        for start, end, bag in spans:
            parts.append(slice(resume, start + bag))
            resume = end
    parts.append(slice(resume, None))
    by_feature = batch.lengths.reshape(len(batch.features), -1)
    by_run = by_feature.take(starts, axis=1)
    lengths = [(by_run if n in repeated else by_feature)[n] for n in range(len(by_feature))]

    shorter = copy.copy(batch)
    shorter.batch_sizes = np.array(list(map(len, lengths)), "<u4")
    shorter.lengths = np.concatenate(lengths)
    shorter.ids = np.concatenate([batch.ids[part] for part in parts])
    if batch.weights.size:
        shorter.weights = np.concatenate([batch.weights[part] for part in parts])
    return shorter
