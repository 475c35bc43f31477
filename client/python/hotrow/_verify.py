"""Checks a running server against the live model that it should be serving."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import grpc
import numpy as np

from hotrow._arrays import Array
from hotrow._batch import Batch, Inputs, as_batch
from hotrow._client import CALLS_TO_REACH_ALL, Client, RpcError
from hotrow._packed import ExportError, PackedTable
from hotrow._packed_lookup import FlatBags
from hotrow._protocol import Embeddings, Feature, Model
from hotrow._reloads import ModelChangedError, find_clients_model, restart_if_model_changes
from hotrow._scores import Scores
from hotrow.export import _array_check, _gathering, _table
from hotrow.export._graph_file import MAX_TABLE_BYTES
from hotrow.export._rounding import MismatchError

if TYPE_CHECKING:
    from hotrow.export import Exportable, Modules
    from hotrow.export._dense._checks._reference import Request
    from hotrow.export._layers import Layer

_Reply = TypeVar("_Reply", Embeddings, Scores)


class VerificationError(ValueError):
    """The server does not give the model's answers."""


def verify(
    model: "Exportable",
    client: Client,
    batches: Iterable[Inputs] = (),
    *,
    example: object = None,
    exclude: Collection[str] = (),
    every_id: bool = False,
) -> int:
    """Checks that the server gives the answers of every embedding module in `model`.

    It tries sample ids (known, unknown, padded and weighted), and allows for the rounding of the
    precision that each table is served at. It returns the version that it checked, which is the
    one that the client pins, or else the server's default. If the model's weights or settings
    change meanwhile, it starts again.

    Args:
        model: What `export` takes. It is not changed.
        client: The client to call with. If it names no model, the server's default is checked.
        batches: Requests of your own to check as well.
        example: What `forward` takes, as for `export`. The server's scores for it are checked too.
        exclude: The paths of the modules that were left out of the export.
        every_id: Whether to check every id and key that the model has, and not only a sample.

    Raises:
        VerificationError: An answer differs, or the server lacks a table or refuses its ids.
        RpcError: The server did not answer.
    """
    return verify_ids(model, client, list(batches), example, exclude, None if every_id else {})


@restart_if_model_changes
def verify_ids(
    model: "Exportable",
    client: Client,
    batches: Sequence[Inputs],
    example: object,
    exclude: Collection[str],
    ids: Mapping[str, Array] | None,
) -> int:
    """Does what `verify` does, and checks these ids of each table. None means all that it has."""
    served = find_clients_model(client)
    arrays, modules = _gathering.split(model)
    if modules is None and (batches or example is not None):
        raise TypeError("batches or an example go with a module, and there are only Tables")
    try:
        for name, table in arrays.items():
            _check_array(_table.read_table(name, table), client, served, ids)
        if modules is not None:
            _check_modules(modules, client, served, batches, example, exclude, ids)
    except (MismatchError, ExportError, LookupError) as error:
        raise VerificationError(
            f"model {served.name!r}, version {served.version}: {error}"
        ) from None
    return served.version


def _check_array(
    table: PackedTable, client: Client, served: Model, ids: Mapping[str, Array] | None
) -> None:
    def look_up(feature: Feature, bags: FlatBags) -> Array:
        return lookup_feature(client, served, feature, bags)[feature.name]

    chosen = None if ids is None else ids.get(table.name, np.empty(0, np.int64))
    for name in table.inputs:
        feature = find_feature(served, table.name, name if table.features else None, table.source)
        _array_check.check_table(table, feature, partial(look_up, feature), chosen)


def _check_modules(
    model: "Modules",
    client: Client,
    served: Model,
    batches: Sequence[Inputs],
    example: object,
    exclude: Collection[str],
    ids: Mapping[str, Array] | None,
) -> None:
    from hotrow.export import _comparison, _modules, _samples  # They import torch.

    try:
        found = _modules.find_layers(model, bool(served.outputs), exclude)
    except ExportError as error:
        raise VerificationError(f"no server gives this model's answers: {error}") from None
    layers = [layer for layer in found if not _is_in_graph(layer, served)]
    if not layers:
        raise VerificationError("the model has no embedding module to check")
    server = _Server(client, served, layers)
    comparisons = [(layer, _comparison.Comparison(layer, server)) for layer in layers]
    for layer, comparison in comparisons:
        comparison.check_samples()
        weighted = _comparison.needs_weights(layer)
        if inputs := server.padding_of(layer, weighted):
            comparison.check(inputs)
        for each in (
            _samples.every_id(layer, weighted)
            if ids is None
            else _samples.chosen_ids(layer, ids, weighted)
        ):
            comparison.check(each)
    for batch in batches:
        bags = _bags_by_input(as_batch(batch))
        if unknown := bags.keys() - {feature.input for feature in served.features}:
            raise ValueError(f"the model has no features {sorted(unknown)}")
        for layer, comparison in comparisons:
            if inputs := server.inputs_of(layer, bags):
                comparison.check(inputs)
    if example is not None and (fault := _score_fault(model, found, example, client, served)):
        raise MismatchError(f"it does not give the model's scores: {fault}")


def _score_fault(
    model: "Modules", layers: Sequence["Layer"], example: object, client: Client, served: Model
) -> str | None:
    from hotrow.export import _dense  # It imports torch and ONNX's packages.

    if reason := served.scoring_error if served.outputs else "it has no dense half":
        return reason

    def look_up(table: PackedTable, name: str, bags: FlatBags) -> Array:
        feature = find_feature(served, table.name, name, table.source)
        return lookup_feature(client, served, feature, bags)[feature.name]

    def score(request: "Request") -> Scores:
        # The graph does not take an argument that the model ignores.
        taken = {each.name for each in served.dense_inputs}
        dense = {name: each for name, each in request.dense.items() if name in taken}
        return _pinned(partial(client.score, _batch_of(request.bags), dense), client, served)

    return _dense.check_served(model, layers, example, look_up, score)


