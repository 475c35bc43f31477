"""Gathers what is to be exported from modules and arrays. Only modules make it import torch."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hotrow import _packed
from hotrow._packed import ExportError
from hotrow.export._contents import Contents
from hotrow.export._options import ALL, Stated, TableOptions, check_names, options_for
from hotrow.export._table import Table, options_of, read_table

if TYPE_CHECKING:
    from hotrow.export import Exportable
    from hotrow.export._layers import Layer


def contents_of(
    model: "Exportable",
    example: object = None,
    exclude: Collection[str] = (),
    stated: Stated | None = None,
) -> Contents:
    stated, exclude = stated or {}, exclude or ()
    arrays, modules = split(model)
    if modules is None and (example is not None or exclude):
        raise TypeError("an example or `exclude` goes with a module, and there are only Tables")
    contents = Contents([]) if modules is None else _of_modules(modules, example, exclude, stated)
    tables = [options_for(each.name, stated).applied_to(each) for each in contents.tables]
    for name, table in arrays.items():
        own = stated.get(name, TableOptions()).over(options_of(table))
        tables.append(own.over(stated.get(ALL, TableOptions())).applied_to(read_table(name, table)))
    check_names(stated, [table.name for table in tables])
    return replace(contents, tables=tables)


def split(model: "Exportable") -> tuple[dict[str, Table], Any]:
    """Returns the Tables by name, and the rest, or None if there is nothing else."""
    if isinstance(model, Table):
        return {"embedding": model}, None
    if not isinstance(model, Mapping):
        return {}, model
    if odd := [name for name in model if not isinstance(name, str)]:
        raise TypeError(f"a name must be a string, not {odd[0]!r}")
    if plain := [name for name, each in model.items() if hasattr(each, "__array__")]:
        raise TypeError(
            f"{plain[0]!r} is an array; put it in a hotrow.Table, or for a saved state dict, run "
            "`python -m hotrow.export`"
        )
    arrays = {name: each for name, each in model.items() if isinstance(each, Table)}
    return arrays, {name: each for name, each in model.items() if name not in arrays} or None


def _of_modules(model: Any, example: object, exclude: Collection[str], stated: Stated) -> Contents:  # noqa: ANN401
    from hotrow.export import _file_check, _modules

    found = _modules.find_layers(model, example is not None, exclude)
    layers = [
        replace(layer, tables=[_as_checked(table, stated) for table in layer.tables])
        for layer in found
    ]
    if example is None:
        tables = [_with_aliases(table, layer) for layer in layers for table in layer.tables]
        return Contents(tables, None, lambda file, _: _file_check.check_file(layers, file), layers)
    try:
        from hotrow.export import _dense
    except ModuleNotFoundError as error:
        raise ExportError(f"{error}; install hotrow[export]") from error
    return _dense.contents_of(model, layers, example)


def _as_checked(table: _packed.PackedTable, stated: Stated) -> _packed.PackedTable:
    """If the user has chosen what unknown ids get, the module is no guide to that."""
    is_own = options_for(table.name, stated).unknown_ids in (None, table.unknown_ids)
    return table if is_own else replace(table, unknown_ids="error")


def _with_aliases(table: _packed.PackedTable, layer: "Layer") -> _packed.PackedTable:
    return replace(table, features=[table.name, *layer.aliases]) if layer.aliases else table
