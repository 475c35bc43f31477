"""Finds a model's embedding modules, chooses their version, and swaps them for stand-ins."""

import sys
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import torch

from hotrow._client import Client
from hotrow._packed import Table
from hotrow._protocol import Model
from hotrow._reloads import restart_if_model_changes
from hotrow._remote import _graph, _nn, _version_match
from hotrow._remote._copying import Copier, Maker
from hotrow._remote._features import LocalFeature
from hotrow._remote._lookup import Lookup, no_version_has
from hotrow._remote._shared_version import SharedVersion
from hotrow._remote._stand_in import Replacement, StandIn, follow_state
from hotrow.export._graph_file import MAX_TABLE_BYTES
from hotrow.export._layers import is_customised
from hotrow.export._modules import find_layers
from hotrow.export._paths import Exclusions, children_of, join

if TYPE_CHECKING:
    from hotrow.export import Modules


@restart_if_model_changes
def with_stand_ins(
    model: "Modules", client: Client, exclude: Collection[str], follow_latest: bool
) -> "Modules":
    """Does what `hotrow.remote` does."""
    roots = model if isinstance(model, Mapping) else {"": model}
    if not all(isinstance(root, torch.nn.Module) for root in roots.values()):
        raise TypeError("expected a module, or a dict of modules")
    version = SharedVersion(client, follow_latest)
    found = _find_modules(roots, [exclude] if isinstance(exclude, str) else list(exclude))
    copier = Copier(_makers(found, version))
    copies = {name: copier.module(root) for name, root in roots.items()}

    for root in copies.values():
        for module in root.modules():
            within = [each for each in module.modules() if each in version.stand_ins]
            if within and not isinstance(module, StandIn):
                module.register_load_state_dict_pre_hook(follow_state)  # type: ignore[no-untyped-call]
        if follow_latest and not isinstance(root, StandIn):
            _graph.use_one_version_per_call(_unwrapped(root))
    return copies if isinstance(model, Mapping) else copies[""]


@dataclass
class _Found:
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


def _how_to_exclude(path: str) -> str:
    return f"; to keep it local, pass exclude=[{path!r}]" if path else ""


def _find_modules(roots: Mapping[str, torch.nn.Module], exclude: Sequence[str]) -> list[_Found]:
    """Returns the modules that have stand-ins, and refuses any other that may hold a table."""
    kinds: tuple[type, ...] = (torch.nn.Embedding, torch.nn.EmbeddingBag)
    if sys.modules.get("torchrec"):  # Otherwise the model has none of its modules.
        from hotrow._remote._torchrec import _wrappers

        kinds += _wrappers.KINDS
    excluded = Exclusions(roots, exclude)
    local = {each for root in roots.values() for each in _kept_local(root, excluded)}
    found: dict[torch.nn.Module, _Found] = {}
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
            if isinstance(module, kinds) and module not in local:
                found.setdefault(module, _Found(module, path, weights))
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


def _kept_local(root: torch.nn.Module, excluded: Exclusions) -> Iterator[torch.nn.Module]:
    """Yields the excluded modules, the feature processors, and all the modules within them."""
    for module in root.modules():
        if module in excluded:
            yield from module.modules()
        for name, child in module.named_children():
            if name == "_feature_processors":
                yield from child.modules()


def _makers(found: Sequence[_Found], version: SharedVersion) -> dict[torch.nn.Module, Maker]:
    """Chooses the version, and checks that it gives the answers of every module."""
    described = version.described()
    replacements: dict[torch.nn.Module, Replacement] = {}
    tables: dict[torch.nn.Module, Sequence[Table]] = {}
    samples = []
    for each in found:
        try:
            with each.named_in_errors():
                replacement = replacements[each.module] = each.replacement()
                tables[each.module] = _tables_of(replacement.module)
        except ValueError:
            if each.is_in_graph(described):
                continue
            raise
        if version.is_chosen_by_state:
            samples += _version_match.samples_of(
                tables[each.module], replacement.features, each.may_be_in_graph
            )
    origin = _version_match.find(samples, version.client) if samples else None
    model = origin or described

    makers: dict[torch.nn.Module, Maker] = {}
    swapped = [each for each in found if not each.is_in_graph(model)]
    for each in swapped:
        with each.named_in_errors():
            replacement = replacements.get(each.module) or each.replacement()
            lookup = Lookup(replacement.features, version, model)
        makers[each.module] = partial(replacement.make, lookup)
    if samples and not origin:
        readable = [each.module for each in swapped if tables[each.module]]
        if any(replacements[module].is_trained(tables[module]) for module in readable):
            raise no_version_has("model")
        # A trained nn.Embedding may still look new, so its version cannot be taken for granted.
        version.awaits_state = any(isinstance(module, _nn.Local) for module in readable)
    return makers


def _tables_of(module: torch.nn.Module) -> Sequence[Table]:
    """Returns the module's tables, or none if it is on the meta device."""
    tensors = [*module.parameters(), *module.buffers()]
    if any(getattr(tensor, "elem", tensor).is_meta for tensor in tensors):
        return []
    return find_layers(module)[0].tables


def _unwrapped(root: torch.nn.Module) -> torch.nn.Module:
    """Returns the model within its wrappers, which may run it on other threads."""
    inner = next((child for path, child in children_of(root, "") if not path), None)
    return root if inner is None else _unwrapped(inner)
