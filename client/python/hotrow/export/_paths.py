"""The paths of a live model's modules, which are as if training had put no wrappers around any."""

from collections.abc import Collection, Iterator, Mapping

import torch

from hotrow import _wrappers
from hotrow._packed import ExportError
from hotrow.export._layers import Layer

# The wrappers that keep a module in their attribute `module`.
_WRAPPERS = (
    torch.nn.DataParallel,
    torch.nn.parallel.DistributedDataParallel,
    torch.optim.swa_utils.AveragedModel,
)


def join(*parts: str) -> str:
    return ".".join(filter(None, parts))


def children_of(module: torch.nn.Module, path: str) -> Iterator[tuple[str, torch.nn.Module]]:
    """Yields each child with its path. A child that has two names is yielded twice."""
    for name, child in module._modules.items():
        is_wrapped = name in _wrappers.ATTRIBUTES or (
            name == "module" and isinstance(module, _WRAPPERS)
        )
        if child is not None:
            yield path if is_wrapped else join(path, name), child


class Exclusions:
    """The modules that the user has left out, each by any of its paths."""

    def __init__(self, roots: Mapping[str, torch.nn.Module], paths: Collection[str]) -> None:
        self._paths: dict[torch.nn.Module, str] = {}
        for wanted in [paths] if isinstance(paths, str) else paths:
            found = [
                module
                for path, root in roots.items()
                for module in _modules_at(wanted, root, path, path)
            ]
            if not found:
                raise ExportError(f"exclude: the model has no module {wanted!r}")
            self._paths |= dict.fromkeys(found, wanted)

    def __contains__(self, module: object) -> bool:
        return module in self._paths

    def check_none_within(self, layer: Layer) -> None:
        for module in filter(self.__contains__, layer.module.modules()):
            raise ExportError(
                f"exclude: {self._paths[module]!r} is a part of {layer.label}, which is exported "
                "whole or not at all"
            )


def _modules_at(
    wanted: str, module: torch.nn.Module, path: str, wrapped_path: str
) -> Iterator[torch.nn.Module]:
    """Yields the modules whose path is `wanted`, either with its wrappers or without them."""
    if wanted in (path, wrapped_path):
        yield module
    elif any(not each or wanted.startswith(f"{each}.") for each in (path, wrapped_path)):
        names = [name for name, child in module._modules.items() if child is not None]
        for name, (child_path, child) in zip(names, children_of(module, path), strict=True):
            yield from _modules_at(wanted, child, child_path, join(wrapped_path, name))
