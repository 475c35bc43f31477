"""Chooses the version that suits a model's embedding modules, and swaps them for stand-ins."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch

from hotrow._client import Client
from hotrow._packed import PackedTable
from hotrow._reloads import find_clients_model, restart_if_model_changes
from hotrow._remote import _graph, _version_match
from hotrow._remote._copying import Copier, Maker
from hotrow._remote._finding import Found, find_modules, staying_local
from hotrow._remote._lookup import Lookup
from hotrow._remote._references import check_independent
from hotrow._remote._shared_version import SharedVersion
from hotrow._remote._stand_in import Replacement, StandIn, follow_state
from hotrow.export._modules import find_layers
from hotrow.export._paths import children_of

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
    version.is_saved = not follow_latest
    found = find_modules(roots, [exclude] if isinstance(exclude, str) else list(exclude))
    makers = _makers(found, version, are_paths_given=isinstance(model, Mapping))
    kept = [each for root in roots.values() for each in staying_local(root, makers)]
    if follow_latest:
        for each in found:
            if each.module in makers:
                each.check_is_all_served(kept)
    copier = Copier(kept, makers)
    copies = {name: copier.copy(root) for name, root in roots.items()}
    check_independent(copies, roots.values())

    for name, root in copies.items():
        if ties := _ties_to_tables(roots[name], root):
            root.register_load_state_dict_pre_hook(partial(_load_tied_layers, ties))
        for module in root.modules():
            within = [each for each in module.modules() if each in version.stand_ins]
            if within and not isinstance(module, StandIn):
                module.register_load_state_dict_pre_hook(follow_state)
        if follow_latest and not isinstance(root, StandIn):
            _graph.use_one_version_per_call(_unwrapped(root))
    return copies if isinstance(model, Mapping) else copies[""]


def _makers(
    found: Sequence[Found], version: SharedVersion, are_paths_given: bool
) -> dict[torch.nn.Module, Maker]:
    """Chooses the version, and checks that it gives the answers of every module."""
    described = find_clients_model(version.client)
    replacements: dict[torch.nn.Module, Replacement] = {}
    tables: dict[torch.nn.Module, Sequence[PackedTable]] = {}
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
            if not (origin or are_paths_given):
                each.check_is_unambiguous(lookup)
        makers[each.module] = partial(replacement.make, lookup)
    if version.is_chosen_by_state and not origin:
        # Tables that match no version are either unpublished or yet to be loaded.
        has_tables = bool(samples) and any(tables[each.module] for each in swapped)
        version.awaits_state = has_tables or len(version.loaded_versions()) > 1
    return makers


def _tables_of(module: torch.nn.Module) -> Sequence[PackedTable]:
    """Returns the module's tables, or none if it is on the meta device."""
    tensors = [*module.parameters(), *module.buffers()]
    if any(getattr(tensor, "elem", tensor).is_meta for tensor in tensors):
        return []
    return find_layers(module)[0].tables


def _ties_to_tables(original: torch.nn.Module, copy: torch.nn.Module) -> dict[str, str]:
    """Maps the key of each of the copy's parameters that was also a table to the table's key."""
    before, after = (dict(m.named_parameters(remove_duplicate=False)) for m in (original, copy))
    tables = {before[key]: key for key in before if key not in after}
    return {key: tables[before[key]] for key in after if before[key] in tables}


def _load_tied_layers(
    ties: Mapping[str, str], _module: object, state: dict[str, object], prefix: str, *_: object
) -> None:
    """A file may have a tied weight under only one of its keys, as safetensors does."""
    for layer, table in ties.items():
        if prefix + table in state:
            state.setdefault(prefix + layer, state[prefix + table])


def _unwrapped(root: torch.nn.Module) -> torch.nn.Module:
    """Returns the model within its wrappers, which may run it on other threads."""
    inner = next((child for path, child in children_of(root, "") if not path), None)
    return root if inner is None else _unwrapped(inner)
