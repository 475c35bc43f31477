"""Feeds a graph as the server does, from the two files alone, so that any mistake in them shows."""

import json
from pathlib import Path

import numpy as np
import torch

from hotrow import _packed
from hotrow._arrays import Array
from hotrow._packed_lookup import PackedLookup
from hotrow.export._dense._checks._reference import Request
from hotrow.export._dense._checks._runtime import Feeds, Session


class PackedScoring:
    def __init__(self, checkpoint: Path, graph: Path) -> None:
        self.session = Session(str(graph))
        self._tables = PackedLookup(checkpoint)
        self._bound = json.loads(self.session.metadata[_packed.DENSE_KEY]).get("inputs", {})
        self._features = self._tables.features()

    def feeds(self, request: Request) -> Feeds:
        return {name: self._feed(name, request) for name in self.session.input_shapes}

    def _feed(self, name: str, request: Request) -> torch.Tensor:
        rank = len(self.session.input_shapes[name])
        owner, _, part = name.rpartition(".")
        if name in self._bound:
            return torch.tensor(
                np.hstack([self._rows(each, request) for each in self._bound[name]])
            )
        if name in self._features:
            rows = self._rows(name, request)
            return torch.tensor(_by_sample(rows, request) if rank == 3 else rows)
        if owner in request.bags and part == "lengths":
            return torch.tensor(request.bags[owner].lengths)
        if owner in request.bags and part == "ids":
            ids = request.bags[owner].ids
            return torch.tensor(_by_sample(ids, request) if rank == 2 else ids)
        return request.dense[name]

    def _rows(self, feature: str, request: Request) -> Array:
        table, name = self._features[feature]
        return self._tables.lookup(table, request.bags[name]).astype(np.float32)


def _by_sample(values: Array, request: Request) -> Array:
    return values.reshape(request.samples, len(values) // request.samples, *values.shape[1:])
