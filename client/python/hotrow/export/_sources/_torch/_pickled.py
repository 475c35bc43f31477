"""Lists what is in a file that torch.save wrote, however its dicts and lists are nested."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from hotrow._arrays import Array
from hotrow._packed import ExportError
from hotrow.export import _reasons
from hotrow.export._saved_list import SavedList
from hotrow.export._sources._reading import table_name
from hotrow.export._sources._torch import _unpickling
from hotrow.export._sources._torch._state import EXTRA_STATE, SavedState
from hotrow.export._sources._torch._unpickling import Record, as_plain

_SHARDED_TENSORS = ("DTensor", "ShardedTensor")
_RANGE_INDEX = ("start", "stop", "step")  # What pandas saves of one.


def open_pickle(path: Path) -> SavedState:
    root = as_plain(_unpickling.load(path, str(path)))
    state = SavedState()
    try:
        if isinstance(root, Record) and not root.entries and _unpickling.as_tensor(root) is None:
            if _is_module(root):
                raise ExportError(f"{path} {_is_whole_module(root)}")
            raise ExportError(f"{path} holds a {root.name}, not a state dict")
        add(state, root, [table_name(path)] if _is_matrix(root) else [])
    except (TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise ExportError(f"{path} is damaged: {error!r}") from error
    return state


def add(state: SavedState, value: object, names: Sequence[str], outer: Sequence[int] = ()) -> None:
    """`outer` has the identities of the containers around `value`, which may contain itself."""
    key, value = ".".join(names), as_plain(value)
    if isinstance(value, Record) and value.entries:
        value = value.entries
    if key.endswith(EXTRA_STATE):
        state.tensors[key] = torch.empty(0)
    elif isinstance(value, Record):
        _add_record(state, value, names)
    elif isinstance(value, np.ndarray):
        _add_array(state, value, names)
    elif isinstance(value, range | set | frozenset):
        state.lists[key] = SavedList([len(value)], value if isinstance(value, range) else None)
    elif isinstance(value, Mapping | list | tuple) and id(value) not in outer:
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
        items = {as_plain(name): as_plain(each) for name, each in pairs}
        if "param_groups" in items:  # It is an optimiser's state.
            state.objects.append(key)
        elif all(isinstance(each, int | float | str | bytes | None) for each in items.values()):
            plain = items if isinstance(value, Mapping) else [*items.values()]
            state.lists[key] = SavedList([len(items)], plain)
        else:
            # One that has a matrix is a part of the model, and any other may be a map of ids.
            if names and not any(map(_is_matrix, items.values())):
                state.lists[key] = SavedList([len(items)])
            for name, each in items.items():
                add(state, each, [*names, str(name)], [*outer, id(value)])


def _is_matrix(value: object) -> bool:
    tensor = _unpickling.as_tensor(value) if isinstance(value, Record) else value
    return getattr(tensor, "ndim", 0) >= 2


def _add_array(state: SavedState, array: Array, names: Sequence[str]) -> None:
    key = ".".join(names)
    if array.dtype.kind == "f" and array.ndim == 2 and array.shape[1] > 1:
        with warnings.catch_warnings(action="ignore"):  # That it is read-only.
            native = array.astype(array.dtype.newbyteorder("="), copy=False)
            state.matrices[key], state.nesting[key] = torch.from_numpy(native), names[:-1]
    else:
        state.lists[key] = SavedList(array.shape, array)


def _add_record(state: SavedState, record: Record, names: Sequence[str]) -> None:
    key, kind = ".".join(names), _unpickling.class_of(record)
    if (tensor := _unpickling.as_tensor(record)) is not None:
        if key in state.tensors:
            raise ExportError(f"two tensors have the key {key!r}")
        state.tensors[key], state.nesting[key] = tensor, names[:-1]
    elif _is_sharded(record):
        state.unreadable[key] = _reasons.ONE_RANK
    elif _is_module(record) and _has_embeddings(record):
        state.unreadable[key] = f"it {_is_whole_module(record)}"
    elif names[-1].rpartition(".")[2] == "weight":
        state.unreadable[key] = f"it is not a tensor of plain values, but is made by {kind}"
    else:
        if kind.startswith("torch._utils._rebuild") or kind != record.name:
            state.tensors[key] = torch.empty(0)  # It may be part of a table's module.
        state.objects.append(key)
        if not _is_module(record):  # A pandas index or a label encoder may hold ids.
            state.lists[key] = SavedList({*_lengths_within(record, set())})


def _lengths_within(value: object, seen: set[int]) -> Iterator[int]:
    """Yields the length of each collection of data that an object has, however deep."""
    if id(value) in seen:
        return
    seen.add(id(value))
    inner: Iterable[object] = ()
    if isinstance(plain := as_plain(value), np.ndarray):
        yield from plain.shape
    elif isinstance(plain, Record):
        # Its arguments and attributes are not data themselves.
        attributes = plain.state.values() if isinstance(plain.state, dict) else [plain.state]
        inner = [*plain.arguments, *attributes, plain.entries]
    elif isinstance(plain, Mapping | list | tuple | range | set):
        yield len(plain)
        if isinstance(plain, Mapping) and all(type(plain.get(k)) is int for k in _RANGE_INDEX):
            yield len(range(*(plain[each] for each in _RANGE_INDEX)))
        if not isinstance(plain, range):
            inner = plain.values() if isinstance(plain, Mapping) else plain
    for each in inner:
        if not isinstance(each, int | float | str):
            yield from _lengths_within(each, seen)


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
