"""Exports all of a model but its tables as an ONNX graph. docs/export-dense.md has the rules.

The model is first run as it is, and watched, to learn which arguments each embedding module looks
up (_survey, _sources, _sizes). That settles the features (_plan) and the graph's inputs (_inputs).
It is then traced with a stand-in for each of those modules (_stand_ins, _tracing, _finishing).
Nothing in those steps is trusted: _checks runs the files that were written against the model.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import onnx_ir as ir
import torch

from hotrow._packed import ExportError
from hotrow.export import _file_check, _graph_file
from hotrow.export._contents import Contents
from hotrow.export._dense import _borrowing, _finishing, _sizes, _tracing
from hotrow.export._dense._arguments import Arguments
from hotrow.export._dense._checks import _independence
from hotrow.export._dense._checks._probes import Prober
from hotrow.export._dense._checks._proof import Proof
from hotrow.export._dense._checks._runtime import Session
from hotrow.export._dense._checks._served import LookUp, Score, served_disagreement
from hotrow.export._dense._inputs import GraphInputs
from hotrow.export._dense._plan import Plan
from hotrow.export._dense._survey import Survey, survey
from hotrow.export._layers import Layer

_OUTPUT_TYPES = (torch.float32, torch.int64, torch.int32, torch.bool)


def contents_of(model: object, layers: Sequence[Layer], example: object) -> Contents:
    model = _as_module(model)
    with _borrowing.isolated():
        plan, arguments, surveyed = _divide(model, layers, example)
        inputs, program = _trace(model, plan, arguments, surveyed)

        onnx = _tracing.translate(model, program)
        kept = _finishing.finish(onnx, plan, list(inputs.by_role.values()), list(surveyed.outputs))
        encoded = _encode(model, onnx)
        graph = _graph_file.seal(
            encoded,
            {each.name: each.pooled for each in kept if each.pooled},
            _independence.is_shown(encoded, kept, Prober(plan, arguments)),
        )
    proof = Proof(model, plan, arguments, kept)
    return Contents(plan.tables, graph, partial(_check, plan, proof), plan.layers)


def check_served(
    model: object, layers: Sequence[Layer], example: object, look_up: LookUp, score: Score
) -> str | None:
    """Describes how a server's scores for the example differ from the model's, if they do."""
    model = _as_module(model)
    with _borrowing.isolated():
        plan, arguments, _ = _divide(model, layers, example)
        return served_disagreement(model, plan, arguments, look_up, score)


def _as_module(model: object) -> torch.nn.Module:
    if not isinstance(model, torch.nn.Module):
        raise TypeError("with an example, give the one module whose forward takes it")
    return model


def _divide(
    model: torch.nn.Module, layers: Sequence[Layer], example: object
) -> tuple[Plan, Arguments, Survey]:
    """Finds which lookups the server does, and which sizes may vary."""
    arguments = Arguments(model, example)
    _sizes.find_rows(arguments, survey(model, layers, arguments, arguments.example))
    surveyed = survey(model, layers, arguments, _sizes.batch_to_trace(model, arguments))
    _check_outputs(surveyed)
    plan = Plan(layers, surveyed)
    sources = [feature.source for feature in plan.features]
    _sizes.free_padded_axes(model, arguments, surveyed.batch, sources)
    return plan, arguments, surveyed


def _check_outputs(surveyed: Survey) -> None:
    for name, output in surveyed.outputs.items():
        if output.dtype not in _OUTPUT_TYPES:
            raise ExportError(
                f"output {name!r} is {output.dtype}; return float32, int64, int32 or bool"
            )


def _trace(
    model: torch.nn.Module, plan: Plan, arguments: Arguments, surveyed: Survey
) -> tuple[GraphInputs, torch.export.ExportedProgram]:
    """If the trace does not hold at every padded length, it is made again for the example's."""
    while True:
        inputs = GraphInputs(plan, arguments)
        try:
            return inputs, _tracing.trace(model, plan, arguments, inputs, surveyed.batch)
        except ExportError:
            if not any(field.free_axes for field in arguments.fields):
                raise
        for field in arguments.fields:
            field.free_axes.clear()


def _encode(model: torch.nn.Module, onnx: ir.Model) -> bytes:
    """Returns the graph's bytes, if ONNX Runtime loads them."""
    constants = [each.const_value for each in onnx.graph.initializers.values()]
    _graph_file.check_size(sum(each.nbytes for each in constants if each is not None))
    onnx.producer_name, onnx.producer_version = "hotrow", None
    encoded: bytes = ir.to_proto(onnx).SerializeToString(deterministic=True)
    try:
        Session(encoded)
    except Exception as error:
        # `_finishing` has named each node after its layer.
        named = [node.name for node in onnx.graph if node.name and node.name in str(error)]
        layer = _borrowing.label_at(model, max(named, key=len, default="").rpartition("/")[0])
        reason = f"ONNX Runtime cannot run it: {_borrowing.summary(error)}"
        raise ExportError(f"{layer}: {reason}") from error
    return encoded


def _check(plan: Plan, proof: Proof, checkpoint: Path, graph: Path | None) -> None:
    assert graph is not None
    with _borrowing.isolated():
        _file_check.check_file(plan.layers, checkpoint)
        proof.check(checkpoint, graph)
