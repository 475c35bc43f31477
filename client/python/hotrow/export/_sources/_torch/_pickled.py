"""Lists what is in a file that torch.save wrote, however its dicts and lists are nested."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from hotrow._packed import ExportError
from hotrow.export import _reasons
from hotrow.export._sources._torch import _unpickling
from hotrow.export._sources._torch._state import EXTRA_STATE, SavedState
from hotrow.export._sources._torch._unpickling import Record

_SHARDED_TENSORS = ("DTensor", "ShardedTensor")


def open_pickle(path: Path) -> SavedState:
    root = _unpickling.load(path, str(path))
    try:
        if isinstance(root, Record) and not root.entries:
            if _is_module(root):
                raise ExportError(f"{path} {_is_whole_module(root)}")
            kind = "Tensor" if _unpickling.as_tensor(root) is not None else root.name
            raise ExportError(f"{path} holds a {kind}, not a state dict")
        state = SavedState()
        _add(state, root, (), ())
    except (TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise ExportError(f"{path} is damaged: {error!r}") from error
    return state


def _add(state: SavedState, value: object, names: Sequence[str], outer: Sequence[int]) -> None:
    """`outer` has the identities of the containers around `value`, which may contain itself."""
    key = ".".join(names)
    if isinstance(value, Record) and value.entries:
        value = value.entries
    if key.endswith(EXTRA_STATE):
        state.tensors[key] = torch.empty(0)
    elif isinstance(value, Record):
        _add_record(state, value, names)
    elif isinstance(value, Mapping | list | tuple) and id(value) not in outer:
        items = value if isinstance(value, Mapping) else dict(enumerate(value))
        if "param_groups" in items:  # It is an optimiser's state.
            state.objects.append(key)
        elif items and all(isinstance(each, int | str) for each in items.values()):
            state.lists[key] = [*items.items()] if isinstance(value, Mapping) else value
        else:
            for name, each in items.items():
                _add(state, each, [*names, str(name)], [*outer, id(value)])


def _add_record(state: SavedState, record: Record, names: Sequence[str]) -> None:
    key, kind = ".".join(names), _unpickling.class_of(record)
    if (tensor := _unpickling.as_tensor(record)) is not None:
        if key in state.tensors:
            raise ExportError(f"two tensors have the key {key!r}")
        state.tensors[key], state.nesting[key] = tensor, names[:-1]
    elif (items := _unpickling.as_list(record)) is not None:
        state.lists[key] = items  # type: ignore[assignment]
    elif _is_sharded(record):
        state.unreadable[key] = _reasons.ONE_RANK
    elif _is_module(record) and _has_embeddings(record):
        state.unreadable[key] = f"it {_is_whole_module(record)}"
    elif names[-1].rpartition(".")[2] == "weight":
        state.unreadable[key] = f"it is not a tensor of plain values, but is made by {kind}"
    else:
        if kind.startswith("torch._utils._rebuild") or kind != record.name:
            state.tensors[key] = torch.empty(0)  # It may be part of a table's module.
        if not kind.endswith(".scalar"):
            state.objects.append(key)


def _is_sharded(record: Record) -> bool:
    if "._rebuild_parameter" in record.name:
        return _is_sharded(record.arguments[0])
    return _unpickling.class_of(record).endswith(_SHARDED_TENSORS)


def _is_module(record: Record) -> bool:
    return isinstance(record.state, dict) and "_modules" in record.state


def _has_embeddings(module: Record) -> bool:
    """A checkpoint may also hold a loss or a metric, which are modules too."""
    children = [each for each in module.state["_modules"].values() if each and _is_module(each)]
    return "num_embeddings" in module.state or any(map(_has_embeddings, children))


def _is_whole_module(record: Record) -> str:
    return (
        f"holds a whole {record.name}, which only running its code could load; save "
        "`model.state_dict()` in its place, or call `hotrow.export(model, path)`"
    )
