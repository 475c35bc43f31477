"""Supports batches with `inverse_indices`, in which equal bags are sent only once.

Each feature is looked up in a tensor of its own, and then every sample is given its bag's row. As
in TorchRec, an unpooled feature keeps a row for each id that was sent.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hotrow._arrays import Array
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
    # The name may be input@table.
    indices = inverse.get(name, inverse.get(name.rpartition("@")[0]))
    if indices is None or (indices >= len(tensor.values)).any():
        raise ValueError(f"feature {name!r} needs inverse indices below {len(tensor.values)}")
    rows: Array = tensor.values[indices]
    return rows
