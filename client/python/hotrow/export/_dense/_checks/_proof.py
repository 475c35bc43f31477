"""Checks that a written checkpoint and graph give the model's outputs, before either is used."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hotrow._arrays import Array
from hotrow._packed import ExportError
from hotrow._packed_lookup import FlatBags
from hotrow.export._dense import _borrowing
from hotrow.export._dense._arguments import Arguments, Batch
from hotrow.export._dense._checks._packed_scoring import PackedScoring, Request
from hotrow.export._dense._checks._probes import PROBES, Probe, Prober
from hotrow.export._dense._checks._runtime import Feeds, Session
from hotrow.export._dense._inputs import GraphInput
from hotrow.export._dense._plan import Plan
from hotrow.export._dense._resampling import whole_example
from hotrow.export._layers import Untyped

TOLERANCE = 1e-5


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

    def _outputs(self, batch: Batch) -> dict[str, Array]:
        with _borrowing.evaluating(self._model), _StableSorting():
            outputs = self._arguments.call(batch.clone())
        return {name: each.numpy(force=True) for name, each in outputs.items()}

    def _compare(
        self, scoring: PackedScoring, batch: Batch, expected: dict[str, Array], what: str
    ) -> None:
        feeds = scoring.feeds(self._request(batch))
        where = f"{self._label}: the server would not give its outputs for {what}"
        try:
            actual = scoring.session.run(feeds)
        except Exception as error:
            # Attention and the like cannot be run on a length of 0, and such a request just fails.
            if any(0 in batch[each].shape for each in batch.tensors if each.free_axes):
                return
            raise ExportError(f"{where}: {_borrowing.summary(error)}") from error
        if list(actual) != list(expected):
            raise ExportError(f"{where}: the model gives {list(expected)}, not {list(actual)}")
        for name, wanted in expected.items():
            got = actual[name]
            if got.squeeze().shape != wanted.squeeze().shape or (
                got.shape != wanted.shape and got.ndim <= wanted.ndim
            ):
                raise ExportError(
                    f"{where}: {name!r} is {wanted.shape} in the model, "
                    f"and {got.shape} in the graph"
                )
            wanted = wanted.reshape(got.shape)  # The graph keeps what `squeeze()` takes by chance.
            if (wrong := differs(wanted, got)).any():
                wrong = differs(wanted, got, self._noise(scoring.session, feeds, name, got))
            if wrong.any():
                place = tuple(np.argwhere(wrong)[0].tolist())
                raise ExportError(
                    f"{where}: {name}{list(place)} is {wanted[place]:.7g} in the model, and "
                    f"{got[place]:.7g} in the graph"
                )

    def _noise(self, session: Session, feeds: Feeds, name: str, output: Array) -> Array:
        """Returns how much an output may be changed by rounding alone.

        Where large terms cancel, neither the model nor the graph is good to 1e-5. That is measured
        by changing the graph's inputs in their last bits.
        """
        generator = torch.Generator().manual_seed(1)

        def shaken(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.dtype != torch.float32:
                return tensor
            steps = torch.randint(-2, 3, tensor.shape, generator=generator).to(tensor.device)
            steps *= tensor != tensor.round()  # A whole number is exact, and may be an id.
            return tensor * (1 + steps * self._rounding)

        runs = [session.run({key: shaken(each) for key, each in feeds.items()}) for _ in range(8)]
        changes = [
            np.abs(run[name].astype("f8") - output)
            for run in runs
            if run[name].shape == output.shape
        ]
        noise: Array = np.nan_to_num(np.max(changes or [0], axis=0), posinf=0)
        if output.dtype.kind == "f":  # By chance, no run may have rounded an element otherwise.
            noise = np.maximum(noise, np.quantile(noise, 0.9))
        return 8 * noise

    def _request(self, batch: Batch) -> Request:
        bags: dict[str, FlatBags] = {}
        for feature in self._plan.features:
            source = feature.source
            if feature.input not in bags or source.weights:
                weights = source.weights.take(batch).flatten() if source.weights else None
                bags[feature.input] = FlatBags(
                    source.take(batch).flatten().long().numpy(force=True),
                    source.lengths(batch).numpy(force=True),
                    None if weights is None else weights.float().numpy(force=True),
                )
        dense = {each.name: each.make(batch) for each in self._inputs if each.dense}
        return Request(batch.samples, bags, dense)


class _StableSorting(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Keeps equal values in their order, as ONNX does. torch may put them in any."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __torch_dispatch__(
        self, func: Untyped, types: object, args: Untyped = (), kwargs: Untyped = None
    ) -> object:
        aten, kwargs = torch.ops.aten, kwargs or {}
        if func in (aten.sort.default, aten.sort.stable):
            options = dict(zip(["dim", "descending"], args[1:], strict=False)) | kwargs
            return aten.sort.stable(args[0], **options | {"stable": True})
        result = func(*args, **kwargs)
        if func is aten.topk.default and args[0].ndim:
            dim, largest = (*args[2:], *(-1, True)[len(args) - 2 :])[:2]
            ordered = args[0].sort(dim=dim, descending=largest, stable=True)
            return tuple(each.narrow(dim, 0, args[1]).contiguous() for each in ordered)
        return result


def differs(expected: Array, actual: Array, noise: Array | float = 0) -> Array:
    """Compares each element. Where the model has no number to give, the graph may give any."""
    if expected.dtype.kind != "f":
        unequal: Array = (expected != actual) & (np.asarray(noise) == 0)
        return unequal
    allowed = TOLERANCE * np.maximum(1, np.abs(np.nan_to_num(expected, posinf=0, neginf=0))) + noise
    with np.errstate(invalid="ignore"):
        close = (actual == expected) | (np.abs(actual - expected) <= allowed)
    wrong: Array = ~close & ~np.isnan(expected)
    return wrong
