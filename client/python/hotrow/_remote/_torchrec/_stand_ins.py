"""Stand-ins for TorchRec's EmbeddingBagCollection and EmbeddingCollection."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torchrec import (
    EmbeddingBagConfig,
    EmbeddingConfig,
    JaggedTensor,
    KeyedJaggedTensor,
    KeyedTensor,
)
from torchrec.modules.embedding_modules import (
    EmbeddingBagCollectionInterface,
    EmbeddingCollectionInterface,
    get_embedding_names_by_table,
)
from torchrec.modules.mc_embedding_modules import BaseManagedCollisionEmbeddingCollection
from torchrec.sparse.tensor_dict import maybe_td_to_kjt

from hotrow._client import Client
from hotrow._packed import ExportError, PackedTable
from hotrow._reloads import find_clients_model, restart_if_model_changes
from hotrow._remote import _graph, _version_match
from hotrow._remote._features import REPLACE_THE_WRAPPER
from hotrow._remote._kernels import DATA_TYPES
from hotrow._remote._lookup import Lookup, no_version_has
from hotrow._remote._shared_version import SharedVersion
from hotrow._remote._stand_in import StandIn
from hotrow._remote._torchrec import _collections
from hotrow.export._layers import Untyped
from hotrow.export._modules import find_layers


class CollectionStandIn(StandIn):
    _TABLE_ATTRIBUTES = ("embedding_bags", "embeddings")
    _need_indices = False

    @classmethod
    def _of(cls, local: Untyped, lookup: Lookup) -> Self:
        """Creates a stand-in with a local collection's settings, and a lookup of its features."""
        stand_in = cls.__new__(cls)
        StandIn.__init__(stand_in)
        pooled = isinstance(local, EmbeddingBagCollectionInterface)
        stand_in._set_up(
            local.embedding_bag_configs() if pooled else local.embedding_configs(),
            _collections.output_dtype_of(local),
            lookup,
        )
        stand_in._need_indices = not pooled and local.need_indices()
        if (device := torch.device(getattr(local, "device", "cpu"))).type != "meta":
            stand_in._device = device
        stand_in.training = local.training
        return stand_in

    def _set_up(self, tables: Sequence[Untyped], output_dtype: torch.dtype, lookup: Lookup) -> None:
        if output_dtype not in DATA_TYPES:
            raise ValueError(f"output_dtype must be one of {list(DATA_TYPES)}, not {output_dtype}")
        self._tables = list(tables)
        self._output_dtype = output_dtype
        self._device = torch.device("cpu")
        self._embedding_names = [feature.key for feature in lookup.features]
        self._inputs = [feature.input for feature in lookup.features]
        self._lengths_per_embedding = [feature.dim for feature in lookup.features]
        self._is_weighted = bool(lookup.features[0].is_weighted)
        self._connect(lookup)

    @property
    def device(self) -> torch.device:
        """The local collection's device. An answer is on the device of its ids."""
        return self._device

    def output_dtype(self) -> torch.dtype:
        return self._output_dtype

    def _tables_of_state(self, state: Mapping[str, Any]) -> list[PackedTable]:
        return _collections.tables_of_state(state, self._tables, self._lookup.latest.features)


