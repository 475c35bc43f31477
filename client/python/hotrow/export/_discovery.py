"""Finds a state dict's tables, and any tensor that might change their answers, by keys and shapes.

The server has the same rules in tables/formats/discovery.cc, and both are tested against
tests/tables/discovery_cases.json. A *prefix* is what the keys of a module's tensors start with:
"a.b.", or "" for the model itself.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import pairwise

import torch

from hotrow._packed import distinct_names
from hotrow._wrappers import without_wrappers
from hotrow.export._tensors import TensorLike

State = Mapping[str, TensorLike]

# The names of a module's weight. All but the first hold what PyTorch computes the weight from.
_WEIGHT = re.compile(
    r"(|.*?\.)(weight|weight_orig|weight_v|parametrizations\.weight\.original1?)", re.S
)
_LAYER_TENSORS = ("weight", "bias", "running_", "num_batches_tracked", "in_proj_")
_ID_TYPES = (torch.int64, torch.uint64, torch.int32, torch.uint32, torch.int16, torch.uint16)
_HOLDERS = ("embedding_bags", "embeddings")

# What checkpoints call an optimiser, and what PyTorch's and FBGEMM's optimisers call the tensors
# that they keep for a parameter.
_OPTIMISERS = ("optim", "optimizer", "optimizers", "optimiser", "optimisers")
_MOMENTS = {
    *("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "square_avg", "grad_avg", "acc_delta"),
    *("momentum_buffer", "momentum1", "momentum2"),
}


@dataclass(frozen=True)
class FoundTable:
    key: str
    container: str = field(default="", compare=False)  # The dicts that its model was saved in.

    @property
    def own_key(self) -> str:
        """Its key in the model's own state dict, as if nothing had wrapped the model."""
        return without_wrappers(self.key.removeprefix(self.container))

    @property
    def module(self) -> str | None:
        """The prefix of the module whose weight this tensor is, or None for a bare matrix."""
        return match[1] if (match := _WEIGHT.fullmatch(self.key)) else None

    @property
    def holder(self) -> str | None:
        """For a table of a TorchRec collection, "embedding_bags" or "embeddings"; otherwise None.

        An nn.ModuleList, whose items are numbered, is not a collection whatever its name.
        """
        holder = _attribute(_parent(self.module or ""))
        return holder if holder in _HOLDERS and not self.name.isdecimal() else None

    @property
    def path(self) -> str:
        return (self.module or "")[:-1] or self.key

    @property
    def name(self) -> str:
        own = FoundTable(self.own_key)
        module = own.module or ""
        return _attribute(module) if _attribute(_parent(module)) in _HOLDERS else own.path

    @property
    def owner(self) -> str:
        """The prefix of its collection, or of TorchRec's wrapper around that."""
        collection = _parent(_parent(self.module or ""))
        return (
            _parent(collection) if _attribute(collection).startswith("_embedding") else collection
        )


class _Evidence(IntEnum):
    """How strong the evidence is that a tensor is a table. Only a file's strongest kind counts."""

    NONE = 0
    PARAMETER = 1
    WEIGHT_OR_BARE_MATRIX = 2
    COLLECTION = 3


def find_tables(state: State, containers: Mapping[str, str] | None = None) -> dict[str, FoundTable]:
    """Returns the state dict's tables, by the names that they will be served under."""
    has_modules = is_state_dict(state)
    evidence = {key: _evidence(state, FoundTable(key), has_modules) for key in state}
    surest = max([_Evidence.PARAMETER, *evidence.values()])
    keys = [key for key in state if evidence[key] == surest]
    return by_name([FoundTable(key, (containers or {}).get(key, "")) for key in keys])


def by_name(tables: Collection[FoundTable]) -> dict[str, FoundTable]:
    names = distinct_names([table.name for table in tables], [table.own_key for table in tables])
    return dict(zip(distinct_names(names, [table.key for table in tables]), tables, strict=True))


