"""Clients for the hotrow embedding server, and writers of the files that it serves.

Importing this does not import torch.
"""

import pkgutil
from typing import TYPE_CHECKING

from hotrow._batch import Batch, Inputs, Jagged
from hotrow._channel import Tls
from hotrow._client import AsyncClient, Client, RpcError
from hotrow._packed import ExportError
from hotrow._protocol import Description, Embeddings, Feature, Model, Tensor, TensorSpec
from hotrow._publish import publish_delta, publish_version
from hotrow._remote import remote
from hotrow._remote._registration import register_ops_with_torch as _register_ops_with_torch
from hotrow._scores import Scores
from hotrow._trainer import ConflictError, Published, Publisher
from hotrow._verify import VerificationError, verify
from hotrow.export import Table, export

if TYPE_CHECKING:
    from hotrow._remote._torchrec._stand_ins import (
        RemoteEmbeddingBagCollection as RemoteEmbeddingBagCollection,
    )
else:

    def __getattr__(name: str) -> type:
        if name != "RemoteEmbeddingBagCollection":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from hotrow._remote._torchrec._stand_ins import RemoteEmbeddingBagCollection

        return RemoteEmbeddingBagCollection


__all__ = [
    "AsyncClient",
    "Batch",
    "Client",
    "ConflictError",
    "Description",
    "Embeddings",
    "ExportError",
    "Feature",
    "Inputs",
    "Jagged",
    "Model",
    "Published",
    "Publisher",
    "RpcError",
    "Scores",
    "Table",
    "Tensor",
    "TensorSpec",
    "Tls",
    "VerificationError",
    "export",
    "publish_delta",
    "publish_version",
    "remote",
    "verify",
]

# protoc puts a program's own stubs in `hotrow.v1`, which this package must not hide.
__path__ = pkgutil.extend_path(__path__, __name__)

_register_ops_with_torch()
