"""Walks and names the values in a model's arguments and results."""

import copy
import dataclasses
from collections.abc import Callable, Mapping

import torch

from hotrow._packed import ExportError
from hotrow.export._layers import Untyped

# The keys and field names, and the positions in lists, that lead to a value.
Route = tuple[str | int, ...]


def map_leaves(
    function: Callable[[Route, Untyped], object], value: Untyped, *route: str | int
) -> Untyped:
    """Copies nested dicts, lists, tuples and dataclasses, and replaces everything else in them."""

    def inner(step: str | int, item: object) -> Untyped:
        return map_leaves(function, item, *route, step)

    if isinstance(value, Mapping):
        mapping = copy.copy(value) if isinstance(value, dict) else {}
        for key, item in value.items():
            mapping[key] = inner(str(key), item)
        return mapping
    if dataclasses.is_dataclass(type(value)):
        clone = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(clone, field.name, inner(field.name, getattr(value, field.name)))
        return clone
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(inner, value._fields, value))
    if isinstance(value, list | tuple):
        items = [inner(*each) for each in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    return function(route, value)


def argument_name(route: Route) -> str:
    """Names a value after its parameter, or after its key or field if the parameter has those."""
    has_key = len(route) > 1 and isinstance(route[1], str)
    return ".".join(map(str, route[1:] if has_key else route))


def named_outputs(result: object) -> dict[str, torch.Tensor]:
    outputs: dict[str, torch.Tensor] = {}

    def add(route: Route, value: object) -> None:
        first, *rest = route or ["output"]
        name = ".".join(map(str, [f"output_{first}" if isinstance(first, int) else first, *rest]))
        if isinstance(value, torch.Tensor):
            if not name or name in outputs:
                raise ExportError(f"each output needs a name of its own, which {name!r} is not")
            outputs[name] = value
        elif value is not None:
            raise ExportError(f"output {name!r} is a {type(value).__name__}, and not a tensor")

    map_leaves(add, result)
    if not outputs:
        raise ExportError("the model returns no tensor")
    return outputs
