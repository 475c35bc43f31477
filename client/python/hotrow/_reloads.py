"""Matches replies to descriptions, which a config reload can make out of date.

A reload can change a model's settings or checkpoint under one version number, so a reply belongs to
a description only if it has the same fingerprint. During a reload, the replicas behind one channel
differ for a while, and a shard may answer with settings that it no longer describes. A server that
sends no fingerprints has 0 in both places, so its replies always belong.
"""

import functools
import time
from collections.abc import Callable, Iterator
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


def descriptions(client: Client) -> Iterator[Description]:
    """Yields a description for each set of versions that a replica serves, calling as it goes."""
    seen = set()
    for _ in range(CALLS_TO_REACH_ALL):
        description = client.describe()
        if (versions := frozenset(map(identity_of, description.models))) not in seen:
            seen.add(versions)
            yield description


def describe(client: Client, identity: Identity) -> Model:
    """Returns the description of the model that gave a reply, or raises a ModelChangedError."""
    for description in descriptions(client):
        for model in description.models:
            if identity_of(model) == identity:
                return model
    raise ModelChangedError.of(client, identity[0])


def name_to_use(client: Client, description: Description, name: str) -> str:
    """Returns `name` if the server has that model, or else the client's. "" is the default one."""
    return name if any(model.name == name for model in description.models) else client.model


def find_on_any_replica(client: Client, name: str, version: int, model_id: int) -> Model:
    """Returns the description of that version, or raises a LookupError if no replica has it."""
    errors = []
    for description in descriptions(client):
        try:
            return description.model(name_to_use(client, description, name), version, model_id)
        except LookupError as error:
            errors.append(error)
    raise errors[-1]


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
