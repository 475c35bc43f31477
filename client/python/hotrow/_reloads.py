"""Matches replies to descriptions, which a config reload can make out of date.

A reload can change a model's settings or checkpoint under one version number, so a reply belongs to
a description only if it has the same fingerprint. During a reload, the replicas behind one channel
differ for a while, and a shard may answer with settings that it no longer describes. A server that
sends no fingerprints has 0 in both places, so its replies always belong.
"""

import functools
import random
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import grpc

from hotrow._channel import MAX_ATTEMPTS, backoff_after
from hotrow._client import Client, RpcError
from hotrow._protocol import Model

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


def same_weights(a: Model, b: Model) -> bool:
    """Returns whether the fingerprints show that only settings differ between two models."""
    return a.fingerprint != 0 and (a.fingerprint ^ b.fingerprint) & 0xFFFFFFFF == 0


def replica_tries() -> range:
    """Returns the tries that a call gets to reach a replica that has a given fingerprint.

    Calls go to the replicas in turn, so with a fixed number every restart could meet the same ones.
    """
    return range(random.SystemRandom().randint(8, 16))


def describe(client: Client, identity: Identity) -> Model:
    """Returns the description of the model that gave a reply, or raises a ModelChangedError."""
    for _ in replica_tries():
        for model in client.describe().models:
            if identity_of(model) == identity:
                return model
    raise ModelChangedError.of(client, identity[0])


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
