"""Traces the dense half with variable sizes, and translates it to ONNX."""

import re
from collections.abc import Sequence

import onnx_ir as ir
import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from hotrow._packed import ExportError
from hotrow.export._dense import _arithmetic, _borrowing, _portable
from hotrow.export._dense._arguments import Arguments, Batch
from hotrow.export._dense._inputs import GraphInput, GraphInputs
from hotrow.export._dense._plan import Plan
from hotrow.export._dense._stand_ins import DenseModule

_OPSET = 18


def trace(
    model: torch.nn.Module, plan: Plan, arguments: Arguments, inputs: GraphInputs, batch: Batch
) -> torch.export.ExportedProgram:
    listed = list(inputs.by_role.values())
    names = dict.fromkeys(name for each in listed for name in each.symbols.values())
    # Unlike Dim.AUTO, a named Dim fails the trace unless it holds for every size.
    dims = {name: torch.export.Dim(f"size_{i}") for i, name in enumerate(names)}
    shapes = tuple({axis: dims[name] for axis, name in each.symbols.items()} for each in listed)
    with _borrowing.evaluating(model):
        for layer in plan.swapped:
            _hide_script_objects(layer.module)
        try:
            return torch.export.export(
                DenseModule(model, plan, arguments, inputs),
                tuple(each.make(batch).clone() for each in listed),
                dynamic_shapes=(shapes,),
                strict=False,
            )
        except Exception as error:
            raise _borrowing.blamed(model, error, _why_untraceable(error, listed)) from error


def _hide_script_objects(module: torch.nn.Module) -> None:
    """torch.export fails on those that FBGEMM's modules hold, even if they are never used."""
    for attributes in map(vars, module.modules()):
        for name, value in attributes.items():
            if isinstance(value, torch.ScriptObject):
                attributes[name] = None


def _why_untraceable(error: Exception, inputs: Sequence[GraphInput]) -> str:
    if isinstance(error, GuardOnDataDependentSymNode):
        return (
            "its Python code depends on a tensor's values, and a graph would keep only the "
            "example's path; use tensor operations, such as torch.where"
        )
    if violated := re.search(r"Constraints violated \(.*?size_(\d+)", str(error)):
        names = list(dict.fromkeys(name for each in inputs for name in each.symbols.values()))
        name = names[int(violated[1])]
        owner = next(each.name for each in inputs if name in each.symbols.values())
        size = "the batch size" if name == "samples" else f"the number of ids in {owner!r}"
        return (
            f"its code fixes or limits {size}, or branches on it, and the server needs it to vary"
        )
    return f"torch.export cannot trace it: {_borrowing.summary(error)}"


def translate(model: torch.nn.Module, program: torch.export.ExportedProgram) -> ir.Model:
    _portable.guard_attention(program.graph_module)
    try:
        program = _arithmetic.rewritten(program)
        result = torch.onnx.export(
            program, dynamo=True, opset_version=_OPSET, optimize=False, verbose=False
        )
    except Exception as error:
        raise _untranslatable(model, error) from error
    assert result is not None
    return result.model


def _untranslatable(model: torch.nn.Module, error: BaseException) -> ExportError:
    """Finds the operation that failed, and its layer, in the exporter's frames."""
    path, operation = "", "it"
    while True:
        frame = error.__traceback__
        while frame:
            if isinstance(node := frame.tb_frame.f_locals.get("node"), torch.fx.Node):
                stack = [each for each, _ in node.meta.get("nn_module_stack", {}).values()]
                path, operation = (
                    stack[-1].removeprefix("model.") if stack else "",
                    str(node.target),
                )
            frame = frame.tb_next
        if error.__cause__ is None:
            break
        error = error.__cause__
    return ExportError(
        f"{_borrowing.label_at(model, path)}: {operation} cannot be translated to ONNX: "
        + _borrowing.summary(error)
    )
