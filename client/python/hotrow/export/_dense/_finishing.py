"""Gives a translated graph the inputs and the names that the server expects, and nothing else."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes import common as passes

from hotrow._packed import ExportError
from hotrow.export._dense import _rewrites
from hotrow.export._dense._inputs import SAMPLES, GraphInput
from hotrow.export._dense._plan import Plan

_IR_VERSION = 10
_DENSE_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.bool)


def finish(
    model: ir.Model, plan: Plan, inputs: Sequence[GraphInput], outputs: Sequence[str]
) -> list[GraphInput]:
    """Changes `model`, and returns the inputs that it has kept."""
    graph = model.graph
    roles = dict(zip(graph.inputs, inputs, strict=True))
    _name_sizes(graph, roles)
    _separate_outputs(graph)
    _measure_used_inputs(model, roles)
    _simplify(model)

    kept = _needed(roles)
    _check_names(plan, [roles[value] for value in kept], outputs)
    graph.inputs.clear()
    graph.inputs.extend(kept)
    _separate_outputs(graph)
    _name_values(graph, [roles[value].name for value in kept], outputs)
    model.ir_version = _IR_VERSION
    return [roles[value] for value in kept]


def _values(graph: ir.Graph) -> Iterator[ir.Value]:
    for each in (graph, *graph.subgraphs()):
        yield from each.inputs
        yield from list(each.initializers.values())
        yield from (value for node in each for value in node.outputs)


def _name_sizes(graph: ir.Graph, roles: dict[ir.Value, GraphInput]) -> None:
    names = {
        str(value.shape[axis]): name
        for value, role in roles.items()
        for axis, name in role.symbols.items()
        if value.shape is not None
    }

    def renamed(size: str) -> str:
        return re.sub(r"\b[su]\d+\b", lambda match: names.get(match[0], match[0]), size)

    for value in _values(graph):
        if value.shape is not None:
            sizes = [
                renamed(size.value) if isinstance(size, ir.SymbolicDim) and size.value else size
                for size in value.shape
            ]
            value.shape = ir.Shape(sizes)


def _measure_used_inputs(model: ir.Model, roles: dict[ir.Value, GraphInput]) -> None:
    """Takes each size from an input that is needed anyway, so that none is sent for its shape."""
    passes.RemoveUnusedNodesPass()(model)
    used = [value for value in roles if any(node.op_type != "Shape" for node in value.consumers())]
    holders = {
        name: (value, axis)
        for value in reversed([*used, *roles])
        for axis, name in roles[value].symbols.items()
    }
    for value, role in roles.items():
        for node in value.consumers():
            start = node.attributes.get_int("start", 0) if node.op_type == "Shape" else None
            if start in role.symbols and node.attributes.get_int("end") == start + 1:
                holder, axis = holders[role.symbols[start]]
                node.replace_input_with(0, holder)
                node.attributes["start"] = ir.AttrInt64("start", axis)
                node.attributes["end"] = ir.AttrInt64("end", axis + 1)


def _simplify(model: ir.Model) -> None:
    """Makes only exact changes. onnxscript's `optimize` would also drop the 1e-8 in `n + 1e-8`."""
    passes.InlinePass()(model)
    onnxscript.optimizer.fold_constants(model, onnx_shape_inference=True)
    _rewrites.drop_idle_nodes(model)
    _rewrites.rejoin_pieces(model)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
    )(model)


def _needed(roles: dict[ir.Value, GraphInput]) -> list[ir.Value]:
    needed = {value for value in roles if value.uses() or value.is_graph_output()}
    needed |= {value for value, role in roles.items() if role.is_guard}
    # The server knows that a dense input has a row for each id by a feature with the same size.
    for value, role in roles.items():
        size = role.symbols.get(0, SAMPLES)
        if value in needed and role.dense and size != SAMPLES:
            alike = [
                v for v, each in roles.items() if each.symbols.get(0) == size and not each.dense
            ]
            needed.update([] if needed & set(alike) else alike[-1:])
    return [value for value in roles if value in needed]


def _check_names(plan: Plan, inputs: Sequence[GraphInput], outputs: Sequence[str]) -> None:
    reserved = plan.reserved_names()
    for each in inputs:
        if each.obstacle:
            raise ExportError(each.obstacle)
        if (each.dense or each.pooled) and each.name in reserved:
            raise ExportError(
                f"the graph needs an input {each.name!r}, but the server would take that name for "
                "a feature, or its ids or lengths; rename the parameter or the feature"
            )
        if each.dense and each.dense.dtype not in _DENSE_TYPES:
            raise ExportError(
                f"dense input {each.name!r} is {each.dense.dtype}, and a request can bring only "
                + ", ".join(str(dtype).removeprefix("torch.") for dtype in _DENSE_TYPES)
            )
    for name, count in Counter([*(each.name for each in inputs), *outputs]).items():
        if count > 1:
            raise ExportError(
                f"{count} of the graph's inputs and outputs would be named {name!r}; rename an "
                "output, a parameter or a feature"
            )


def _separate_outputs(graph: ir.Graph) -> None:
    """Makes each output a value of its own, since it needs a name of its own."""
    for position, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:position]:
            graph.append(node := ir.node("Identity", [value]))
            node.outputs[0].shape, node.outputs[0].type = value.shape, value.type
            graph.outputs[position] = node.outputs[0]


def _name_values(graph: ir.Graph, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Also removes the stack traces, which have local paths in them."""
    public = dict(zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True))
    prefix = "/"
    while any(name.startswith(prefix) for name in public.values()):
        prefix += "/"
    for number, value in enumerate(_values(graph)):
        value.name = public.get(value, f"{prefix}{number}")
        value.metadata_props.clear()
        value.doc_string = None
        if value.const_value is not None:
            value.const_value.metadata_props.clear()
    for number, node in enumerate(graph.all_nodes()):
        scopes = re.findall(
            r"'model\.([^']+)'", node.metadata_props.get("pkg.torch.onnx.name_scopes", "")
        )
        node.name = "/".join([*scopes[-1:], f"{node.op_type}_{number}"])
        node.metadata_props.clear()
        node.doc_string = None
    for each in (graph, *graph.subgraphs()):
        each.metadata_props.clear()
        each.doc_string = None
