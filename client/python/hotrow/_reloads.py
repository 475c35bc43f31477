"""Matches replies to descriptions, which a config reload can make out of date.

A reload can change a model's settings or checkpoint under one version number, so a reply belongs to
a description only if it has the same fingerprint. During a reload, the replicas behind one channel
differ for a while, and a shard may answer with settings that it no longer describes. A server that
sends no fingerprints has 0 in both places, so its replies always belong.
"""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import ParamSpec, TypeVar

import grpc

from hotrow._channel import MAX_ATTEMPTS, backoff_after
from hotrow._client import CALLS_TO_REACH_ALL, Client, RpcError
from hotrow._protocol import Description, Model

# A version of a model as one config serves it: its name, version number and fingerprint.
Identity = tuple[str, int, int]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class ModelChangedError(RpcError):
    """The server's replies and descriptions are of different configs, so it is worth retrying."""

    @classmethod
    def of(cls, client: Client, name: str) -> "ModelChangedError":
        message = f"model {name!r} does not answer as it is described; a reload may be in progress"
        return cls(client.target, grpc.StatusCode.UNAVAILABLE, message)


def identity_of(model: Model) -> Identity:
    return model.name, model.version, model.fingerprint


def weights_of(models: Iterable[Model]) -> set[tuple[int, int]]:
    """Returns the number and the id of each version, however many configs serve it."""
    return {(model.version, model.id) for model in models}


def _descriptions(client: Client) -> Iterator[Description]:
    """Yields what the replicas describe, and makes no more calls than its caller needs.

    It leaves out a description that differs from an earlier one only in its deltas.
    """
    seen = set()
    for _ in range(CALLS_TO_REACH_ALL):
        description = client.describe()
        versions = frozenset((identity_of(each), each.is_default) for each in description.models)
        if (served := (description.default_model, versions)) not in seen:
            seen.add(served)
            yield description


def describe(client: Client, identity: Identity) -> Model:
    """Returns the description of the model that gave a reply, or raises a ModelChangedError."""
    for description in _descriptions(client):
        for model in description.models:
            if identity_of(model) == identity:
                return model
    raise ModelChangedError.of(client, identity[0])


def _has_model(descriptions: Iterable[Description], name: str) -> bool:
    return any(model.name == name for each in descriptions for model in each.models)


def _fitting(
    descriptions: Iterable[Description], name: str, version: int = 0, model_id: int = 0
) -> Iterator[Model]:
    """Yields the version that each replica would use. Raises a LookupError if none has one."""
    errors, is_found = [], False
    for description in descriptions:
        try:
            yield description.model(name, version, model_id)
            is_found = True
        except LookupError as error:
            errors.append(error)
    if not is_found:
        raise errors[-1]


def find_on_any_replica(client: Client, name: str, version: int, model_id: int) -> Model:
    """Returns the description of that version, or raises a LookupError if no replica has it.

    If no replica has the model `name`, the client's model takes its place.
    """
    descriptions, again = itertools.tee(_descriptions(client))
    try:
        return next(_fitting(descriptions, name, version, model_id))
    except LookupError:
        if _has_model(described := list(again), name):
            raise
    return next(_fitting(described, client.model, version, model_id))


def versions_on_all_replicas(client: Client, name: str = "") -> list[Model]:
    """Returns each version of `name`, or else of the client's model, in each config that has it.

    The default versions come first, and otherwise the newest.
    """
    descriptions = list(_descriptions(client))
    if _has_model(descriptions, name := name or client.model):
        names = {name}
    else:  # If the client names no model, the replicas may differ in their default one.
        names = {model.name for model in _fitting(descriptions, client.model)}
    models = [model for each in descriptions for model in each.models if model.name in names]
    models.sort(key=lambda model: (model.is_default, model.version), reverse=True)
    return list({identity_of(model): model for model in models}.values())


def find_clients_model(client: Client, version: int = 0) -> Model:
    """Returns that version, or else the one that the client pins, or else the default one."""
    version = version or client.model_version
    return find_on_any_replica(client, client.model, version, client.model_id)


def on_any_replica(lookup: Callable[[], _Result]) -> _Result:
    """Repeats a lookup until it reaches a replica that has the version and the id that it pins."""
    for _ in range(CALLS_TO_REACH_ALL - 1):
        try:
            return lookup()
        except RpcError as error:
            if error.code != grpc.StatusCode.FAILED_PRECONDITION:
                raise
    return lookup()


def restart_if_model_changes(
    function: Callable[_Arguments, _Result],
) -> Callable[_Arguments, _Result]:
    """Makes a function start again, after a back-off, when it raises a ModelChangedError."""

    @functools.wraps(function)
    def restarting(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        for attempt in range(1, MAX_ATTEMPTS):
            try:
                return function(*arguments, **options)
            except ModelChangedError:
                time.sleep(backoff_after(attempt))
        try:
            return function(*arguments, **options)
        except ModelChangedError as error:  # A caller with this decorator must not repeat it all.
            raise RpcError(error.target, error.code, error.message) from None

    return restarting
