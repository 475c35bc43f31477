"""Runs the embedding modules of a live model, to get the answers that hotrow must reproduce."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch

from hotrow._arrays import Array
from hotrow._packed import PackedTable
from hotrow._packed_lookup import FlatBags
from hotrow.export import _max_norm

# An object of a class that is not imported here, such as TorchRec's or FBGEMM's.
Untyped: TypeAlias = Any

# The bags of each of a module's inputs. All inputs have the same number of bags, and either all or
# none of them have weights.
Inputs: TypeAlias = Mapping[str, FlatBags]

# Calls a module, and returns a matrix for each input of each table, in the tables' order.
Forward: TypeAlias = Callable[[Untyped, Sequence[PackedTable], Inputs], Sequence[torch.Tensor]]

_SILENT_BOUNDS_CHECKS = {1: 2, 5: 4}  # FBGEMM's BoundsCheckMode: IGNORE for WARNING.


@dataclass(frozen=True)
class Layer:
    module: torch.nn.Module
    path: str
    tables: Sequence[PackedTable]
    forward: Forward
    aliases: Sequence[str] = ()  # The other paths at which the model has this same module.

    @property
    def label(self) -> str:
        return ": ".join(filter(None, [self.path, type(self.module).__name__]))

    @property
    def is_plain(self) -> bool:
        """Whether it is an nn.Embedding or nn.EmbeddingBag, whose table is named after its path."""
        return self.forward in (run_embedding, run_bag)

    @property
    def features(self) -> list[tuple[PackedTable, str]]:
        return [(table, name) for table in self.tables for name in table.inputs]

    def answers(self, inputs: Inputs) -> Sequence[torch.Tensor]:
        """Runs the module in evaluation mode, and returns a matrix for each of `features`."""
        with torch.no_grad():
            return self.forward(self._copy, self.tables, inputs)

    @cached_property
    def _copy(self) -> Untyped:
        return _evaluation_copy(self.module)


def is_customised(module: torch.nn.Module) -> bool:
    """Returns whether any part of the module has a hook, or a replaced `forward` or call."""
    return any(
        each._forward_hooks
        or each._forward_pre_hooks
        or "forward" in vars(each)
        or type(each).__call__ is not torch.nn.Module.__call__
        for each in module.modules()
    )


def _evaluation_copy(module: Untyped) -> Untyped:
    """Returns a copy that shares the module's tensors and hooks, but keeps its own state."""
    clone = object.__new__(type(module))
    for name, value in vars(module).items():
        vars(clone)[name] = copy.copy(value) if isinstance(value, dict | list | set) else value
    clone.training = False
    _max_norm.look_up_shortened_rows(clone)
    for name, child in module.named_children():
        clone._modules[name] = _evaluation_copy(child)
    if "_emb_modules" in vars(clone):  # A quantised collection's TBEs.
        clone._emb_modules = list(map(_evaluation_copy, clone._emb_modules))
    # TorchRec's modules keep the order of the first batch's keys, and assume it from then on.
    if "_created_feature_order" in vars(clone):
        clone._created_feature_order, clone._features_order = [False], []
    elif "_features_order" in vars(clone):
        clone._features_order = None
    if (mode := vars(clone).get("bounds_check_mode_int")) in _SILENT_BOUNDS_CHECKS:
        clone.bounds_check_mode_int = _SILENT_BOUNDS_CHECKS[mode]
    return clone


def _joined(
    bags: Sequence[FlatBags], device: torch.device, weight_type: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    """Concatenates features into ids, offsets (including the last one) and weights."""
    offsets: Array = np.cumsum(np.concatenate([[0], *(each.lengths for each in bags)]))
    weights = [each.weights for each in bags if each.weights is not None]
    return (
        torch.tensor(np.concatenate([each.ids for each in bags]), device=device),
        torch.tensor(offsets, dtype=torch.int64, device=device),
        torch.tensor(np.concatenate(weights), dtype=weight_type, device=device)
        if weights
        else None,
    )


def run_embedding(
    module: Untyped, tables: Sequence[PackedTable], inputs: Inputs
) -> list[torch.Tensor]:
    ids = torch.tensor(inputs[tables[0].name].ids, device=module.weight.device)
    rows = module(ids)
    if not torch.equal(module(ids[None]), rows[None]):
        raise ValueError("it treats a matrix of ids differently from a list")
    return [rows]


def run_bag(module: Untyped, tables: Sequence[PackedTable], inputs: Inputs) -> list[torch.Tensor]:
    bags = inputs[tables[0].name]
    ids, offsets, weights = _joined([bags], module.weight.device, module.weight.dtype)
    offsets = offsets if module.include_last_offset else offsets[:-1]
    return [module(ids, offsets, weights if module.mode == "sum" else None)]


def run_collection(
    module: Untyped, tables: Sequence[PackedTable], inputs: Inputs
) -> list[torch.Tensor]:
    from torchrec import KeyedJaggedTensor

    inner: Untyped = getattr(module, "_embedding_module", module)
    weight = next(inner.parameters(), None)  # A quantised collection has none.
    ids, offsets, weights = _joined(
        list(inputs.values()),
        inner.device if weight is None else weight.device,
        torch.float32 if weight is None else weight.dtype,
    )
    result = module(KeyedJaggedTensor(list(inputs), ids, weights, lengths=offsets.diff()))
    result = result[0] if isinstance(result, tuple) else result
    if pooled := hasattr(inner, "embedding_bag_configs"):
        configs, matrices = inner.embedding_bag_configs(), result.to_dict()
    else:
        configs, matrices = inner.embedding_configs(), result
    keys = [
        shared if (shared := f"{name}@{config.name}") in matrices else name
        for config, table in zip(configs, tables, strict=True)
        for name in table.inputs
    ]
    return [matrices[key] if pooled else matrices[key].values() for key in keys]


def run_tbe(module: Untyped, tables: Sequence[PackedTable], inputs: Inputs) -> list[torch.Tensor]:
    features = list(_tbe_features(module.feature_table_map, tables))
    bags = [inputs[name] for _, name in features]
    ids, offsets, weights = _joined(bags, module.current_device, torch.float32)
    result = module(ids.int(), offsets.int(), weights)
    if tables[0].pooling == "none":
        parts = result.split([len(each.ids) for each in bags])
    else:
        parts = result.split([tables[index].rows.format.dim for index, _ in features], dim=1)
    matrices = dict(zip(features, parts, strict=True))
    return [matrices[index, name] for index, table in enumerate(tables) for name in table.inputs]


def _tbe_features(
    table_map: Sequence[int], tables: Sequence[PackedTable]
) -> Iterator[tuple[int, str]]:
    """Yields the table index and the input of each of a TBE's features, in the TBE's order."""
    uses: Counter[int] = Counter()
    for index in table_map:
        yield index, tables[index].inputs[uses[index]]
        uses[index] += 1
