"""Reads the tables of a saved state dict, with the settings that its keys cannot give."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from hotrow._packed import ExportError, IdMap, PackedTable
from hotrow._rows import Rows
from hotrow.export import _discovery, _reasons
from hotrow.export._discovery import FoundTable, State
from hotrow.export._options import ALL, Stated, check_defaults_apply
from hotrow.export._options import TableOptions as TableOptions
from hotrow.export._saved_list import SavedList
from hotrow.export._table import as_keys, is_about_a_row_each
from hotrow.export._tensors import float_rows, tbe_rows, with_sorted_keys

# What the keys of TorchRec's sorted managed-collision module start with.
_COLLISION_STATE = ("_mch_", "_output_segments_tensor", "_current_iter_tensor")
_REMAPS = ("index_remappings_array", "index_remapping_hash_table")


def read_tables(
    state: State,
    chosen: Sequence[str] | None,
    stated: Stated,
    containers: Mapping[str, str] | None = None,
    lists: Mapping[str, SavedList] | None = None,
) -> list[PackedTable]:
    """Returns the tables that `chosen` names, or all of them if it is None.

    `containers` has the prefix of each key that is no part of a table's name. `lists` has the
    checkpoint's lists that are not tensors, which may be ids.
    """
    found = _discovery.find_tables(state, containers)
    known = _matrices(state, containers) | found
    if chosen:
        tables = {name: _find(state, known, found, name) for name in chosen}
    else:
        named = {name: _find(state, known, found, name) for name in stated if name != ALL}
        tables = found | {name: each for name, each in named.items() if each not in found.values()}
    if not tables:
        raise ExportError(
            "there are no embedding tables to export; to take a linear layer's weight for one, "
            "name it with --tables"
        )
    # A flag may name a table by its key.
    names = {table.key: name for name, table in tables.items()}
    stated = {
        name
        if name in (ALL, *tables)
        else names.get(_find(state, known, found, name).key, name): each
        for name, each in stated.items()
    }
    settings = _settings(tables, stated)
    id_lists = {each.ids for each in settings.values() if each.ids}
    rest = {key: tensor for key, tensor in state.items() if key not in id_lists}
    _check_no_unexpected_tensor(rest, tables.values(), found.values() if chosen else None)

    if unsaid := [name for name, each in settings.items() if each.pooling is None]:
        raise ExportError(
            f"a state dict does not say how its modules pooled ids, so say it for {unsaid}: pass "
            f"--pooling MODE for all, or --pooling {shlex.quote(f'{unsaid[0]}=MODE')} for one. "
            "MODE is sum, mean, or none for a row per id, as from nn.Embedding; add --padding-id "
            "ID for a bag's padding_idx. hotrow.export(model, FOLDER) records all of this"
        )
    unused = {key: each for key, each in (lists or {}).items() if key not in id_lists}
    result = []
    for name, each in tables.items():
        table = _read(state, name, each, settings[name])
        if key := settings[name].ids:
            table = _with_ids(table, key, state, lists or {})
        elif each.module is None:
            _check_no_ids(table, unused)
        result.append(table)
    return result


def other_matrices(
    state: State, tables: Sequence[PackedTable], containers: Mapping[str, str]
) -> list[str]:
    """Returns the names by which a flag can add the matrices that none of `tables` uses."""
    used = {key for table in tables for key in _parts(state, FoundTable(table.source))}
    known = _matrices(state, containers) | _discovery.find_tables(state, containers)
    names = {table.key: name for name, table in known.items()}
    return [
        names.get(key, key)
        for key, tensor in state.items()
        if len(tensor.shape) == 2 and key not in used and not _discovery.is_optimiser_state(key)
    ]


def _matrices(state: State, containers: Mapping[str, str] | None) -> dict[str, FoundTable]:
    keys = [key for key, tensor in state.items() if len(tensor.shape) == 2]
    return _discovery.by_name([FoundTable(key, (containers or {}).get(key, "")) for key in keys])


def _find(
    state: State, known: Mapping[str, FoundTable], found: Collection[str], name: str
) -> FoundTable:
    for key in [known[name].key] if name in known else [name, f"{name}.weight"]:
        if key in state and len(state[key].shape) == 2:
            return FoundTable(key)
    raise ExportError(f"the checkpoint has no table {name!r}, only {list(found)}")


def _settings(tables: Mapping[str, FoundTable], stated: Stated) -> dict[str, TableOptions]:
    """Merges options: a table's own come first, then the defaults, then what its key implies."""
    defaults = stated.get(ALL, TableOptions())
    # A sum or a mean for all tables is meant for the bags, if there are any, and not for sequences.
    is_for_bags = defaults.pooling != "none" and any(
        table.holder != "embeddings" for table in tables.values()
    )
    owns, settings = [], {}
    for name, table in tables.items():
        own, implied = stated.get(name, TableOptions()), TableOptions(weights="unstated")
        if table.module is None:
            implied = TableOptions(pooling="sum", weights="optional")
        elif table.holder == "embeddings":
            implied = replace(implied, pooling="none")
            own = own.over(TableOptions(pooling="none")) if is_for_bags else own
        owns.append(own)
        settings[name] = own.over(defaults).over(implied)
    check_defaults_apply(defaults, owns)
    return settings


