"""Finds what `_copying` could not redirect: a copy's references to the original's tensors."""

import gc
import types
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from hotrow._remote._copying import memory_of, own_tensors
from hotrow.export._paths import join

# These lead to the whole program. An optimiser has every parameter, but computes no answer.
_NOT_FOLLOWED = (type, types.ModuleType, types.FrameType, torch.optim.Optimizer)


def check_independent(
    copies: Mapping[str, torch.nn.Module], originals: Iterable[torch.nn.Module]
) -> None:
    """Raises a ValueError if the copies could compute with an original's parameter or buffer.

    That would keep the local tables in memory, and mix two versions once a state dict is loaded.
    """
    tensors = {
        memory_of(tensor) for root in originals for m in root.modules() for tensor in own_tensors(m)
    }
    paths = {
        m: path for name, root in copies.items() for path, m in root.named_modules(prefix=name)
    }
    seen = set(map(id, paths))
    for module, path in paths.items():
        for name, value in vars(module).items():
            if _reaches(value, tensors, seen):
                raise ValueError(
                    f"{join(path, name)} would still refer to the local model's weights; remove "
                    "that attribute, or make it refer only to whole modules, through lists or dicts"
                )


def _reaches(start: object, targets: set[int], seen: set[int]) -> bool:
    pending = [start]
    while pending:
        value: Any = pending.pop()
        if issubclass(type(value), torch.Tensor):
            if memory_of(value) in targets:
                return True
            continue
        if not gc.is_tracked(value) or id(value) in seen or issubclass(type(value), _NOT_FOLLOWED):
            continue
        seen.add(id(value))
        if type(value) is types.FunctionType:  # Leave out its globals.
            pending += [value.__closure__, value.__defaults__, value.__kwdefaults__]
        else:
            pending += gc.get_referents(value)
    return False
