"""The two sides of a check: what a caller sends for a batch, and what the model gives for it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hotrow._packed_lookup import FlatBags
from hotrow.export._dense import _borrowing
from hotrow.export._dense._arguments import Batch
from hotrow.export._dense._checks._agreement import Outputs
from hotrow.export._dense._inputs import GraphInput
from hotrow.export._dense._plan import Plan
from hotrow.export._layers import Untyped


@dataclass(frozen=True)
class Request:
    samples: int
    bags: Mapping[str, FlatBags]
    dense: Mapping[str, torch.Tensor]


def request_for(batch: Batch, plan: Plan, inputs: Iterable[GraphInput]) -> Request:
    bags: dict[str, FlatBags] = {}
    for feature in plan.features:
        source = feature.source
        if feature.input not in bags or source.weights:
            weights = source.weights.take(batch).flatten() if source.weights else None
            bags[feature.input] = FlatBags(
                source.take(batch).flatten().long().numpy(force=True),
                source.lengths(batch).numpy(force=True),
                None if weights is None else weights.float().numpy(force=True),
            )
    dense = {each.name: each.make(batch) for each in inputs if each.dense}
    return Request(batch.samples, bags, dense)


def outputs_of(model: torch.nn.Module, call: Callable[[], Mapping[str, torch.Tensor]]) -> Outputs:
    """Returns what `call`, which runs the model, gives in evaluation mode."""
    with _borrowing.evaluating(model), _StableSorting():
        outputs = call()
    return {name: each.numpy(force=True) for name, each in outputs.items()}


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
