"""Runs a model once, and records what each of its embedding modules is called with."""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from hotrow.export import _layers
from hotrow.export._dense import _borrowing
from hotrow.export._dense._arguments import Arguments, Batch, Field, Keyed, real_keyed
from hotrow.export._dense._borrowing import LayerError
from hotrow.export._dense._watcher import Watcher, storage_of
from hotrow.export._layers import Layer, Untyped


@dataclass(frozen=True)
class PlainCall:
    """A call of an nn.Embedding or nn.EmbeddingBag.

    `ids`, `offsets` and `weights` have the Watcher's numbers, or are None for what was computed.
    """

    layer: Layer
    ids: torch.Tensor | None
    offsets: torch.Tensor | None = None
    weights: torch.Tensor | None = None
    is_weighted: bool = False
    lengths: torch.Tensor | None = None  # Of the bags, if the module pools.


@dataclass(frozen=True)
class CollectionCall:
    layer: Layer
    keyed: Keyed
    result: Untyped


Call = PlainCall | CollectionCall


@dataclass(frozen=True)
class Survey:
    batch: Batch
    calls: list[Call]
    outputs: dict[str, torch.Tensor]
    first_numbers: dict[Field, int]
    read: set[int]  # The storages that were read outside the embedding modules.

    def locate(self, number: int) -> tuple[Field, int]:
        """Returns the field that has the element with this number, and the element's place."""
        field = [each for each, first in self.first_numbers.items() if first <= number][-1]
        return field, number - self.first_numbers[field]

    def whole_field(self, numbers: torch.Tensor | None) -> Field | None:
        """Returns the field whose elements these are, if they are all of them and in order."""
        if numbers is None or not numbers.numel():
            return None
        field, _ = self.locate(int(numbers.flatten()[0]))
        every = torch.arange(self.batch[field].numel()) + self.first_numbers[field]
        return field if torch.equal(numbers.flatten(), every) else None


def keyed_parts(keyed: Keyed, batch: Batch) -> Untyped:
    from hotrow.export._dense._keyed import KeyedParts  # It imports TorchRec.

    return KeyedParts.of(keyed, batch)


def tensors_of(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    """Yields the parameters and buffers. TorchRec's modules override the usual ways to ask."""
    for each in module.modules():
        held = [*each._parameters.values(), *each._buffers.values()]
        yield from (tensor for tensor in held if tensor is not None and tensor.numel())


def storages_of(layer: Layer) -> set[int]:
    return set(map(storage_of, tensors_of(layer.module)))


def survey(
    model: torch.nn.Module, layers: Sequence[Layer], arguments: Arguments, batch: Batch
) -> Survey:
    given = batch.clone()
    given.tensors = {field: given[field] for field in arguments.fields}
    watcher = Watcher(given.tensors, list(tensors_of(model)))
    calls: list[Call] = []

    def record(
        layer: Layer, forward: Callable[..., object], *args: Untyped, **kwargs: Untyped
    ) -> object:
        with watcher.paused():
            if layer.forward is _layers.run_collection:
                keyed = _unaltered(watcher, given, *args, **kwargs)
                result = forward(real_keyed(keyed, batch))
                calls.append(CollectionCall(layer, keyed, result))
            elif layer.forward is _layers.run_tbe:
                raise LayerError(
                    "the server cannot tell which features its indices and offsets stand for; "
                    "use it through a quantised TorchRec collection"
                )
            elif any(each.dtype == torch.float64 for each in layer.module.parameters()):
                raise LayerError("its rows are float64; export the model in float32")
            else:
                result = forward(*args, **kwargs)
                calls.append(_plain_call(watcher, layer, *args, **kwargs))
        return result

    seeds = _other_seeds()
    with _borrowing.evaluating(model):
        for layer in layers:
            vars(layer.module)["forward"] = partial(record, layer, layer.module.forward)
        try:
            with watcher:
                outputs = arguments.call(given, keyed_parts)
            if _other_seeds() != seeds:
                raise LayerError("it draws random numbers even in evaluation mode")
        except Exception as error:
            reason = f"running it on the example failed: {_borrowing.summary(error)}"
            raise _borrowing.blamed(model, error, reason) from error
    return Survey(batch, calls, outputs, watcher.first_numbers, watcher.read)


def _other_seeds() -> object:
    _, key, position, *_ = np.random.get_state()  # noqa: NPY002
    return random.getstate(), bytes(np.asarray(key)), position


def _plain_call(
    watcher: Watcher,
    layer: Layer,
    input: torch.Tensor,
    offsets: torch.Tensor | None = None,
    per_sample_weights: torch.Tensor | None = None,
) -> PlainCall:
    if layer.forward is _layers.run_embedding:
        return PlainCall(layer, watcher.numbers(input))
    if offsets is None:
        lengths = torch.full(input.shape[:1], input.shape[1])
    else:
        end = [] if layer.module.include_last_offset else [len(input)]
        lengths = torch.tensor(offsets.tolist() + end).diff()
    return PlainCall(
        layer,
        watcher.numbers(input),
        None if offsets is None else watcher.numbers(offsets),
        None if per_sample_weights is None else watcher.numbers(per_sample_weights),
        per_sample_weights is not None,
        lengths,
    )


def _unaltered(
    watcher: Watcher, given: Batch, features: Untyped, *_: object, **__: object
) -> Keyed:
    """Returns the argument that a collection is called with, unless the model has changed it."""
    from hotrow.export._dense._keyed import ALTERED, KeyedParts

    if not isinstance(features, KeyedParts):
        is_keyed = isinstance(features, sys.modules["torchrec"].KeyedJaggedTensor)
        raise LayerError(ALTERED if is_keyed else "it must be called with a KeyedJaggedTensor")
    forms = {key: features.form.parts[key] for key in features.parts}
    for key, form in forms.items():
        part = features[key]
        if (
            part.values() is not given[form.values]
            or part.weights_or_none() is not (form.weights and given[form.weights])
            or not torch.equal(part.lengths().long().cpu(), given.lengths[form.bags])
        ):
            raise LayerError(ALTERED)
    if any(map(watcher.was_written, features.held_tensors())):
        raise LayerError(ALTERED)
    return Keyed(forms)
