"""Makes batches of other sizes from the example's own values, which the model is known to take."""

from collections.abc import Mapping

import numpy as np
import torch

from hotrow._arrays import Array
from hotrow.export._dense._arguments import Arguments, Bags, Batch


def resample(
    arguments: Arguments,
    samples: int,
    random: np.random.Generator,
    lengths: Mapping[Bags, Array] | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Batch:
    """Draws samples from the example, and gives some bags and free axes other lengths."""
    example = arguments.example
    return _assemble(arguments, random.integers(example.samples, size=samples), lengths, sizes)


def whole_example(arguments: Arguments) -> Batch:
    """Returns the example as the server would see it: with what it has only once, repeated."""
    return _assemble(arguments, np.arange(arguments.example.samples), None, None)


def _assemble(
    arguments: Arguments,
    chosen: Array,
    lengths: Mapping[Bags, Array] | None,
    sizes: Mapping[str, int] | None,
) -> Batch:
    example = arguments.example
    batch = Batch(len(chosen), {}, {})
    ids: dict[Bags | None, Array] = {}
    for bags, given in example.lengths.items():
        own = chosen % len(given)
        new = (lengths or {}).get(bags, given.numpy()[own])
        starts = (given.cumsum(0) - given).numpy()[own]
        ids[bags] = np.repeat(starts - (new.cumsum() - new), new) + np.arange(new.sum())
        batch.lengths[bags] = torch.tensor(new)
    for field in arguments.fields:
        if field.follows_from_lengths:
            continue
        tensor = example[field]
        if field.rows != "request":
            tensor = _cycled(tensor, 0, chosen if field.rows == "sample" else ids[field.bags])
        for axis, name in field.free_axes.items():
            tensor = _cycled(tensor, axis, np.arange((sizes or {}).get(name, tensor.shape[axis])))
        batch.tensors[field] = tensor
    return batch


def _cycled(tensor: torch.Tensor, axis: int, places: Array) -> torch.Tensor:
    if not tensor.shape[axis]:  # All of the example's bags are empty.
        return tensor.new_zeros([*tensor.shape[:axis], len(places), *tensor.shape[axis + 1 :]])
    return tensor.index_select(
        axis, torch.tensor(places % tensor.shape[axis], device=tensor.device)
    )
