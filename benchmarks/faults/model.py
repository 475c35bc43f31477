"""A small model whose answers can be checked exactly, and callers that check them."""

import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file
from servers import ROOT

import hotrow
from faults.http2 import LOOKUP
from hotrow import _protocol

ROWS, DIM = 1000, 256
COLD_ROWS = 4_000_000

# Small whole numbers, so that sums are exact in any order.
TABLE = np.random.default_rng(1).integers(-8, 8, (ROWS, DIM)).astype("f4")

Ids = NDArray[np.int64]
Lookup = Callable[[Ids], NDArray[Any]]  # From a matrix with a bag in each row, to the bags' sums.


def write_config(folder: Path, **settings: object) -> Path:
    """Writes the model, whose one table `item` is split by row, and a config with `settings`."""
    return _write(folder, {"item": TABLE}, [{"name": "item", "sharding": "row"}], {}, settings)


def write_costly_config(folder: Path, **settings: object) -> Path:
    """The same, with tables that make some requests costly.

    The input `hashed` feeds 30 tables through an id map, `cold` is cached, and 2,000 more tables
    make the model slow to describe.
    """
    tensors = {"item": TABLE, "cold": np.ones((COLD_ROWS, 1), "f4"), "tiny": np.ones((8, 1), "f4")}
    hashed = {"tensor": "tiny", "features": ["hashed"], "id_map": "modulo"}
    tables: list[dict[str, Any]] = [{"name": "item"}, {"name": "cold", "placement": "cached"}]
    tables += [{"name": f"hashed_{n}", **hashed} for n in range(30)]
    tables += [{"name": f"one_of_a_great_many_tables_{n}", "tensor": "tiny"} for n in range(2000)]
    return _write(folder, tensors, tables, {"cache": {"size": "1MiB"}}, settings)


def _write(
    folder: Path,
    tensors: dict[str, NDArray[Any]],
    tables: list[dict[str, Any]],
    of_model: dict[str, Any],
    settings: dict[str, Any],
) -> Path:
    save_file(tensors, folder / "model.safetensors")
    model = {"name": "m", "checkpoint": "model.safetensors", "tables": tables, **of_model}
    config = folder / "hotrow.yaml"
    config.write_text(json.dumps({"device": "cpu", "models": [model], **settings}))
    return config


def batch_of(ids: Ids, feature: str = "item") -> hotrow.Batch:
    return hotrow.Batch([feature], np.full(len(ids), ids.shape[1]), ids.ravel())


def request_for(ids: Ids, feature: str = "item") -> bytes:
    return _protocol.encode_lookup(batch_of(ids, feature), "", 0)


def empty_bags(reply_bytes: int) -> bytes:
    """Returns a small request that has a large reply."""
    return request_for(np.zeros((reply_bytes // (4 * DIM), 0), np.int64))


def open_channel(target: str, options: Mapping[str, object] | None = None) -> grpc.Channel:
    """Returns a channel with a connection of its own, which no proxy stands in."""
    own = {"grpc.use_local_subchannel_pool": 1, "grpc.enable_http_proxy": 0}
    return grpc.insecure_channel(target, [*own.items(), *(options or {}).items()])


@contextmanager
def own_client(target: str, **options: Any) -> Iterator[Lookup]:  # noqa: ANN401
    with hotrow.Client(target, **options) as client:
        yield lambda ids: client.lookup(batch_of(ids))["item"]


@contextmanager
def plain_client(target: str, retries: bool = True, timeout: float = 30) -> Iterator[Lookup]:
    """A gRPC client with the settings that docs/clients.md asks for, or with no retry policy."""
    page = (ROOT / "docs" / "clients.md").read_text()
    [text] = re.findall(r"(?ms)^```json\n(\{.*?)^```", page)
    config = json.loads(text) | ({} if retries else {"methodConfig": []})
    options = {
        "grpc.service_config": json.dumps(config),
        "grpc.max_receive_message_length": 257 << 20,
        "grpc.per_rpc_retry_buffer_size": 64 << 20,
        "grpc.dns_min_time_between_resolutions_ms": 1000,
    }
    with open_channel(target, options) as channel:
        call = channel.unary_unary(LOOKUP)
        yield lambda ids: _protocol.decode_lookup(call(request_for(ids), timeout=timeout))["item"]


@dataclass
class Outcomes:
    """How one caller's calls ended."""

    right: int = 0
    failures: Counter[str] = field(default_factory=Counter)  # By status and message.
    slowest: float = 0

    def call(self, lookup: Lookup, ids: Ids) -> None:
        began = time.monotonic()
        try:
            sums = lookup(ids)
        except hotrow.RpcError as error:
            self.failures[f"{error.code.name}: {error.message}"] += 1
        except grpc.RpcError as error:
            self.failures[f"{error.code().name}: {error.details()}"] += 1
        else:
            if np.array_equal(sums, TABLE[ids].sum(axis=1)):
                self.right += 1
            else:
                self.failures["a wrong answer"] += 1
        self.slowest = max(self.slowest, time.monotonic() - began)


@contextmanager
def repeating(*deeds: Callable[[], object], pause: float = 0) -> Iterator[None]:
    """Does each deed over and over, on a thread of its own. Raises what any of them raised."""
    stop = threading.Event()
    errors: list[Exception] = []

    def repeat(deed: Callable[[], object]) -> None:
        try:
            while not stop.wait(pause):
                deed()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=repeat, args=[deed]) for deed in deeds]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]


@contextmanager
def calling(
    lookups: Mapping[str, Lookup], bags: tuple[int, ...] = (1, 8, 8, 500), pause: float = 0.002
) -> Iterator[dict[str, Outcomes]]:
    """Keeps each caller making lookups, with any of those numbers of bags."""
    outcomes = {name: Outcomes() for name in lookups}

    def caller(seed: int, name: str) -> Callable[[], None]:
        random = np.random.default_rng(seed)
        return lambda: outcomes[name].call(
            lookups[name], random.integers(ROWS, size=(random.choice(bags), 3))
        )

    with repeating(*(caller(seed, name) for seed, name in enumerate(lookups)), pause=pause):
        yield outcomes
