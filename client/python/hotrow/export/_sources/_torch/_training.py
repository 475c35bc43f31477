"""Finds the model in a training checkpoint, among optimisers' states and averaged copies."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from hotrow._packed import ExportError
from hotrow._wrappers import without_wrappers
from hotrow.export import _discovery
from hotrow.export._discovery import FoundTable, State
from hotrow.export._saved_list import SavedList
from hotrow.export._sources._reading import Request, words_of
from hotrow.export._sources._torch._state import SavedState

# A dict whose name has only these words, or is a number, holds a model and is no part of one.
_CONTAINER_WORDS = {
    *("model", "module", "net", "network", "state", "states", "dict", "sd", "weights"),
    *("param", "params", "parameters", "app", "best", "checkpoint", "ckpt"),
}
_AVERAGE_WORDS = {"ema", "swa", "shadow", "averaged", "average", "avg"}
_NAMELESS_WORDS = _CONTAINER_WORDS | _AVERAGE_WORDS


@dataclass(frozen=True)
class Model:
    tensors: State
    containers: Mapping[str, str]  # For each key, the prefix that is no part of a table's name.
    lists: Mapping[str, SavedList]
    others: Sequence[str]  # What was passed over.


def find_model(saved: SavedState, request: Request) -> Model:
    root = f"{request.root}." if request.root else ""

    def container(key: str) -> str:
        return _container(key, saved.nesting.get(key, ()), root)

    def is_ignored(key: str) -> bool:
        return request.ignores(key, FoundTable(key, container(key)).own_key)

    def is_kept(key: str) -> bool:
        return not is_ignored(key) and key.startswith(root)

    for key, reason in saved.unreadable.items():
        if is_kept(key) and not _discovery.is_optimiser_state(key):
            raise ExportError(f"{key}: {reason}; or pass --ignore {shlex.quote(key)}")
    tensors = {key: tensor for key, tensor in saved.tensors.items() if is_kept(key)}
    arrays = {key: matrix for key, matrix in saved.matrices.items() if is_kept(key)}
    if not _discovery.is_state_dict(tensors):  # Beside a model, they are results and statistics.
        tensors |= arrays
    if root and not tensors:
        tops = sorted({key.partition(".")[0] for key in saved.tensors})
        raise ExportError(f"--from: there are no tensors under {request.root!r}, only under {tops}")
    containers = {key: container(key) for key in tensors}
    if not request.chosen:
        _check_one_copy(tensors, containers, saved.nesting, root)
    lists = {key: each for key, each in saved.lists.items() if not is_ignored(key)}
    others = [*filter(is_kept, saved.objects), *(key for key in arrays if key not in tensors)]
    return Model(
        tensors, containers, lists, [*others, *filter(_discovery.is_optimiser_state, tensors)]
    )


def _is_container(name: str) -> bool:
    words = words_of(name)
    return name.isdecimal() or (bool(words) and _CONTAINER_WORDS.issuperset(words))


def _container(key: str, nesting: Sequence[str], root: str) -> str:
    prefix = ""
    for name in nesting:
        if not root.startswith(longer := f"{prefix}{name}.") and not _is_container(name):
            break
        prefix = longer
    prefix = max(prefix, root, key=len)
    return "" if key == f"{prefix}weight" else prefix  # A lone module has no other name.


def _check_one_copy(
    tensors: State, containers: Mapping[str, str], nesting: Mapping[str, Sequence[str]], root: str
) -> None:
    """Refuses to choose between the trained weights and a copy, such as their moving average."""
    by_shape: dict[object, list[str]] = {}
    for key, tensor in tensors.items():
        if len(tensor.shape) == 2 and not _discovery.is_optimiser_state(key):
            by_shape.setdefault(tensor.shape, []).append(key)
    for keys in by_shape.values():
        averages = {key: part for key in keys if (part := _average_around(key, len(root)))}
        for (key, part), other in product(averages.items(), keys):
            if other not in averages and _is_average_of(key, part, other):
                raise _choice(other, "an average of it", key, part)
        # Lightning's `current_model_state`, a teacher and gradients all repeat the model's keys.
        in_model = {
            FoundTable(key, containers[key]).own_key: key
            for key in keys
            if containers[key].removeprefix(root).strip("0123456789.")
        }
        for key in keys:
            dicts = "".join(f"{name}." for name in nesting.get(key, ()))
            other = in_model.get(without_wrappers(key.removeprefix(dicts)), key)
            if not key.startswith(containers[other]):
                raise _choice(other, "another copy of it", key, dicts[:-1] or key)


def _choice(trained: str, what: str, copy: str, part: str) -> ExportError:
    """`part` is the outermost thing around `copy` that is not around `trained`."""
    is_table = copy in (part, f"{part}.weight")
    flag, value = ("--ignore", FoundTable(trained).path) if is_table else ("--from", part)
    return ExportError(
        f"the checkpoint has both {trained!r} and {what}, {copy!r}; pass --ignore "
        f"{shlex.quote(part)} for the first, {flag} {shlex.quote(value)} for the second, or "
        "--tables to name those that you want"
    )


def _average_around(key: str, start: int) -> str | None:
    """Returns the key of the outermost thing that is named as an average, and is or has `key`."""
    names = key[start:].split(".")
    for depth, name in enumerate(names, 1):
        if _AVERAGE_WORDS.intersection(words_of(name)):
            return key[:start] + ".".join(names[:depth])
    return None


def _is_average_of(key: str, part: str, other: str) -> bool:
    if key != part and FoundTable(key).module is None:  # Some libraries keep no names there.
        return True
    ours, theirs = (
        [word for word in words_of(without_wrappers(each)) if word not in _NAMELESS_WORDS]
        for each in (key, other)
    )
    # The last two are a table's own name and `weight`. What comes before them may be any dict's.
    count = min(len(ours), len(theirs), 2)
    return ours[len(ours) - count :] == theirs[len(theirs) - count :]
