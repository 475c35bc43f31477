"""A read-only copy of a ManagedCollisionCollection, for results that say which row each id had.

TorchRec's own module cannot be pickled or exported, and learns keys when it is in training mode.
This one keeps only the keys and their rows, under the same names in the state dict.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torchrec import KeyedJaggedTensor

from hotrow.export._layers import Untyped


class _KeyMap(torch.nn.Module):
    _mch_sorted_raw_ids: torch.Tensor
    _mch_remapped_ids_mapping: torch.Tensor

    def __init__(self, local: Untyped) -> None:
        super().__init__()
        # They are copied, since the local module changes its own if it is trained further.
        for name in ("_mch_sorted_raw_ids", "_mch_remapped_ids_mapping"):
            self.register_buffer(name, getattr(local, name).clone())

    def _load_from_state_dict(
        self,
        state: Mapping[str, Any],
        prefix: str,
        *others: Any,  # noqa: ANN401
    ) -> None:
        own = {
            prefix + name: state[prefix + name] for name in self._buffers if prefix + name in state
        }
        if len(own) == len(self._buffers):  # Each rank that trained it sorted only its own keys.
            order = own[f"{prefix}_mch_sorted_raw_ids"].argsort(stable=True)
            own = {key: values[order] for key, values in own.items()}
        super()._load_from_state_dict(own, prefix, *others)


class KeyMaps(torch.nn.Module):
    def __init__(self, local: Untyped) -> None:
        super().__init__()
        maps = local._managed_collision_modules
        self._managed_collision_modules = torch.nn.ModuleDict(
            {table: _KeyMap(each) for table, each in maps.items()}
        )
        configs = local.embedding_configs()
        self._inputs = [name for config in configs for name in config.feature_names]
        self._tables = [config.name for config in configs for _ in config.feature_names]

    def forward(self, features: KeyedJaggedTensor) -> KeyedJaggedTensor:
        maps: list[Untyped] = [self._managed_collision_modules[name] for name in self._tables]
        keys = [each._mch_sorted_raw_ids for each in maps]
        rows = [each._mch_remapped_ids_mapping for each in maps]
        return remapped(features, self._inputs, keys, rows)


def remapped(
    features: KeyedJaggedTensor,
    inputs: list[str],
    keys: list[torch.Tensor],
    rows: list[torch.Tensor],
) -> KeyedJaggedTensor:
    """Returns the bags of `inputs`, with each id's row in place of the id."""
    by_name = features.to_dict()
    bags = [by_name[name] for name in inputs]
    is_weighted = features.weights_or_none() is not None
    strides = features._stride_per_key_per_rank
    order = [features.keys().index(name) for name in inputs]
    return KeyedJaggedTensor(
        list(inputs),
        torch.cat([_rows_of(each.values(), keys[n], rows[n]) for n, each in enumerate(bags)]),
        torch.cat([each.weights() for each in bags]) if is_weighted else None,
        torch.cat([each.lengths() for each in bags]),
        stride_per_key_per_rank=None if strides is None else strides[order],
        inverse_indices=features.inverse_indices_or_none(),
    )


def _rows_of(ids: torch.Tensor, keys: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """`keys` are sorted, and `rows` has the row of each. An unknown id has the last row."""
    places = torch.searchsorted(keys, ids).clamp(max=len(keys) - 1)
    return torch.where(keys[places] == ids, rows[places], len(rows) - 1).to(ids.dtype)


torch.fx.wrap(remapped)
