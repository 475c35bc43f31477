"""A stand-in for TorchRec's EmbeddingBagCollection, whose tables are on a server."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import torch
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor, KeyedTensor, PoolingType
from torchrec.modules.embedding_modules import (
    EmbeddingBagCollectionInterface,
    get_embedding_names_by_table,
)
from torchrec.modules.mc_embedding_modules import BaseManagedCollisionEmbeddingCollection

from hotrow._batch import Batch, from_keyed_jagged
from hotrow._client import Client
from hotrow._origin import find_origin
from hotrow._packed import ExportError
from hotrow._protocol import DataType, Feature, Model, Tensor
from hotrow._rows import RowFormat
from hotrow._verify import find_feature
from hotrow.export import tables_of
from hotrow.export._state_dict import Stated, read_tables

_DATA_TYPES: dict[torch.dtype, DataType] = {
    torch.float32: "float32",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
}

_REPLACE_THE_WRAPPER = (
    "put RemoteEmbeddingBagCollection(client, tables) in place of the whole managed-collision "
    "module, or keep that and export only the collection inside it"
)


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
        self._features = _find_features(model, self._tables)
        required = any(feature.weights == "required" for feature in self._features.values())
        self._is_weighted = required if is_weighted is None else is_weighted
        _check_weights(self._features.values(), self._is_weighted)

    @classmethod
    def like(
        cls, module: EmbeddingBagCollectionInterface, client: Client, *, follow_latest: bool = False
    ) -> Self:
        """With the tables, weighting, output type and column order of a local collection.

        If the server has several versions and one has the collection's values, that one is used.
        """
        if not isinstance(module, EmbeddingBagCollectionInterface):
            raise TypeError(
                f"it stands in for an EmbeddingBagCollection, not a {type(module).__name__}"
            )
        chooses_version = not (follow_latest or client.model_version)
        remote = cls(
            client,
            module.embedding_bag_configs(),
            module.is_weighted(),
            module.output_dtype() if hasattr(module, "output_dtype") else torch.float32,
            follow_latest=follow_latest,
            model_version=_version_of(module, client) if chooses_version else 0,
        )
        remote._chooses_version = chooses_version
        _check_is_plain(module, remote._features.values())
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
        features = _find_features(model, self._tables)
        _check_weights(features.values(), self._is_weighted)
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
        own = {
            key.removeprefix(prefix): value
            for key, value in state.items()
            if key.startswith(prefix) and isinstance(value, torch.Tensor)
        }
        stated = {}
        for table in self._tables:
            feature = _find(self._model, table, table.feature_names[0])
            stored = RowFormat(feature.precision, feature.dim)  # For a quantised table.
            stated[table.name] = Stated(pooling="sum", unknown_ids="error", stored=stored)
        try:
            tables = read_tables(own, list(stated), stated)
        except ExportError:  # Such as the dense half alone.
            return
        versions = _loaded_versions(self._client)
        if not (origin := find_origin(tables, self._client, versions)):
            raise ValueError(
                f"none of the server's versions, {sorted(each.version for each in versions)}, has "
                "the tables in this state dict, so their rows would not suit its other layers; "
                "publish these tables, or name a version with the client's model_version"
            )
        self._check_version(origin.version)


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


def _find_features(model: Model, tables: Sequence[EmbeddingBagConfig]) -> dict[str, Feature]:
    """By TorchRec's names, which differ from the server's if another collection shares an input."""
    return {
        key: _find(model, table, name)
        for table, keys in zip(tables, get_embedding_names_by_table(tables), strict=True)
        for name, key in zip(table.feature_names, keys, strict=True)
    }


def _find(model: Model, table: EmbeddingBagConfig, name: str) -> Feature:
    try:
        feature = find_feature(model, table.name, name)
    except LookupError as error:
        raise ValueError(*error.args) from None
    pooling = table.pooling.name.lower()
    if (feature.pooling, feature.dim) != (pooling, table.embedding_dim):
        raise ValueError(
            f"table {table.name!r} has pooling {pooling} and dim {table.embedding_dim}, but the "
            f"server's has pooling {feature.pooling} and dim {feature.dim}"
        )
    # A pruned table has fewer rows than ids, and a config may give either.
    sizes = {table.num_embeddings, table.num_embeddings_post_pruning}
    if sizes.isdisjoint({feature.table_rows, feature.id_count}):
        raise ValueError(
            f"table {table.name!r} has {table.num_embeddings} rows, but the server's has "
            f"{feature.table_rows}"
        )
    if feature.padding_id:
        raise ValueError(
            f"the server's table {feature.table!r} leaves out id {feature.padding_id} as padding, "
            "which no collection does"
        )
    return feature


def _check_weights(features: Iterable[Feature], is_weighted: bool) -> None:
    for feature in features:
        if feature.weights in (("ignored", "unstated") if is_weighted else ("required",)):
            raise ValueError(
                f"the collection is {'' if is_weighted else 'not '}weighted, but the server's "
                f"table {feature.table!r} has weights: {feature.weights}"
            )


def _check_is_plain(module: EmbeddingBagCollectionInterface, features: Iterable[Feature]) -> None:
    """Fails unless the server does to ids and weights all that the module does, and no more."""
    if hasattr(module, "feature_processor"):
        raise ValueError("the collection has a feature processor, which the server cannot run")
    is_keyed = hasattr(module, "_managed_collision_collection")
    for feature in features:
        if is_keyed and feature.id_map != "keys":
            raise ValueError(
                f"the collection maps raw ids to rows, and the server's table {feature.table!r} "
                "does not; export it with hotrow.export"
            )
        if not is_keyed and feature.id_map in ("keys", "remap"):
            raise ValueError(
                f"the server's table {feature.table!r} maps raw ids to rows, and this collection "
                f"takes rows; {_REPLACE_THE_WRAPPER}"
            )


def _loaded_versions(client: Client) -> list[Model]:
    """Of the client's model, with the default first."""
    description = client.describe()
    name = description.model(client.model).name
    versions = [model for model in description.models if model.name == name]
    return sorted(versions, key=lambda each: not each.is_default)


def _version_of(module: EmbeddingBagCollectionInterface, client: Client) -> int:
    """The version that was made from the collection, or 0: it may not have been trained yet."""
    if len(versions := _loaded_versions(client)) > 1:
        with suppress(ExportError):
            if origin := find_origin(tables_of(module)[0], client, versions):
                return origin.version
    return 0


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
            f"the server maps raw ids to rows, and so would this wrapper; {_REPLACE_THE_WRAPPER}"
        )


torch.nn.modules.module.register_module_module_registration_hook(_refuse_mapping_twice)