class RemoteEmbeddingBagCollection(CollectionStandIn, EmbeddingBagCollectionInterface):  # type: ignore[misc]
    """A module that gives an EmbeddingBagCollection's answers by calling a server.

    It has no parameters.

    When it is created, it asks the server for the model's features, and raises a ValueError if they
    do not match `tables`. From then on it pins the version and the id that it checked, because a
    retrained model's rows do not suit the dense layers around it. Loading a state dict that has the
    tables moves it to the version that was made from them.

    Args:
        client: The client to call with. It names the model, and may pin the version or the id.
        tables: The tables to look up. By default, all of the model's pooled tables.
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
        version = SharedVersion(client, follow_latest, model_version)
        model = find_clients_model(client, model_version)
        tables = _collections.pooled_tables_of(model) if tables is None else tables
        if not tables or not all(table.feature_names for table in tables):
            raise ValueError("a collection needs pooled tables, each with its feature_names")
        if is_weighted is None:
            is_weighted = _collections.requires_weights(tables, model)
        features = _collections.features_of(tables, is_weighted=is_weighted)
        self._set_up(tables, output_dtype, Lookup(features, version, model))

    @classmethod
    @restart_if_model_changes
    def like(
        cls, module: EmbeddingBagCollectionInterface, client: Client, *, follow_latest: bool = False
    ) -> Self:
        """Creates a stand-in with a collection's tables, weighting, output type and column order.

        It uses the served version that was made from the collection. If there is none, a trained
        collection is refused, and one that is untrained or on the meta device gets the server's
        default version.
        """
        if not isinstance(module, EmbeddingBagCollectionInterface):
            raise TypeError(
                f"it stands in for an EmbeddingBagCollection, not a {type(module).__name__}"
            )
        _collections.check_is_plain(module)
        configs, is_keyed = module.embedding_bag_configs(), hasattr(module, KEY_MAPS)
        features = _collections.features_of(
            configs,
            is_weighted=module.is_weighted(),
            id_maps=("keys",) if is_keyed else ("none", "modulo"),
        )
        version = SharedVersion(client, follow_latest)
        tables = _readable_tables(module) if version.is_chosen_by_state else []
        samples = _version_match.samples_of(tables, features)
        origin = _version_match.find(samples, client) if tables else None
        model = origin or find_clients_model(client)
        lookup = Lookup(_collections.in_column_order(features, module), version, model)
        if tables and not origin and _collections.is_trained(tables, configs):
            raise no_version_has("collection", ", or build it on the meta device to load it later")
        output_dtype = _collections.output_dtype_of(module)
        stand_in = cls(  # A subclass may have more to set up.
            client,
            configs,
            module.is_weighted(),
            output_dtype,
            follow_latest=follow_latest,
            model_version=model.version,
        )
        stand_in._set_up(configs, output_dtype, lookup)
        return stand_in

    def forward(self, features: KeyedJaggedTensor) -> KeyedTensor:
        return bag_collection(
            self._handle,
            features,
            self._embedding_names,
            self._lengths_per_embedding,
            self._is_weighted,
            self._output_dtype,
        )

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return self._tables

    def is_weighted(self) -> bool:
        return self._is_weighted


class RemoteEmbeddingCollection(CollectionStandIn, EmbeddingCollectionInterface):  # type: ignore[misc]
    """Gives an EmbeddingCollection's answers by calling a server."""

    def forward(self, features: KeyedJaggedTensor) -> dict[str, JaggedTensor]:
        return self._rows(features, features)

    def _rows(
        self, features: KeyedJaggedTensor, indices: KeyedJaggedTensor
    ) -> dict[str, JaggedTensor]:
        return collection(
            self._handle,
            features,
            indices if self._need_indices else None,
            self._embedding_names,
            self._inputs,
            self.embedding_dim(),
            self._output_dtype,
        )

    def embedding_configs(self) -> list[EmbeddingConfig]:
        return self._tables

    def need_indices(self) -> bool:
        return self._need_indices

    def embedding_dim(self) -> int:
        return self._lengths_per_embedding[0]

    def embedding_names_by_table(self) -> list[list[str]]:
        names: list[list[str]] = get_embedding_names_by_table(self._tables)
        return names


def bag_collection(
    handle: torch.Tensor,
    features: KeyedJaggedTensor,
    keys: list[str],
    dims: list[int],
    is_weighted: bool,
    dtype: torch.dtype,
) -> KeyedTensor:
    features = maybe_td_to_kjt(features, None)
    # This has each key's number of bags as a tensor, which the public methods would make a list.
    strides = features._stride_per_key_per_rank
    values = _graph.pooled(
        handle,
        sum(dims),
        dtype,
        features.values(),
        features.weights() if is_weighted else None,
        lengths=features.lengths(),
        keys=features.keys(),
        batch_sizes=None if strides is None else torch.as_tensor(strides).sum(dim=1),
        inverse=features.inverse_indices_or_none(),
    )
    return KeyedTensor(list(keys), list(dims), values)


def collection(
    handle: torch.Tensor,
    features: KeyedJaggedTensor,
    indices: KeyedJaggedTensor | None,
    keys: list[str],
    inputs: list[str],
    dim: int,
    dtype: torch.dtype,
) -> dict[str, JaggedTensor]:
    """The results' weights are the values of `indices`, if that is given."""
    bags = maybe_td_to_kjt(features, None).to_dict()
    numbers = None if indices is None else maybe_td_to_kjt(indices, None).to_dict()
    matrices = _graph.unpooled(handle, dim, dtype, [bags[name].values() for name in inputs])
    return {
        key: JaggedTensor(
            rows, None if numbers is None else numbers[name].values(), bags[name].lengths()
        )
        for key, name, rows in zip(keys, inputs, matrices, strict=True)
    }


# They read a batch's keys, which torch.fx cannot see, so it records a call of each.
torch.fx.wrap(bag_collection)
torch.fx.wrap(collection)

KEY_MAPS = "_managed_collision_collection"


def _readable_tables(module: torch.nn.Module) -> Sequence[PackedTable]:
    """Returns the module's tables, or none if its values cannot be read, as on the meta device."""
    try:
        return find_layers(module)[0].tables
    except (ExportError, IndexError):
        return []


def _refuse_mapping_twice(
    parent: torch.nn.Module, name: str, child: torch.nn.Module | None
) -> None:
    """torch calls this whenever one module is put inside another."""
    if (
        isinstance(child, CollectionStandIn)
        and isinstance(parent, BaseManagedCollisionEmbeddingCollection)
        and any(feature.id_map == "keys" for feature in child._lookup.latest.features)
    ):
        raise ValueError(
            f"the server maps raw ids to rows, and so would this wrapper; {REPLACE_THE_WRAPPER}"
        )


torch.nn.modules.module.register_module_module_registration_hook(_refuse_mapping_twice)
