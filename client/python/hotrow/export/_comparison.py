"""Compares an embedding module's own answers with those of a file or a server."""

from collections.abc import Iterator, Mapping
from itertools import starmap
from typing import Protocol

import numpy as np
import torch

from hotrow._arrays import Array
from hotrow._packed import PackedTable
from hotrow._packed_lookup import PADDING, FlatBags
from hotrow.export import _samples
from hotrow.export._layers import Inputs, Layer
from hotrow.export._rounding import MismatchError, conversion_error

# This is twice the server's own error bound, because the module rounds too.
_SUMMING_ERROR = 2e-5
_FP32_ROUNDING = 2**-24


class LookupSource(Protocol):
    """A file or a server that should give a layer's answers."""

    def lookup(self, table: PackedTable, name: str, bags: FlatBags) -> Array: ...
    def precision(self, table: PackedTable, name: str) -> str: ...
    def takes_weights(self, table: PackedTable, name: str) -> bool: ...


def needs_weights(layer: Layer) -> bool:
    return any(table.weights == "required" for table in layer.tables)


class Comparison:
    """Compares a layer with `served`. Each check raises a MismatchError if their answers differ."""

    def __init__(self, layer: Layer, served: LookupSource) -> None:
        self._layer = layer
        self._served = served
        self._largest: dict[str, float] = {}  # Each table's largest value so far.

    def check_samples(self) -> None:
        layer = self._layer
        if not needs_weights(layer):
            self.check(_samples.sample_inputs(layer, weighted=False))
        if needs_weights(layer) or all(starmap(self._served.takes_weights, layer.features)):
            self.check(_samples.sample_inputs(layer, weighted=True))

    def check(self, inputs: Inputs) -> None:
        """Compares the answers for `inputs`, which may be any of the layer's, with any bags.

        Each id is first compared alone, allowing for the served precision. A bag may then differ
        only by as much as its ids did, so a coarse precision cannot hide a fault in pooling.
        """
        layer = self._layer
        alone = {
            name: _samples.one_per_bag(
                np.unique(bags.ids[bags.ids != PADDING]), needs_weights(layer)
            )
            for name, bags in inputs.items()
        }
        for (table, name, rows, rounding), (*_, expected, _) in zip(
            _answers(layer, alone), _answers(layer, inputs), strict=True
        ):
            ids = alone[name]
            errors = self._check_alone(table, name, ids, rows, rounding) if len(ids.ids) else rows
            magnitudes = np.abs(rows).max(axis=1, keepdims=True)
            # The module may round at each addition, in fp32, and again to its own type.
            summing = _FP32_ROUNDING * inputs[name].lengths.max(initial=0) + 4 * rounding.eps
            errors = errors + summing * magnitudes
            _compare_bags(table, name, inputs[name], expected, self._served, ids.ids, errors)

    def _check_alone(
        self, table: PackedTable, name: str, ids: FlatBags, rows: Array, rounding: torch.finfo
    ) -> Array:
        """Compares the ids one by one, and returns the error to allow for each in a bag."""
        magnitudes = np.abs(rows).max(axis=1, keepdims=True)
        largest = self._largest[table.name] = max(
            self._largest.get(table.name, 0), magnitudes.max()
        )
        slack = (_SUMMING_ERROR + rounding.eps / 2) * magnitudes + rounding.tiny * rounding.eps
        precision = self._served.precision(table, name)
        actual = self._served.lookup(table, name, ids)
        allowed = slack + conversion_error(table, precision, magnitudes, largest)
        _check(table, name, ids, rows, actual, allowed)
        errors: Array = np.abs(actual - rows) + slack
        return errors


def _compare_bags(
    table: PackedTable,
    name: str,
    bags: FlatBags,
    expected: Array,
    served: LookupSource,
    ids: Array,
    errors: Array,
) -> None:
    """Compares whole bags. `errors` has the error to allow for each of `ids`."""
    actual = served.lookup(table, name, bags)
    padding = bags.ids == PADDING
    if table.pooling == "none":
        bags = _samples.one_per_bag(bags.ids[~padding], weighted=False)
        actual = actual[~padding] if len(actual) == len(padding) else actual[:0]
        allowed = errors[np.searchsorted(ids, bags.ids)]
    else:
        kept = bags.without(padding | (bags.ids == table.padding_id))
        weights = None if kept.weights is None or table.weights == "ignored" else abs(kept.weights)
        sizes = FlatBags(kept.ids, kept.lengths, weights)
        allowed = sizes.pool(errors[np.searchsorted(ids, kept.ids)], table.pooling)
    _check(table, name, bags, expected, actual, allowed)


def _answers(layer: Layer, inputs: Inputs) -> Iterator[tuple[PackedTable, str, Array, torch.finfo]]:
    """Yields the module's matrix for each feature of `inputs`, and its coarsest float type."""
    try:
        matrices = layer.answers(_as_module_takes(layer, inputs))
        for (table, name), matrix in zip(layer.features, matrices, strict=True):
            if name in inputs:
                bags = len(matrix) if table.pooling == "none" else len(inputs[name].lengths)
                types = [matrix.dtype, *(each.dtype for each in layer.module.parameters())]
                coarsest = max(map(torch.finfo, types), key=lambda each: each.eps)
                yield table, name, matrix[:bags].double().numpy(force=True), coarsest
    except Exception as error:  # Hooks can do anything.
        raise MismatchError(f"running it on sample ids failed: {error!r}") from error


def _as_module_takes(layer: Layer, inputs: Inputs) -> Mapping[str, FlatBags]:
    """Removes the id -1, which PyTorch refuses, and pads every input to the same number of bags."""
    count = max(1, *(len(bags.lengths) for bags in inputs.values()))
    weighted = any(bags.weights is not None for bags in inputs.values())
    nothing = _samples.one_per_bag(np.empty(0, np.int64), weighted)
    filled = {}
    for _, name in layer.features:
        bags = inputs.get(name, nothing)
        bags = bags.without(bags.ids == PADDING)
        lengths = np.pad(bags.lengths, (0, count - len(bags.lengths)))
        filled[name] = FlatBags(bags.ids, lengths, bags.weights)
    return filled


def _check(
    table: PackedTable, name: str, bags: FlatBags, expected: Array, actual: Array, allowed: Array
) -> None:
    where = f"feature {name!r} of table {table.name!r}"
    if expected.shape != actual.shape:
        raise MismatchError(f"{where}: the model gives {expected.shape}, and hotrow {actual.shape}")
    if (fits := np.abs(actual - expected) <= allowed).all():
        return
    bag, column = np.argwhere(~fits)[0]
    members = bags.bag_of_id == bag
    ids = np.array2string(bags.ids[members], threshold=12, separator=", ")
    weighted = bags.weights is not None and (bags.weights[members] != 1).any()
    raise MismatchError(
        f"{where}: for the {'weighted ' * bool(weighted)}ids {ids}, column {column} is "
        f"{expected[bag, column]:.7g} in the model, and {actual[bag, column]:.7g} in hotrow"
    )