def is_optimiser_state(key: str) -> bool:
    parts = key.split(".")
    if parts[-1] == "weight":  # A module may have any name.
        return any(part in _MOMENTS or _is_optimiser(part) for part in parts[:-2])
    if _MOMENTS.intersection(parts) or any(map(_is_optimiser, parts[:-1])):
        return True
    # An optimiser's dict `state` has a dict for each parameter, by that one's number or key.
    return parts[-1] != "bias" and any(
        part == "state" and (after.isdecimal() or parts[-2] == "weight")
        for part, after in pairwise(parts[:-1])
    )


def find_unexpected_tensor(
    state: State,
    tables: Collection[FoundTable],
    others: Collection[FoundTable] | None,
    parts: Collection[str],
) -> tuple[str, FoundTable] | None:
    """Returns a key that may affect how one of `tables` is looked up, and that table.

    `others` are the tables that were left out by choice, or None if no choice was made. `parts` are
    the keys of the tensors that belong to any of the tables.
    """
    for table in tables:
        if table.module is not None and table.key != f"{table.module}weight":
            return table.key, table
    # A file that is not a state dict has no dense layers to explain its other tensors.
    only_tables = others is None and not is_state_dict(state)
    for key in state:
        if key in parts or is_optimiser_state(key):
            continue
        for table in tables:
            if is_beside(state, key, table):
                return key, table
        if only_tables or (
            may_be_ids(state[key]) and not any(is_beside(state, key, each) for each in others or ())
        ):
            return key, next(iter(tables))
    return None


def _is_optimiser(name: str) -> bool:
    return name.partition("_state")[0] in _OPTIMISERS


def _parent(prefix: str) -> str:
    return prefix[: prefix[:-1].rfind(".") + 1]


def _attribute(prefix: str) -> str:
    return prefix[len(_parent(prefix)) : -1]


def is_state_dict(state: State) -> bool:
    return any(map(_WEIGHT.fullmatch, state))


def _is_linear(state: State, table: FoundTable) -> bool:
    """Returns whether the weight has a bias for each row, which no embedding module has."""
    bias = state.get(f"{table.module}bias")
    return bias is not None and bias.shape == state[table.key].shape[:1]


def _evidence(state: State, table: FoundTable, has_modules: bool) -> _Evidence:
    tensor = state[table.key]
    if len(tensor.shape) != 2 or is_optimiser_state(table.key):
        return _Evidence.NONE
    if table.module is not None and _is_linear(state, table):
        return _Evidence.NONE
    if table.holder:  # Any dtype counts, so that an unreadable table is refused and not left out.
        return _Evidence.COLLECTION
    if not tensor.dtype.is_floating_point:
        return _Evidence.NONE
    if table.module is not None or "." not in table.key or not has_modules:
        return _Evidence.WEIGHT_OR_BARE_MATRIX
    return _Evidence.NONE if _is_in_layer(table.key) else _Evidence.PARAMETER


def _is_in_layer(key: str) -> bool:
    """Returns whether `key`, which is relative to some module, belongs to a dense layer in it."""
    layer, _, name = key.rpartition(".")
    return bool(layer) and name.startswith(_LAYER_TENSORS) and "feature_processor" not in key


def is_beside(state: State, key: str, table: FoundTable) -> bool:
    """Returns whether `key` belongs to the table's module, or to its collection or wrapper."""
    if (module := table.module) is None:
        return False
    if key.startswith(module):
        return not (key == f"{module}bias" and _is_linear(state, table))
    if not table.holder:
        return _attribute(module) == "base_layer" and key.startswith(_parent(module))  # PEFT's.
    if key.startswith(_parent(module)) or not key.startswith(table.owner):
        return False
    return not _is_in_layer(key.removeprefix(table.owner))


def may_be_ids(tensor: TensorLike) -> bool:
    shape = tuple(tensor.shape)
    return tensor.dtype in _ID_TYPES and shape[1:] in ((), (1,)) and shape[:1] > (1,)
