"""Finds a model's embedding modules, and refuses those whose answers no stand-in would give."""

import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch.nn.parameter import is_lazy

from hotrow._protocol import Model
from hotrow._remote import _nn
from hotrow._remote._copying import memory_of, own_tensors
from hotrow._remote._features import LocalFeature
from hotrow._remote._lookup import Lookup
from hotrow._remote._stand_in import Replacement, StandIn
from hotrow._wrappers import without_wrappers
from hotrow.export._graph_file import MAX_TABLE_BYTES
from hotrow.export._layers import is_customised
from hotrow.export._modules import find_layers
from hotrow.export._paths import Exclusions, children_of, join


@dataclass
class Found:
    """A local embedding module, at the first path where the model has it."""

    module: torch.nn.Module
    path: str
    weights: Mapping[str, Mapping[str, object]]  # The whole model's, by short name and then by key.

    @property
    def may_be_in_graph(self) -> bool:
        """Whether the exporter may have kept its table inside the dense half."""
        return isinstance(self.module, _nn.Local) and self.module.weight.nbytes <= MAX_TABLE_BYTES

    def is_in_graph(self, model: Model) -> bool:
        if not (model.outputs and self.may_be_in_graph):
            return False
        try:
            self._with_namesakes(_nn.feature_of(self.module, self.path)).find_in(model)
        except LookupError:
            return True
        return False

    def replacement(self) -> Replacement:
        """Raises a ValueError if no stand-in would give the module's answers."""
        if isinstance(self.module, _nn.Local):
            replacement = _nn.replacement_for(self.module, self.path)
        else:
            from hotrow._remote._torchrec import _wrappers

            replacement = _wrappers.replacement_for(self.module, self.path)
        if is_customised(replacement.module):
            raise ValueError("it has a hook or a forward of its own, which the server cannot run")
        return replace(replacement, features=list(map(self._with_namesakes, replacement.features)))

    def check_is_all_served(self, kept: Sequence[torch.nn.Module]) -> None:
        """Refuses a table of which a part would stay local, and so could not follow the latest."""
        replacement = self.replacement()
        is_tied = not _starts(replacement.module.modules()).isdisjoint(_starts(kept))
        if is_tied or replacement.has_key_maps:
            reason = "a local layer shares its weight" if is_tied else "it returns remapped ids"
            with self.named_in_errors():
                raise ValueError(f"{reason}, which would not follow the latest version")

    def check_is_unambiguous(self, lookup: Lookup) -> None:
        """Refuses a path that may be within a larger model, which has it twice."""
        served = {without_wrappers(feature.tensor) for feature in lookup.kept.model.features}
        for feature, matched in zip(lookup.features, lookup.kept.features, strict=True):
            own = {
                without_wrappers(matched.tensor),
                *self.weights.get(_short_name(feature.source), ()),
            }
            for other in sorted(served - own):
                if other.endswith(f".{feature.source}"):
                    part = other.removesuffix(f".{feature.source}")
                    raise ValueError(
                        f"the server has both {matched.tensor} and {other}; give the model's path, "
                        f"as in hotrow.remote({{{part!r}: model}}, client), where '' is the root"
                    )

    def _with_namesakes(self, feature: LocalFeature) -> LocalFeature:
        weights = self.weights.get(_short_name(feature.source), {})
        own = weights.get(feature.source)
        return replace(feature, namesakes=[key for key in weights if weights[key] is not own])

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            label = ": ".join(filter(None, [self.path, type(self.module).__name__]))
            raise ValueError(f"{label}: {error}{_how_to_exclude(self.path)}") from None


def _starts(modules: Iterable[torch.nn.Module]) -> set[tuple[int, int]]:
    """Returns where the modules' tensors start. Those that were read from one file share memory."""
    tensors = [each for module in modules for each in own_tensors(module) if not is_lazy(each)]
    return {(memory_of(each), int(each.storage_offset())) for each in tensors}


def _how_to_exclude(path: str) -> str:
    return f"; to keep it local, pass exclude=[{path!r}]" if path else ""


def find_modules(roots: Mapping[str, torch.nn.Module], exclude: Sequence[str]) -> list[Found]:
    """Returns the modules that have stand-ins, and refuses any other that may hold a table."""
    kinds: tuple[type, ...] = (torch.nn.Embedding, torch.nn.EmbeddingBag)
    if sys.modules.get("torchrec"):  # Otherwise the model has none of its modules.
        from hotrow._remote._torchrec import _wrappers

        kinds += _wrappers.KINDS
    excluded = Exclusions(roots, exclude)
    local = {each for root in roots.values() for each in _never_swapped(root, excluded)}
    found: dict[torch.nn.Module, Found] = {}
    accounted_for = list(exclude)

    weights: dict[str, dict[str, object]] = {}
    for name, root in roots.items():
        for path, module, ancestors in _walk(root, name):
            if (weight := _own_weight(module)) is not None:
                weights.setdefault(_short_name(key := join(path, "weight")), {})[key] = weight
            if any(each in local or isinstance(each, (*kinds, StandIn)) for each in ancestors):
                continue
            if module in local or isinstance(module, (*kinds, StandIn)):
                accounted_for.append(path)
            if isinstance(module, kinds) and not (module in local or isinstance(module, StandIn)):
                found.setdefault(module, Found(module, path, weights))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is a matrix in no embedding module")
        others = find_layers(roots, exclude=accounted_for)
    for layer in others:
        raise ValueError(f"{layer.label}: it has no stand-in{_how_to_exclude(layer.path)}")
    if not found and not exclude:
        raise ValueError("the model has no embedding module")
    for each in found.values():
        parts = each.module.named_modules()
        with each.named_in_errors():
            if any(part in excluded and "feature_processor" not in name for name, part in parts):
                raise ValueError("a part of it is excluded, and it is served whole or not at all")
    return list(found.values())


def _walk(
    module: torch.nn.Module, path: str, ancestors: Sequence[torch.nn.Module] = ()
) -> Iterator[tuple[str, torch.nn.Module, Sequence[torch.nn.Module]]]:
    """Yields every module at each of its paths, with the modules around it."""
    yield path, module, ancestors
    for child_path, child in children_of(module, path):
        if child not in (around := [*ancestors, module]):
            yield from _walk(child, child_path, around)


def _own_weight(module: torch.nn.Module) -> torch.Tensor | None:
    tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    return dict(tensors).get("weight")


def _short_name(source: str) -> str:
    return ".".join(source.split(".")[-2:])


def _never_swapped(root: torch.nn.Module, excluded: Exclusions) -> Iterator[torch.nn.Module]:
    """Yields the excluded modules, the feature processors, and all the modules within them."""
    for module in root.modules():
        if module in excluded:
            yield from module.modules()
        for name, child in module.named_children():
            if name == "_feature_processors":
                yield from child.modules()


def staying_local(
    root: torch.nn.Module, replaced: Collection[torch.nn.Module]
) -> Iterator[torch.nn.Module]:
    """Yields the modules outside the replaced ones, and any feature processors within those."""
    for path, module, ancestors in _walk(root, ""):
        if "feature_processor" in path.split(".") or not any(
            each in replaced for each in (*ancestors, module)
        ):
            yield module
