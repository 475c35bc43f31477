"""What the custom ops do when they run on real tensors.

Every lookup takes a `handle` (see `_handles`), and the `call` from `new_call` or None.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from hotrow._arrays import Array, as_ids
from hotrow._batch import Batch
from hotrow._packed_lookup import PADDING
from hotrow._protocol import DataType
from hotrow._remote import _bags, _handles
from hotrow._remote._lookup import Lookup

# The types that a server can reply in. Any other is converted from float32.
DATA_TYPES: dict[torch.dtype, DataType] = {
    torch.float32: "float32",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
}

_CALLS = itertools.count(1)


def new_call(like: torch.Tensor) -> torch.Tensor:
    """Returns a new number, which makes the lookups that are given it use one version."""
    return like.new_tensor(next(_CALLS), dtype=torch.int64)


def pooled(
    handle: torch.Tensor,
    call: torch.Tensor | None,
    weights: torch.Tensor | None,
    ids: torch.Tensor,
    lengths: torch.Tensor | None,
    offsets: torch.Tensor | None,
    batch_sizes: torch.Tensor | None,
    inverse: torch.Tensor | None,
    keys: Sequence[str],
    inverse_keys: Sequence[str],
    width: int,
    dtype: torch.dtype,
) -> torch.Tensor:
    """Returns a row of `width` for each sample, which has all of the features side by side.

    The bags are as in a KeyedJaggedTensor. They have either `lengths`, or `offsets` that include
    the last one.
    """
    lookup = _handles.lookup_of(handle)
    bags = weights, ids, lengths, offsets, batch_sizes, inverse, keys, inverse_keys
    batch = _bags.part_for(lookup, _bags.whole_batch(*bags))
    rows = lookup.side_by_side(batch, DATA_TYPES.get(dtype, "float32"), _number(call))
    result = _as_tensor(rows, dtype)
    if lookup.features[0].unknown_ids == "first_row" and (batch.ids == PADDING).any():
        _count_padding_in_means(result, lookup, batch)
    return result.to(ids.device)


def unpooled(
    handle: torch.Tensor,
    call: torch.Tensor | None,
    ids: Sequence[torch.Tensor],
    dim: int,
    dtype: torch.dtype,
) -> list[torch.Tensor]:
    """Takes ids of any shape for each feature, and returns a row of `dim` for each id."""
    lookup = _handles.lookup_of(handle)
    inputs = {
        feature.input: as_ids(each, "ids").ravel()
        for feature, each in zip(lookup.features, ids, strict=True)
    }
    batch = _bags.part_for(lookup, _one_per_bag(inputs, is_weighted=False))
    matrices = lookup.by_feature(batch, DATA_TYPES.get(dtype, "float32"), _number(call))
    return [
        _as_tensor(rows.reshape(*each.shape, dim), dtype).to(each.device)
        for rows, each in zip(matrices, ids, strict=True)
    ]


def weights_gradient(
    gradient: torch.Tensor,
    handle: torch.Tensor,
    call: torch.Tensor | None,
    weights: torch.Tensor,
    *bags: Any,  # noqa: ANN401
) -> torch.Tensor:
    """Returns the gradient of `pooled`'s weights, which needs each id's own row.

    `bags` are that op's arguments from `ids` to `inverse_keys`.
    """
    lookup = _handles.lookup_of(handle)
    given = _bags.whole_batch(None, *bags)
    batch = _bags.part_for(lookup, given)
    spans = _bags.spans_of(batch)
    inputs = {name: batch.ids[ids] for name, (_, ids) in spans.items()}
    matrices = lookup.by_feature(_one_per_bag(inputs, is_weighted=True), "float32", _number(call))
    by_feature = _columns_of(gradient.detach().cpu().float(), lookup)

    results = {name: np.zeros(len(ids), np.float32) for name, ids in inputs.items()}
    for feature, rows, part in zip(lookup.features, matrices, by_feature, strict=True):
        lengths, by_bag = batch.lengths[spans[feature.input][0]], part.numpy()
        if batch.inverse_indices is not None:
            by_bag = np.zeros((len(lengths), feature.dim), np.float32)
            np.add.at(by_bag, batch.inverse_indices[feature.input], part.numpy())
        if feature.pooling == "mean":
            by_bag = by_bag / np.maximum(_unpadded(lengths, inputs[feature.input]), 1)[:, None]
        results[feature.input] += (by_bag.repeat(lengths, axis=0) * rows).sum(axis=1)

    whole = np.zeros(len(weights), np.float32)
    for name, (_, ids) in _bags.spans_of(given).items():
        whole[ids] = results.get(name, 0)
    return torch.from_numpy(whole).to(weights)


def _number(call: torch.Tensor | None) -> int:
    return 0 if call is None else int(call)


def _as_tensor(values: Array, dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.from_numpy(values)  # bfloat16 arrives as its bits.
    return tensor.view(dtype) if dtype == torch.bfloat16 else tensor.to(dtype)


def _columns_of(matrix: torch.Tensor, lookup: Lookup) -> Sequence[torch.Tensor]:
    return torch.split(matrix, [feature.dim for feature in lookup.features], dim=1)


def _one_per_bag(inputs: dict[str, Array], is_weighted: bool) -> Batch:
    ids = np.concatenate(list(inputs.values()))
    ones = np.ones(len(ids), np.uint32)
    return Batch(inputs, ones, ids, ones if is_weighted else None, list(map(len, inputs.values())))


def _unpadded(lengths: Array, ids: Array) -> Array:
    """Returns how many of each bag's ids are not padding."""
    bags = np.arange(len(lengths)).repeat(lengths)
    return np.bincount(bags[ids != PADDING], minlength=len(lengths))


def _count_padding_in_means(result: torch.Tensor, lookup: Lookup, batch: Batch) -> None:
    """FBGEMM, which a quantised collection runs, counts id -1 in a mean. The server does not."""
    spans = _bags.spans_of(batch)
    for feature, columns in zip(lookup.features, _columns_of(result, lookup), strict=True):
        if feature.pooling == "mean":
            bags, ids = spans[feature.input]
            lengths = batch.lengths[bags]
            share = _unpadded(lengths, batch.ids[ids]) / np.maximum(lengths, 1)
            if batch.inverse_indices is not None:
                share = share[batch.inverse_indices[feature.input]]
            columns.mul_(torch.from_numpy(share)[:, None])
