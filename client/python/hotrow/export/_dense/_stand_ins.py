"""Turns a model into a function of a graph's inputs, by standing in for its embedding modules."""

import sys
from collections.abc import Hashable, Iterator, Mapping
from functools import partial

import torch

from hotrow.export._dense._arguments import Arguments, Batch
from hotrow.export._dense._borrowing import LayerError
from hotrow.export._dense._inputs import SAMPLES, GraphInputs, rows_of
from hotrow.export._dense._plan import Lookup, Plan
from hotrow.export._dense._portable import portable_operations
from hotrow.export._dense._survey import CollectionCall, keyed_parts
from hotrow.export._layers import Layer, Untyped

_Given = Mapping[Hashable, torch.Tensor]


class DenseModule(torch.nn.Module):
    """Takes a tensor for each of `inputs`. Call it within `evaluating`, to undo its changes."""

    def __init__(
        self, model: torch.nn.Module, plan: Plan, arguments: Arguments, inputs: GraphInputs
    ) -> None:
        super().__init__()
        self.model = model
        self._parts = _Parts(plan, arguments, inputs)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.outputs(tensors).values())

    def outputs(self, tensors: tuple[torch.Tensor, ...]) -> dict[str, torch.Tensor]:
        with portable_operations(self.model):
            return self._parts.run(tensors)


class _Parts:
    def __init__(self, plan: Plan, arguments: Arguments, inputs: GraphInputs) -> None:
        self._plan = plan
        self._arguments = arguments
        self._roles = list(inputs.by_role)
        self._sized = next(
            role for role, each in inputs.by_role.items() if each.symbols.get(0) == SAMPLES
        )

    def run(self, tensors: tuple[torch.Tensor, ...]) -> dict[str, torch.Tensor]:
        given = dict(zip(self._roles, tensors, strict=True))
        batch = self._batch(given)
        lookups = iter(self._plan.lookups)
        for layer in self._plan.swapped:
            vars(layer.module)["forward"] = partial(_answer, layer, lookups, given, batch)
        return self._arguments.call(batch, keyed_parts)

    def _batch(self, given: _Given) -> Batch:
        example = self._arguments.example
        batch = Batch(given[self._sized].shape[0], {}, {})
        for bags in example.lengths:
            fixed = None if bags.length is None else torch.full([batch.samples], bags.length)
            batch.lengths[bags] = given[bags] if fixed is None else fixed
        for field in self._arguments.fields:
            if field.follows_from_lengths:
                continue
            # A copy, since the model may change an argument, and a graph cannot change its input.
            tensor = given[field].to(field.dtype, copy=True)
            rest = example[field].shape[1:]
            if field.bags and field.bags.length:
                tensor = tensor.flatten(0, 1)
            elif field.rows == "sample" and tensor.ndim != 1 + len(rest):
                tensor = tensor.reshape(batch.samples, *rest)
            batch.tensors[field] = tensor
        return batch


def _answer(
    layer: Layer,
    lookups: Iterator[Lookup],
    given: _Given,
    batch: Batch,
    *args: Untyped,
    **kwargs: Untyped,
) -> object:
    lookup = next(lookups, None)
    if lookup is None or lookup.call.layer is not layer:
        raise LayerError(
            "the model does not call its embedding modules in the same order each time"
        )
    rows = [given[features].clone() for features in rows_of(lookup)]
    if isinstance(lookup.call, CollectionCall):
        return _collection_result(lookup, lookup.call, rows, batch)

    ids: torch.Tensor = args[0] if args else kwargs["input"]
    source = lookup.features[0].source
    # Each comparison and reshaping also ties the trace to sizes at which the model looks up these
    # same ids: `ids[:, :50]` is all of them only while there are at most 50.
    if lookup.features[0].table.pooling != "none":
        if ids.numel() != source.take(batch).numel():
            raise LayerError("it looks up other ids at another size")
        return rows[0]
    if source.is_jagged:
        return rows[0].reshape(*ids.shape, rows[0].shape[-1])
    joined = torch.cat([each[:, at] for each, at in zip(rows, lookup.columns, strict=True)], dim=1)
    sizes = list(ids.shape)
    shape = [sizes.pop(lookup.axis), *sizes, joined.shape[-1]]
    return joined.reshape(shape).movedim(0, lookup.axis)


def _collection_result(
    lookup: Lookup, call: CollectionCall, rows: list[torch.Tensor], batch: Batch
) -> object:
    torchrec = sys.modules["torchrec"]
    is_managed = isinstance(call.result, tuple)
    real = call.result[0] if is_managed else call.result
    if lookup.features[0].table.pooling != "none":
        result = torchrec.KeyedTensor(list(lookup.keys), list(real.length_per_key()), rows[0])
    else:
        result = {}
        for key, feature, values in zip(lookup.keys, lookup.features, rows, strict=True):
            ids = call.keyed.parts[feature.input].build(batch)
            indices = None  # The collection's `need_indices` returns the ids as weights.
            if real[key].weights_or_none() is not None:
                indices = _MappedIds() if is_managed else ids.values()
            result[key] = torchrec.JaggedTensor(values.flatten(0, -2), indices, ids.lengths())
    if is_managed:
        return result, None if call.result[1] is None else _MappedIds()
    return result


class _MappedIds:
    """Stands for the row numbers that a managed-collision collection returns."""

    def __getattr__(self, name: object) -> object:
        raise LayerError(
            "it uses a managed collection's mapped ids, which the server keeps to itself"
        )

    __getitem__ = __getattr__
