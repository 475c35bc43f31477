"""Stand-ins for collections with managed collisions or feature processors, and the choice of one.

The float feature-processed wrapper needs none, since its collection is a child of its own.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import torch
import torchrec
from torchrec import JaggedTensor, KeyedJaggedTensor, KeyedTensor
from torchrec.modules.mc_embedding_modules import BaseManagedCollisionEmbeddingCollection
from torchrec.modules.mc_modules import MCHManagedCollisionModule
from torchrec.quant import embedding_modules as quantised

from hotrow._packed import PackedTable
from hotrow._remote._features import LocalFeature
from hotrow._remote._lookup import Lookup
from hotrow._remote._stand_in import Copy, Replacement, StandIn
from hotrow._remote._torchrec import _collections
from hotrow._remote._torchrec._key_maps import KeyMaps
from hotrow._remote._torchrec._stand_ins import (
    KEY_MAPS,
    CollectionStandIn,
    RemoteEmbeddingBagCollection,
    RemoteEmbeddingCollection,
)
from hotrow.export._layers import Untyped
from hotrow.export._modules import ROW_ZERO_MODES, without_processor
from hotrow.export._paths import join


class _Managed(CollectionStandIn):
    """The server maps raw ids to rows, as the local module does in evaluation mode.

    It does not say which rows those were. So if the local module's results have them, the stand-in
    keeps a copy of the key maps.
    """

    _returns_rows = False

    @property
    def _embedding_module(self) -> Self:
        """Models read the settings of the collection within the wrapper."""
        return self

    _embedding_bag_collection = _embedding_collection = _embedding_module

    def _remapped(self, features: KeyedJaggedTensor) -> KeyedJaggedTensor:
        key_maps = self._modules.get(KEY_MAPS)
        return None if key_maps is None else key_maps(features)


class RemoteManagedCollisionEmbeddingBagCollection(_Managed, RemoteEmbeddingBagCollection):
    def forward(
        self, features: KeyedJaggedTensor, mutate_miss_lengths: bool = True
    ) -> tuple[KeyedTensor, KeyedJaggedTensor | None]:
        return super().forward(features), self._remapped(features)


class RemoteManagedCollisionEmbeddingCollection(_Managed, RemoteEmbeddingCollection):
    def forward(  # type: ignore[override]
        self, features: KeyedJaggedTensor, mutate_miss_lengths: bool = True
    ) -> tuple[dict[str, JaggedTensor], KeyedJaggedTensor | None]:
        remapped = self._remapped(features)
        return self._rows(features, remapped), remapped if self._returns_rows else None


class RemoteFeatureProcessedEmbeddingBagCollection(RemoteEmbeddingBagCollection):
    """Stands in for the quantised class, whose processor is a part of the collection."""

    def forward(self, features: KeyedJaggedTensor) -> KeyedTensor:
        return super().forward(self.feature_processor(features))

    def _tables_of_state(self, state: Mapping[str, Any]) -> list[PackedTable]:
        return super()._tables_of_state(
            {key: each for key, each in state.items() if not key.startswith("feature_processor.")}
        )


_MANAGED = (
    BaseManagedCollisionEmbeddingCollection,
    quantised.QuantManagedCollisionEmbeddingBagCollection,
    quantised.QuantManagedCollisionEmbeddingCollection,
)
_QUANTISED = (quantised.EmbeddingBagCollection, quantised.EmbeddingCollection)

# The local classes that have stand-ins. Each comes before its base classes.
KINDS = (
    *_MANAGED,
    quantised.FeatureProcessedEmbeddingBagCollection,
    *_QUANTISED,
    torchrec.EmbeddingBagCollection,
    torchrec.EmbeddingCollection,
)


def replacement_for(module: Untyped, path: str) -> Replacement:
    inner: Untyped = getattr(module, "_embedding_module", module)
    for each in (module, inner):
        _check_has_known_forward(each)
    is_managed, is_pooled = isinstance(module, _MANAGED), hasattr(inner, "embedding_bag_configs")
    holder = join(
        path,
        "" if inner is module else "_embedding_module",
        "embedding_bags" if is_pooled else "embeddings",
    )
    if is_managed:
        for name, key_map in getattr(module, KEY_MAPS)._managed_collision_modules.items():
            if type(key_map) is not MCHManagedCollisionModule or key_map._input_hash_func:
                raise ValueError(f"table {name!r} hashes its ids, which the server cannot do")
    is_processed = isinstance(module, quantised.FeatureProcessedEmbeddingBagCollection)

    def make(lookup: Lookup, copy: Copy) -> StandIn:
        if is_managed:
            return _managed_stand_in(module, inner, lookup)
        if is_processed:
            stand_in = RemoteFeatureProcessedEmbeddingBagCollection._of(module, lookup)
            stand_in.feature_processor = copy(module.feature_processor)
            return stand_in
        kind = RemoteEmbeddingBagCollection if is_pooled else RemoteEmbeddingCollection
        return kind._of(module, lookup)

    return Replacement(
        without_processor(module) if is_processed else module,
        _features_of(inner, holder, is_managed),
        make,
        has_key_maps=is_managed and _needs_key_maps(module, inner),
    )


def _check_has_known_forward(module: torch.nn.Module) -> None:
    kind: Untyped = next((kind for kind in KINDS if isinstance(module, kind)), None)
    if kind is None:
        raise ValueError(f"there is no stand-in for its {type(module).__name__}")
    if type(module).forward is not kind.forward:
        raise ValueError(f"its forward is not {kind.__name__}'s")


def _features_of(collection: Untyped, holder: str, is_managed: bool) -> list[LocalFeature]:
    is_quantised = isinstance(collection, _QUANTISED)
    repairs_ids = is_quantised and all(
        tbe.bounds_check_mode_int in ROW_ZERO_MODES for tbe in collection._emb_modules
    )
    settings = {
        "id_maps": ("keys",) if is_managed else ("none",),
        "unknown_ids": "last_row" if is_managed else "first_row" if repairs_ids else "error",
    }
    if hasattr(collection, "embedding_bag_configs"):
        configs, is_weighted = collection.embedding_bag_configs(), collection.is_weighted()
        features = _collections.features_of(configs, holder, is_weighted=is_weighted, **settings)
        features = _collections.in_column_order(features, collection)
    elif is_quantised:
        # It groups its tables by precision, and names the features of each group on their own.
        groups = collection._key_to_tables.values()
        features = [
            each for group in groups for each in _collections.features_of(group, holder, **settings)
        ]
        features = list({each.key: each for each in features}.values())
    else:
        features = _collections.features_of(collection.embedding_configs(), holder, **settings)
    if is_quantised and hasattr(collection, "embedding_bag_configs"):
        return features
    return [replace(each, stored_rows=None) for each in features]  # Only that class prunes.


def _managed_stand_in(module: Untyped, inner: Untyped, lookup: Lookup) -> StandIn:
    stand_in: _Managed
    if hasattr(inner, "embedding_bag_configs"):
        stand_in = RemoteManagedCollisionEmbeddingBagCollection._of(inner, lookup)
    else:
        stand_in = RemoteManagedCollisionEmbeddingCollection._of(inner, lookup)
    stand_in._returns_rows = _returns_rows(module, inner)
    if _needs_key_maps(module, inner):
        stand_in.add_module(KEY_MAPS, KeyMaps(getattr(module, KEY_MAPS)).train(module.training))
    return stand_in


def _returns_rows(managed: Untyped, inner: Untyped) -> bool:
    # The quantised classes, which have no inner collection, return the rows whatever they are told.
    return inner is managed or bool(managed._return_remapped_features)


def _needs_key_maps(managed: Untyped, inner: Untyped) -> bool:
    needs_indices = not hasattr(inner, "embedding_bag_configs") and inner.need_indices()
    return _returns_rows(managed, inner) or needs_indices