def _with_ids(
    table: PackedTable, key: str, state: State, lists: Mapping[str, SavedList]
) -> PackedTable:
    if table.id_map:
        raise ExportError(f"--ids: table {table.name!r} has keys of its own")
    if key not in state and key not in lists:
        raise ExportError(f"--ids: the checkpoint has no list {key!r}")
    try:
        keys = as_keys(state[key][:] if key in state else lists[key].ids(), table.rows.count)
    except (ValueError, IndexError) as error:
        raise ExportError(f"table {table.name!r}, with --ids {key!r}: {error}") from None
    return replace(table, id_map=IdMap("keys", keys))


def _check_no_ids(table: PackedTable, lists: Mapping[str, SavedList]) -> None:
    """A module takes row numbers whatever is saved beside it, but a bare matrix may have ids."""
    for key, saved in lists.items():
        if any(is_about_a_row_each(length, table.rows.count) for length in saved.lengths):
            raise ExportError(f"{key!r} {_may_be_ids(key, table.name)}")


def _may_be_ids(key: str, table: str) -> str:
    return (
        f"may hold the ids of table {table!r}; pass --ids {shlex.quote(f'{table}={key}')} if it "
        f"lists the id of each row, or --ignore {shlex.quote(key)} if it has no bearing on lookups"
    )


def _collisions(state: State, table: FoundTable) -> str | None:
    """Returns the prefix of the table's sorted managed-collision module, if it has one."""
    prefix = f"{table.owner}_managed_collision_collection._managed_collision_modules.{table.name}."
    keys = (f"{prefix}_mch_sorted_raw_ids", f"{prefix}_mch_remapped_ids_mapping")
    return prefix if table.holder and all(key in state for key in keys) else None


def _parts(state: State, table: FoundTable) -> list[str]:
    parts = [table.key]
    if state[table.key].dtype == torch.uint8:
        parts += f"{table.key}_qscale", f"{table.key}_qbias"
        # A quantised collection may save the TBEs that hold its tables too. They have the same
        # rows, and change no answer unless they remap ids.
        tbes = (key for key in state if table.holder and key.startswith(f"{table.owner}tbes."))
        parts += (key for key in tbes if not key.endswith(_REMAPS) or 0 in state[key].shape)
    if prefix := _collisions(state, table):
        starts = tuple(prefix + name for name in _COLLISION_STATE)
        parts += (key for key in state if key.startswith(starts))
    return parts


def _check_no_unexpected_tensor(
    state: State, tables: Collection[FoundTable], listed: Collection[FoundTable] | None
) -> None:
    others = None if listed is None else [table for table in listed if table not in tables]
    parts = {key for table in [*tables, *(others or [])] for key in _parts(state, table)}
    if not (found := _discovery.find_unexpected_tensor(state, tables, others, parts)):
        return
    key, table = found
    if _discovery.may_be_ids(state[key]) and not _discovery.is_beside(state, key, table):
        raise ExportError(f"{key!r} {_may_be_ids(key, table.name)}")
    if key == table.key:
        reason = (
            "its weight is computed from this, as by pruning or a parametrisation; export the live "
            "model with hotrow.export(model, FOLDER)"
        )
    elif "feature_processor" in key:
        depth = next(i for i, part in enumerate(key.split(".")) if "feature_processor" in part)
        module = shlex.quote(".".join(key.split(".")[: depth + 1]))
        reason = f"{_reasons.PROCESSORS}: pass --weights required --ignore {module}"
    elif "_itep_module" in key or key == f"{table.owner}_iter":
        reason = _reasons.TRAINING_PRUNING
    elif key.startswith(f"{table.owner}_managed_collision_collection."):
        reason = _reasons.UNSORTED_COLLISIONS
    else:
        reason = (
            "hotrow does not know how; export the live model with hotrow.export(model, FOLDER), or "
            f"pass --ignore {shlex.quote(key)} if it has no bearing on lookups"
        )
    raise ExportError(f"{key!r} may change the answers of table {table.name!r}: {reason}")


def _read(state: State, name: str, found: FoundTable, stated: TableOptions) -> PackedTable:
    table = PackedTable(name, found.key, _rows(state, name, found.key, stated), pooling="")
    if prefix := _collisions(state, found):
        raw_ids = state[f"{prefix}_mch_sorted_raw_ids"]
        table = with_sorted_keys(table, raw_ids, state[f"{prefix}_mch_remapped_ids_mapping"])
        if stated.unknown_ids is None and _has_several_ranks(state, prefix):
            raise ExportError(f"{found.key}: {_reasons.SEVERAL_RANKS}")
    return stated.applied_to(table)


def _has_several_ranks(state: State, prefix: str) -> bool:
    """Detects training on several ranks, each of which sorts its own segment of the rows."""
    segments = state.get(f"{prefix}_output_segments_tensor")
    raw_ids = state[f"{prefix}_mch_sorted_raw_ids"][:].numpy(force=True)
    is_sorted = np.all(raw_ids[:-1] <= raw_ids[1:])
    return not is_sorted or (segments is not None and int((segments[:] >= 0).sum()) > 2)


def _rows(state: State, name: str, key: str, stated: TableOptions) -> Rows:
    weight, stored = state[key], stated.stored
    if weight.dtype != torch.uint8:
        return float_rows(weight, key, stated.max_norm)
    if stated.max_norm is not None:
        raise ExportError(f"{key}: it is quantised, so --max-norm cannot be applied to it")
    if stored is None:
        raise ExportError(
            f"{key}: it is quantised, and a state dict does not say how; add, for example, "
            f"--stored {name}=int8:128"
        )
    scale, bias = state.get(f"{key}_qscale"), state.get(f"{key}_qbias")
    return tbe_rows(weight, stored, key, None if scale is None or bias is None else (scale, bias))
