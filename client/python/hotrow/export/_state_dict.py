"""Reads the tables of a saved state dict, with the settings that its keys cannot give."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from hotrow._packed import ExportError, Table
from hotrow._rows import RowFormat, Rows
from hotrow.export import _discovery, _reasons
from hotrow.export._discovery import FoundTable, State
from hotrow.export._tensors import float_rows, tbe_rows, with_sorted_keys

# What the keys of TorchRec's sorted managed-collision module start with.
_COLLISION_STATE = ("_mch_", "_output_segments_tensor", "_current_iter_tensor")
_REMAPS = ("index_remappings_array", "index_remapping_hash_table")


@dataclass(frozen=True)
class TableOptions:
    """The settings that the user gives for one table, or for all of them."""

    features: Sequence[str] | None = None
    pooling: str | None = None
    weights: str | None = None
    padding_id: int | None = None
    unknown_ids: str | None = None
    stored: RowFormat | None = None

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


def read_tables(
    state: State, chosen: Sequence[str] | None, stated: Mapping[str, TableOptions]
) -> list[Table]:
    """Returns the tables that `chosen` names, or all of them if it is None.

    `stated` has the options by table name, and `stated[""]` has the defaults for every table.
    """
    found = _discovery.find_tables(state)
    names = {table.key: name for name, table in found.items()}
    # A flag may name a table by its key.
    stated = {
        name and names.get(_find(state, found, name).key, name): each
        for name, each in stated.items()
    }
    named = {name: _find(state, found, name) for name in [*(chosen or []), *filter(None, stated)]}
    tables = {name: named[name] for name in chosen} if chosen else found | named
    if not tables:
        raise ExportError(
            "there are no embedding tables to export; to take a linear layer's weight for one, "
            "name it with --tables"
        )
    _check_no_unexpected_tensor(state, tables.values(), found.values() if chosen else None)

    settings = _settings(tables, stated)
    if unsaid := [name for name, each in settings.items() if each.pooling is None]:
        raise ExportError(
            f"a state dict does not say how its modules pooled ids, so say it for {unsaid}: pass "
            f"--pooling MODE for all, or --pooling {shlex.quote(f'{unsaid[0]}=MODE')} for one. "
            "MODE is sum, mean, or none for a row per id, as from nn.Embedding; add --padding-id "
            "ID for a bag's padding_idx. hotrow.export(model, FOLDER) records all of this"
        )
    return [_read(state, name, tables[name], settings[name]) for name in tables]


def other_matrices(state: State, tables: Sequence[Table]) -> list[str]:
    """Returns the keys of the two-dimensional tensors that none of `tables` uses."""
    used = {key for table in tables for key in _parts(state, FoundTable(table.source))}
    return [key for key, tensor in state.items() if len(tensor.shape) == 2 and key not in used]


def _find(state: State, found: Mapping[str, FoundTable], name: str) -> FoundTable:
    for key in [found[name].key] if name in found else [name, f"{name}.weight"]:
        if key in state and len(state[key].shape) == 2:
            return FoundTable(key)
    raise ExportError(f"the checkpoint has no table {name!r}, only {list(found)}")


def _settings(
    tables: Mapping[str, FoundTable], stated: Mapping[str, TableOptions]
) -> dict[str, TableOptions]:
    """Merges options: a table's own come first, then the defaults, then what its key implies."""
    shared = stated.get("", TableOptions()).given()
    # A sum or a mean for all tables is meant for the bags, if there are any, and not for sequences.
    is_for_bags = shared.get("pooling") != "none" and any(
        table.holder != "embeddings" for table in tables.values()
    )
    owns = {name: stated.get(name, TableOptions()).given() for name in tables}
    settings = {}
    for name, table in tables.items():
        implied: dict[str, Any] = {"weights": "unstated"}
        if table.module is None:
            implied = {"pooling": "sum", "weights": "optional"}
        elif table.holder == "embeddings":
            (owns[name] if is_for_bags else implied).setdefault("pooling", "none")
        settings[name] = TableOptions(**(implied | shared | owns[name]))
    for key in shared:
        if all(key in own for own in owns.values()):
            flag = "--" + key.replace("_", "-")
            raise ExportError(f"{flag} for all tables would change nothing, since each has its own")
    return settings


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


def _read(state: State, name: str, found: FoundTable, stated: TableOptions) -> Table:
    table = Table(name, found.key, _rows(state, name, found.key, stated.stored), pooling="")
    if prefix := _collisions(state, found):
        raw_ids = state[f"{prefix}_mch_sorted_raw_ids"]
        table = with_sorted_keys(table, raw_ids, state[f"{prefix}_mch_remapped_ids_mapping"])
        if stated.unknown_ids is None and _has_several_ranks(state, prefix):
            raise ExportError(f"{found.key}: {_reasons.SEVERAL_RANKS}")
    settings = replace(stated, stored=None).given()
    return replace(table, **settings)


def _has_several_ranks(state: State, prefix: str) -> bool:
    """Detects training on several ranks, each of which sorts its own segment of the rows."""
    segments = state.get(f"{prefix}_output_segments_tensor")
    raw_ids = state[f"{prefix}_mch_sorted_raw_ids"][:].numpy(force=True)
    is_sorted = np.all(raw_ids[:-1] <= raw_ids[1:])
    return not is_sorted or (segments is not None and int((segments[:] >= 0).sum()) > 2)


def _rows(state: State, name: str, key: str, stored: RowFormat | None) -> Rows:
    """Returns a table's rows. `stored` gives the quantised format, which a state dict lacks."""
    weight = state[key]
    if weight.dtype != torch.uint8:
        return float_rows(weight, key)
    if stored is None:
        raise ExportError(
            f"{key}: it is quantised, and a state dict does not say how; add, for example, "
            f"--stored {name}=int8:128"
        )
    scale, bias = state.get(f"{key}_qscale"), state.get(f"{key}_qbias")
    return tbe_rows(weight, stored, key, None if scale is None or bias is None else (scale, bias))
