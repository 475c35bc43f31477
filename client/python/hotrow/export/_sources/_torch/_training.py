"""Finds the model in a training checkpoint, among optimisers' states and averaged copies."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from hotrow._packed import ExportError
from hotrow._wrappers import without_wrappers
from hotrow.export import _discovery
from hotrow.export._discovery import FoundTable, State
from hotrow.export._sources._reading import Request, words_of
from hotrow.export._sources._torch._state import SavedState

# A dict whose name has only these words, or is a number, holds a model and is no part of one.
_CONTAINER_WORDS = {
    *("model", "module", "net", "network", "state", "dict", "weights", "params"),
    *("app", "best", "checkpoint", "ckpt"),
}
_AVERAGE_WORDS = {"ema", "swa", "shadow", "averaged"}


@dataclass(frozen=True)
class Model:
    tensors: State
    containers: Mapping[str, str]  # For each key, the prefix that is no part of a table's name.
    lists: Mapping[str, Sequence[object]]
    others: Sequence[str]  # What was passed over.


def find_model(saved: SavedState, request: Request) -> Model:
    root = f"{request.root}." if request.root else ""

    def is_kept(key: str) -> bool:
        return key.startswith(root) and not request.ignores(key)

    for key, reason in saved.unreadable.items():
        if is_kept(key) and not _discovery.is_optimiser_state(key):
            raise ExportError(f"{key}: {reason}; or pass --ignore {shlex.quote(key)}")
    tensors = {key: tensor for key, tensor in saved.tensors.items() if is_kept(key)}
    if root and not tensors:
        tops = sorted({key.partition(".")[0] for key in saved.tensors})
        raise ExportError(f"--from: there are no tensors under {request.root!r}, only under {tops}")
    if not request.chosen:
        _check_one_copy(tensors, root)
    containers = {key: _container(key, saved.nesting.get(key, ()), root) for key in tensors}
    lists = {key: each for key, each in saved.lists.items() if not request.ignores(key)}
    optimisers = [key for key in tensors if _discovery.is_optimiser_state(key)]
    others = [*filter(is_kept, saved.objects), *optimisers]
    return Model(tensors, containers, lists, others)


def _is_container(name: str) -> bool:
    words = words_of(name)
    return name.isdecimal() or (bool(words) and _CONTAINER_WORDS.issuperset(words))


def _container(key: str, nesting: Sequence[str], root: str) -> str:
    names = takewhile(_is_container, nesting[root.count(".") :])
    prefix = root + "".join(f"{name}." for name in names)
    return "" if key == f"{prefix}weight" else prefix  # A lone module has no other name.


def _check_one_copy(tensors: State, root: str) -> None:
    """Refuses to choose between the trained weights and a moving average of them."""
    matrices = [
        key
        for key, tensor in tensors.items()
        if len(tensor.shape) == 2 and not _discovery.is_optimiser_state(key)
    ]
    averages = {key: part for key in matrices if (part := _average_around(key, len(root)))}
    trained = [key for key in matrices if key not in averages]
    for key, part in averages.items():
        rest = without_wrappers(key.removeprefix(f"{part}."))
        for other in trained:
            if tensors[other].shape == tensors[key].shape and _is_copy_of(rest, other):
                raise ExportError(
                    f"the checkpoint has both {other!r} and an average of it, {key!r}; pass "
                    f"--ignore {shlex.quote(part)} for the trained weights, or --from "
                    f"{shlex.quote(part)} for the average"
                )


def _average_around(key: str, start: int) -> str | None:
    """Returns the key of the outermost dict or module around `key` that is named as an average."""
    names = key[start:].split(".")[:-1]
    for depth, name in enumerate(names, 1):
        if _AVERAGE_WORDS.intersection(words_of(name)):
            return key[:start] + ".".join(names[:depth])
    return None


def _is_copy_of(rest: str, key: str) -> bool:
    """`rest` is a key within an average. Some libraries keep the weights there with no names."""
    if FoundTable(rest).module is None:
        return True
    ours, theirs = rest.split("."), without_wrappers(key).split(".")
    return ours[-2:] == theirs[-2:] and len(ours) > 1
