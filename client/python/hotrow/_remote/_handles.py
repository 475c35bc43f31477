"""Handles, which are how a traced graph refers to a stand-in's `Lookup`.

A handle is a tensor of bytes. Because it is a tensor and not a string, a compiled graph takes it as
an input, and serves any number of stand-ins and versions without being compiled again. An exported
program keeps it as a constant.

It starts with a header, which has the lookup's version. The rest is JSON,
from which the lookup is made again, with a connection of its own, for a copy of the handle or once
the stand-in is gone.
"""

import functools
import json
import os
import re
import struct
import weakref
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash

from hotrow import _reloads
from hotrow._channel import Pem, Tls
from hotrow._client import Client
from hotrow._remote._binding import Binding
from hotrow._remote._features import LocalFeature
from hotrow._remote._lookup import Lookup
from hotrow._remote._shared_version import SharedVersion


class _Header(NamedTuple):
    token: bytes  # Random, since another handle may later have the same address.
    version: int  # This and the next two are 0 unless the lookup keeps to one version.
    model_id: int
    row_sources: int
    awaits_state: bool


_HEADER = struct.Struct("<16sQQQ?")

# A graph is compiled again for a handle of another size, so sizes are rounded up to this.
_BLOCK_BYTES = 1024

# The lookups of this process's stand-ins, by their handles' addresses and headers.
_LIVE: weakref.WeakValueDictionary[tuple[int, bytes], Lookup] = weakref.WeakValueDictionary()

# The private keys that were given as bytes, by certificate. They stay in this process, since a
# handle may be written to a file.
_PRIVATE_KEYS: dict[str, bytes] = {}
_CERTIFICATE = re.compile(
    rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----.*?-----END [A-Z0-9 ]*-----", re.S
)


def make(lookup: Lookup) -> torch.Tensor:
    client = lookup.version.client
    recipe = {
        "client": _settings_of(client),
        "model": lookup.kept.model.name,
        "features": [asdict(feature) for feature in lookup.features],
    }
    data = os.urandom(_HEADER.size) + json.dumps(recipe, default=int).encode()
    data += b" " * (-len(data) % _BLOCK_BYTES)
    with torch.inference_mode(False):  # Or else it could not be saved for a backward pass.
        handle = torch.from_numpy(np.frombuffer(data, np.uint8).copy())
    update(handle, lookup)
    return handle


def update(handle: torch.Tensor, lookup: Lookup) -> None:
    """Writes the lookup's version in place, so graphs that share the dense layers move with it."""
    data, kept = handle.numpy(), lookup.kept
    token = _Header(*_HEADER.unpack_from(data.data)).token
    pins = (kept.model.version, kept.model.id, _digest(kept))
    if not lookup.version.keeps_to(kept.model):
        pins = (0, 0, 0)
    header = _HEADER.pack(token, *pins, lookup.version.awaits_state)
    _LIVE[handle.data_ptr(), header] = lookup
    data[: _HEADER.size] = np.frombuffer(header, np.uint8)


def lookup_of(handle: torch.Tensor) -> Lookup:
    data = handle.numpy(force=True)
    header = data[: _HEADER.size].tobytes()
    return _LIVE.get((handle.data_ptr(), header)) or _remade(data.tobytes())


@functools.lru_cache(maxsize=4096)
def _remade(data: bytes) -> Lookup:
    header, recipe = _Header(*_HEADER.unpack_from(data)), json.loads(data[_HEADER.size :])
    version = _shared_version(
        json.dumps(recipe["client"]), recipe["model"], not header.version, header.awaits_state
    )
    client = version.client
    pins = header.version or client.model_version, header.model_id or client.model_id
    model = _reloads.find_on_any_replica(client, recipe["model"], *pins)
    lookup = Lookup([LocalFeature(**each) for each in recipe["features"]], version, model)
    if header.version and _digest(lookup.kept) != header.row_sources:
        raise lookup.kept.other_rows("a table has another tensor, id map or stored format")
    return lookup


@functools.lru_cache(maxsize=256)
def _shared_version(
    client: str, model: str, follows_latest: bool, awaits_state: bool
) -> SharedVersion:
    """A program's lookups share this. Each served model needs its own, so `model` is in the key."""
    version = SharedVersion(_client_of(json.loads(client)), follows_latest)
    version.awaits_state = awaits_state
    return version


def _digest(binding: Binding) -> int:
    return xxhash.xxh3_64_intdigest(json.dumps(binding.row_sources).encode())


def _settings_of(client: Client) -> dict[str, Any]:
    settings = {
        "target": client.target,
        "model": client.model,
        "model_version": client.model_version,
        "model_id": client.model_id,
        "timeout": float(client.timeout),
        "retries": client._retries,
        "channel_options": client._channel_options,
    }
    if not (tls := client._tls):
        return settings
    files = {name: _as_json(getattr(tls, name)) for name in ("ca", "certificate")}
    if isinstance(tls.key, bytes):
        _PRIVATE_KEYS[json.dumps(files["certificate"])] = tls.key
    else:
        files["key"] = _as_json(tls.key)
    return settings | {"tls": files, "server_name": tls.server_name}


def _client_of(settings: dict[str, Any]) -> Client:
    if "tls" in settings:
        files = settings["tls"]
        pems = {name: _from_json(each) for name, each in files.items()}
        if "key" not in pems:
            pems["key"] = _PRIVATE_KEYS.get(json.dumps(files["certificate"]))
            if not pems["key"]:
                raise ValueError(
                    "this program does not have its client's TLS key, which was given as bytes; "
                    "export it with a client that is given the key's path"
                )
        settings["tls"] = Tls(
            pems["ca"], pems["certificate"], pems["key"], settings.pop("server_name")
        )
    return Client(**settings)


def _as_json(pem: Pem | None) -> dict[str, str] | None:
    if pem is None:
        return None
    if not isinstance(pem, bytes):
        return {"path": str(Path(pem).absolute())}
    # One PEM file may have a key beside its certificates.
    return {"text": "\n".join(each.decode() for each in _CERTIFICATE.findall(pem)) + "\n"}


def _from_json(pem: dict[str, str] | None) -> Pem | None:
    return None if pem is None else pem.get("path") or pem["text"].encode()
