"""Checks that a written checkpoint and graph give the model's outputs, before either is used."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from hotrow._packed import ExportError
from hotrow.export._dense import _borrowing
from hotrow.export._dense._arguments import Arguments, Batch
from hotrow.export._dense._checks._agreement import Outputs, differs, disagreement, rounding_noise
from hotrow.export._dense._checks._packed_scoring import PackedScoring
from hotrow.export._dense._checks._probes import PROBES, Probe, Prober
from hotrow.export._dense._checks._reference import outputs_of, request_for
from hotrow.export._dense._inputs import GraphInput
from hotrow.export._dense._plan import Plan
from hotrow.export._dense._resampling import whole_example


class Proof:
    def __init__(
        self, model: torch.nn.Module, plan: Plan, arguments: Arguments, inputs: Sequence[GraphInput]
    ) -> None:
        self._model = model
        self._plan = plan
        self._arguments = arguments
        self._inputs = inputs
        self._label = _borrowing.label("", model)
        # A table of fp16 is pooled in fp16 by the model, and in fp32 by the server.
        types = [each.dtype for layer in plan.layers for each in layer.module.parameters()]
        self._rounding = max(torch.finfo(each).eps for each in [torch.float32, *types])

    def check(self, checkpoint: Path, graph: Path) -> None:
        scoring = PackedScoring(checkpoint, graph)
        example = self._arguments.example
        self._check_stateless(example)
        self._compare(
            scoring, whole_example(self._arguments), self._outputs(example), "the example"
        )
        prober = Prober(self._plan, self._arguments)
        for probe in PROBES:
            self._try(scoring, prober, probe)

    def _check_stateless(self, batch: Batch) -> None:
        with _borrowing.evaluating(self._model):
            first, second = (self._arguments.call(batch.clone()) for _ in range(2))
        for name, output in first.items():
            again = second[name].numpy(force=True)
            if output.shape != again.shape or differs(output.numpy(force=True), again).any():
                raise ExportError(
                    f"{self._label}: its {name!r} differs when it is called again, and the server "
                    "keeps nothing from one request to the next"
                )

    def _try(self, scoring: PackedScoring, prober: Prober, probe: Probe) -> None:
        failure = None
        for batch in prober.batches(probe):
            try:
                expected = self._outputs(batch)
            except Exception as error:
                failure = error
                continue
            bags = "" if probe.bags in ("mixed", "same") else f" with {probe.bags} bags"
            self._compare(scoring, batch, expected, f"a batch of {probe.samples}{bags}")
            if np.mean([np.isfinite(each).mean() for each in expected.values() if each.size]) > 0.5:
                return
            failure = ValueError("most of its outputs are not finite")
        # A model need not take unusual bags, and `squeeze()` breaks many for a lone sample.
        if failure and probe.bags == "mixed" and probe.samples > 1:
            reason = (
                f"it fails on {probe.samples} of the example's samples, so the graph cannot be "
                f"checked: {_borrowing.summary(failure)}"
            )
            raise _borrowing.blamed(self._model, failure, reason) from failure

    def _outputs(self, batch: Batch) -> Outputs:
        return outputs_of(self._model, lambda: self._arguments.call(batch.clone()))

    def _compare(self, scoring: PackedScoring, batch: Batch, expected: Outputs, what: str) -> None:
        feeds = scoring.feeds(request_for(batch, self._plan, self._inputs))
        where = f"{self._label}: the server would not give its outputs for {what}"
        try:
            actual = scoring.session.run(feeds)
        except Exception as error:
            # Attention and the like cannot be run on a length of 0, and such a request just fails.
            if any(0 in batch[each].shape for each in batch.tensors if each.free_axes):
                return
            raise ExportError(f"{where}: {_borrowing.summary(error)}") from error
        noise = partial(rounding_noise, scoring.session.run, feeds, self._rounding)
        if fault := disagreement(expected, actual, noise):
            raise ExportError(f"{where}: {fault}")
