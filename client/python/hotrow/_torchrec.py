"""A stand-in for TorchRec's EmbeddingBagCollection, whose tables are on a server."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor, KeyedTensor, PoolingType
from torchrec.modules.embedding_modules import EmbeddingBagCollectionInterface
from torchrec.modules.mc_embedding_modules import BaseManagedCollisionEmbeddingCollection

from hotrow import _version_match
from hotrow._batch import Batch, from_keyed_jagged
from hotrow._client import Client
from hotrow._collection_checks import (
    REPLACE_THE_WRAPPER,
    check_is_plain,
    check_weights,
    find_features,
)
from hotrow._protocol import DataType, Model, Tensor

_DATA_TYPES: dict[torch.dtype, DataType] = {
    torch.float32: "float32",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
}


class RemoteEmbeddingBagCollection(EmbeddingBagCollectionInterface):  # type: ignore[misc]
    """Gives an EmbeddingBagCollection's answers, with no parameters and no gradients.

    It asks the server for its features when it is made, and raises a ValueError if they are not
    those of `tables`. From then on it uses the version that it checked, since a retrained one's
    rows do not suit the dense layers around it. Loading a state dict that has the tables moves it
    to the version that was made from them.

    Args:
        client: It chooses the model, and may pin the version.
        tables: By default, all of the model's pooled tables.
        is_weighted: Whether the inputs' weights are sent. By default, if a table requires them.
        output_dtype: float32, float16 or bfloat16.
        follow_latest: Use the server's default version, whichever that is at each call.
        model_version: The version to check and use, in place of the server's default.
    """

    def __init__(
        self,
        client: Client,
        tables: Sequence[EmbeddingBagConfig] | None = None,
        is_weighted: bool | None = None,
        output_dtype: torch.dtype = torch.float32,
        *,
        follow_latest: bool = False,
        model_version: int = 0,
    ) -> None:
        super().__init__()
        if output_dtype not in _DATA_TYPES:
            raise ValueError(f"output_dtype must be one of {list(_DATA_TYPES)}, not {output_dtype}")
        model = client.describe().model(client.model, model_version or client.model_version)
        self._client = client
        self._output_dtype = output_dtype
        self._follows_latest = follow_latest
        self._chooses_version = not (follow_latest or model_version or client.model_version)
        self._tables = _pooled_tables(model) if tables is None else list(tables)
        if not self._tables or not all(table.feature_names for table in self._tables):
            raise ValueError("a collection needs pooled tables, each with its feature_names")
        self._model = model
        self._features = find_features(model, self._tables)
        required = any(feature.weights == "required" for feature in self._features.values())
        self._is_weighted = required if is_weighted is None else is_weighted
        check_weights(self._features.values(), self._is_weighted)

    @classmethod
    def like(
        cls, module: EmbeddingBagCollectionInterface, client: Client, *, follow_latest: bool = False
    ) -> Self:
        """With the tables, weighting, output type and column order of a local collection.

        It uses the version that was made from the collection, and refuses a trained one if there is
        none. One that is untrained or on the meta device gets the server's default.
        """
        if not isinstance(module, EmbeddingBagCollectionInterface):
            raise TypeError(
                f"it stands in for an EmbeddingBagCollection, not a {type(module).__name__}"
            )
        chooses_version = not (follow_latest or client.model_version)
        tables = _version_match.tables_of_module(module) if chooses_version else []
        origin = _version_match.find(tables, client) if tables else 0
        remote = cls(
            client,
            module.embedding_bag_configs(),
            module.is_weighted(),
            module.output_dtype() if hasattr(module, "output_dtype") else torch.float32,
            follow_latest=follow_latest,
            model_version=origin,
        )
        remote._chooses_version = chooses_version
        check_is_plain(module, remote._features.values())
        if tables and not origin and _version_match.is_trained(tables, remote._tables):
            raise _version_match.not_found("collection")
        # A quantised collection groups its columns by pooling.
        remote._features = {key: remote._features[key] for key in module._embedding_names}
        return remote

    @property
    def model_version(self) -> int:
        """The version that it has last checked."""
        return self._model.version

    def forward(self, features: KeyedJaggedTensor) -> KeyedTensor:
        served = list(self._features.values())
        answer = self._client.lookup(
            self._batch(features),
            outputs=[[feature.name for feature in served]],
            dtype=_DATA_TYPES[self._output_dtype],
            model=self._model.name,
            model_version=self._client.model_version
            or (0 if self._follows_latest else self.model_version),
        )
        if answer.model_version != self.model_version:
            self._check_version(answer.model_version)
        values = self._to_torch(answer.tensors[0]).to(features.device())
        return KeyedTensor(list(self._features), [feature.dim for feature in served], values)

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return self._tables

    def is_weighted(self) -> bool:
        return self._is_weighted

    def output_dtype(self) -> torch.dtype:
        return self._output_dtype

    def extra_repr(self) -> str:
        return f"target={self._client.target!r}, features={list(self._features)}"

    def _batch(self, features: KeyedJaggedTensor) -> Batch:
        """Leaves out the keys that are for other collections."""
        inputs, keys = {feature.input for feature in self._features.values()}, features.keys()
        if missing := inputs.difference(keys):
            raise KeyError(f"the batch lacks the features {sorted(missing)}")
        inverse = features.inverse_indices_or_none()
        if len(keys) > len(inputs):
            features = features.permute([i for i, key in enumerate(keys) if key in inputs])
        return from_keyed_jagged(
            features, features.weights() if self._is_weighted else None, inverse
        )

    def _check_version(self, version: int) -> None:
        """Takes on another version, which must read ids as the one before did."""
        model = self._client.describe().model(self._model.name, version)
        features = find_features(model, self._tables)
        check_weights(features.values(), self._is_weighted)
        for key, feature in features.items():
            if feature.id_map != self._features[key].id_map:
                raise ValueError(
                    f"table {feature.table!r} had id_map {self._features[key].id_map}, but version "
                    f"{version} has {feature.id_map}"
                )
        self._model = model

    def _to_torch(self, tensor: Tensor) -> torch.Tensor:
        """A copy, since torch has neither read-only nor unaligned tensors."""
        return torch.from_numpy(tensor.values.copy()).view(self._output_dtype)

    def _load_from_state_dict(self, state: Mapping[str, Any], prefix: str, *_: object) -> None:
        """The tables in a model's state are not loaded, but say which version suits the rest."""
        if not self._chooses_version:
            return
        own = {key[len(prefix) :]: value for key, value in state.items() if key.startswith(prefix)}
        if tables := _version_match.tables_of_state(own, self._tables, self._features.values()):
            if not (origin := _version_match.find(tables, self._client)):
                raise _version_match.not_found("state dict")
            self._check_version(origin)


def _pooled_tables(model: Model) -> list[EmbeddingBagConfig]:
    tables: dict[str, EmbeddingBagConfig] = {}
    for feature in model.features:
        if feature.pooling != "none":
            pooling = PoolingType[feature.pooling.upper()]
            table = EmbeddingBagConfig(
                feature.table_rows, feature.dim, feature.table, pooling=pooling
            )
            tables.setdefault(feature.table, table).feature_names.append(feature.input)
    return list(tables.values())


def _refuse_mapping_twice(
    parent: torch.nn.Module, name: str, child: torch.nn.Module | None
) -> None:
    """torch calls this whenever one module is put inside another."""
    if (
        isinstance(child, RemoteEmbeddingBagCollection)
        and isinstance(parent, BaseManagedCollisionEmbeddingCollection)
        and any(feature.id_map == "keys" for feature in child._features.values())
    ):
        raise ValueError(
            f"the server maps raw ids to rows, and so would this wrapper; {REPLACE_THE_WRAPPER}"
        )


torch.nn.modules.module.register_module_module_registration_hook(_refuse_mapping_twice)