def _is_in_graph(layer: "Layer", model: Model) -> bool:
    """Returns whether the exporter has kept the layer's table inside the model's dense half."""
    table = layer.tables[0]
    is_small = table.rows.count * table.rows.format.size <= MAX_TABLE_BYTES
    if not model.outputs or table.features or not is_small:
        return False
    try:
        find_feature(model, table.name, None, table.source)
    except LookupError:
        return True
    return False


def find_feature(model: Model, table: str, name: str | None, source: str = "") -> Feature:
    """Returns the feature by which the input `name` looks up `table`. None means any input.

    A table whose name collided with another's is served with its prefix, and one that a config
    renamed is known by the key of its tensor, `source`. Beside a dense half, modules that share
    their weights are features of one table.
    """
    fed = [feature for feature in model.features if name in (None, feature.input)]
    found = (
        [feature for feature in fed if feature.table == table]
        or [feature for feature in fed if source and feature.tensor == source]
        or [feature for feature in fed if feature.table.endswith(f".{table}")]
        or [feature for feature in fed if source and feature.tensor.endswith(f".{source}")]
        or [feature for feature in fed if model.outputs and name is None and feature.input == table]
    )
    if len({feature.table for feature in found}) != 1:
        raise LookupError(
            f"{'a feature' if name is None else f'feature {name!r}'} must look up one table "
            f"{table!r}, but in model {model.name!r} it looks up {[each.table for each in fed]}"
        )
    return found[0]


def lookup_feature(client: Client, model: Model, feature: Feature, bags: FlatBags) -> Embeddings:
    """Looks up one feature in that model. It raises what `_pinned` does."""
    batch = _batch_of({feature.input: bags})
    return _pinned(partial(client.lookup, batch, outputs=[[feature.name]]), client, model)


def _pinned(call: Callable[..., _Reply], client: Client, model: Model) -> _Reply:
    """Makes a call to that model, and accepts only a reply that has its fingerprint.

    Raises:
        LookupError: The server refuses the request.
        ModelChangedError: The server no longer answers with that model.
    """
    failure = ModelChangedError.of(client, model.name)
    for _ in range(CALLS_TO_REACH_ALL):
        try:
            answer = call(model=model.name, model_version=model.version, model_id=model.id)
        except RpcError as error:
            if error.code == grpc.StatusCode.INVALID_ARGUMENT:
                message = f"the server refuses what the model answers: {error.message}"
                raise LookupError(message) from None
            if error.code == grpc.StatusCode.FAILED_PRECONDITION:
                failure = ModelChangedError(error.target, error.code, error.message)
            elif error.code != grpc.StatusCode.NOT_FOUND:
                raise
        else:
            if answer.fingerprint == model.fingerprint:
                return answer
    raise failure


class _Server:
    def __init__(self, client: Client, model: Model, layers: Sequence["Layer"]) -> None:
        self._client = client
        self._model = model
        # A module that has no feature names, such as nn.Embedding, takes the server's.
        self._features = {
            (table.name, name): find_feature(
                model, table.name, name if table.features else None, table.source
            )
            for layer in layers
            for table, name in layer.features
        }

    def padding_of(self, layer: "Layer", weighted: bool) -> dict[str, FlatBags]:
        """Returns a bag of the padding id and id 0, for each input whose table has one."""
        return {
            name: FlatBags(
                np.array([int(text), 0]), np.array([2]), np.ones(2) if weighted else None
            )
            for table, name in layer.features
            if (text := self._features[table.name, name].padding_id)
        }

    def inputs_of(self, layer: "Layer", bags: dict[str, FlatBags]) -> dict[str, FlatBags]:
        """Returns the bags of a request that are for `layer`, under the layer's names for them."""
        served = {name: self._features[table.name, name].input for table, name in layer.features}
        return {name: bags[each] for name, each in served.items() if each in bags}

    def lookup(self, table: PackedTable, name: str, bags: FlatBags) -> Array:
        feature = self._features[table.name, name]
        return lookup_feature(self._client, self._model, feature, bags)[feature.name]

    def precision(self, table: PackedTable, name: str) -> str:
        return self._features[table.name, name].precision

    def takes_weights(self, table: PackedTable, name: str) -> bool:
        return self._features[table.name, name].weights != "unstated"


def _batch_of(bags: Mapping[str, FlatBags]) -> Batch:
    unweighted = [name for name, each in bags.items() if each.weights is None]
    weights = [np.ones(len(b.ids)) if b.weights is None else b.weights for b in bags.values()]
    is_weighted = len(unweighted) < len(bags)
    return Batch(
        bags,
        np.concatenate([each.lengths for each in bags.values()]),
        np.concatenate([each.ids for each in bags.values()]),
        np.concatenate(weights) if is_weighted else None,
        unweighted=unweighted if is_weighted else (),
    )


def _bags_by_input(batch: Batch) -> dict[str, FlatBags]:
    count = len(batch.features)
    sizes = (
        batch.batch_sizes
        if batch.batch_sizes.size
        else [len(batch.lengths) // max(count, 1)] * count
    )
    lengths = np.split(batch.lengths.astype(np.int64), np.cumsum(sizes)[:-1])
    ends = np.cumsum([each.sum() for each in lengths])[:-1]
    weights = np.split(batch.weights, ends) if batch.weights.size else [None] * count
    parts = zip(np.split(batch.ids, ends), lengths, weights, strict=True)
    return {name: FlatBags(*part) for name, part in zip(batch.features, parts, strict=True)}
