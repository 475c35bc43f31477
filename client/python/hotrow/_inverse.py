"""Supports batches with `inverse_indices`, in which equal bags are sent only once.

For a lookup, each feature is looked up in a tensor of its own, and then every sample is given its
bag's row. As in TorchRec, an unpooled feature keeps a row for each id that was sent. For a score,
the rows stay on the server, so every sample is given its bag before the batch is sent.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hotrow._arrays import Array
from hotrow._batch import Batch
from hotrow._protocol import Embeddings, Tensor

Groups = Sequence[Sequence[str]]


def one_output_per_feature(outputs: Groups) -> list[list[str]]:
    """Returns the outputs to request from the server, from which `outputs` can be built."""
    if not all(outputs):
        raise ValueError("each output must name a feature")
    return [[name] for name in dict.fromkeys(name for group in outputs for name in group)]


def expand_to_samples(
    answer: Embeddings, inverse: Mapping[str, Array], outputs: Groups
) -> Embeddings:
    """Expands the answer to `one_output_per_feature(outputs)` so that each sample has its row."""
    tensors = {tensor.features[0]: tensor for tensor in answer.tensors}
    if not outputs:
        pooled = [name for name, tensor in tensors.items() if not tensor.unpooled]
        unpooled = [[name] for name, tensor in tensors.items() if tensor.unpooled]
        outputs = [pooled, *unpooled] if pooled else unpooled
    joined = [_join([tensors[name] for name in group], inverse) for group in outputs]
    return Embeddings(
        joined,
        answer.model_version,
        answer.delta,
        answer.highest_delta,
        answer.fingerprint,
        answer.model_id,
    )


def _join(tensors: Sequence[Tensor], inverse: Mapping[str, Array]) -> Tensor:
    names = tuple(tensor.features[0] for tensor in tensors)
    if any(tensor.unpooled for tensor in tensors):
        if len(tensors) > 1:
            raise ValueError(f"an unpooled feature must be alone in its output, not in {names}")
        return tensors[0]
    values = np.hstack([_rows_by_sample(tensor, inverse) for tensor in tensors])
    values.flags.writeable = False
    return Tensor(names, tuple(tensor.dims[0] for tensor in tensors), values)


def _rows_by_sample(tensor: Tensor, inverse: Mapping[str, Array]) -> Array:
    name = tensor.features[0]
    rows: Array = tensor.values[_indices_of(name, len(tensor.values), inverse)]
    return rows


def _indices_of(name: str, bags: int, inverse: Mapping[str, Array]) -> Array:
    # The name may be input@table.
    indices = inverse.get(name, inverse.get(name.rpartition("@")[0]))
    if indices is None or (indices >= bags).any():
        raise ValueError(f"feature {name!r} needs inverse indices below {bags}")
    return indices


def with_a_bag_per_sample(batch: Batch) -> Batch:
    """Returns the batch that `batch` stands for, which has no inverse indices."""
    if batch.inverse_indices is None or not batch.features:
        return batch
    _check_sizes(batch)
    chosen, first_bag = [], 0
    for name, count in zip(batch.features, batch.batch_sizes.tolist(), strict=True):
        chosen.append(first_bag + _indices_of(name, count, batch.inverse_indices).ravel())
        first_bag += count
    bags = np.concatenate(chosen)
    given_lengths = batch.lengths.ravel().astype(np.int64)
    lengths = given_lengths[bags]
    # A bag's ids all move by the same distance, which is how far its end moves.
    moves = np.cumsum(given_lengths)[bags] - np.cumsum(lengths)
    positions = np.repeat(moves, lengths) + np.arange(lengths.sum())
    return Batch(
        batch.features,
        lengths,
        batch.ids.take(positions),
        batch.weights.take(positions) if batch.weights.size else None,
        [len(each) for each in chosen],
        unsigned_ids=batch.unsigned_ids,
        unweighted=batch.unweighted,
    )


def _check_sizes(batch: Batch) -> None:
    """Makes the checks that the server would, if it were sent this batch as it is."""
    sizes, lengths, ids, weights = batch.batch_sizes, batch.lengths, batch.ids, batch.weights
    if sizes.size != len(batch.features) or sizes.sum() != lengths.size:
        raise ValueError(
            f"{len(batch.features)} features with {lengths.size} bags in all cannot have the batch "
            f"sizes {sizes.tolist()}"
        )
    if lengths.sum() != ids.size or weights.size not in (0, ids.size):
        raise ValueError(
            f"the lengths add up to {lengths.sum()}, but there are {ids.size} ids and "
            f"{weights.size} weights"
        )
