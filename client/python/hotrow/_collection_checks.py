"""Checks that a served model has the features and settings of a TorchRec collection."""

from collections.abc import Iterable, Sequence

from torchrec import EmbeddingBagConfig
from torchrec.modules.embedding_modules import (
    EmbeddingBagCollectionInterface,
    get_embedding_names_by_table,
)
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

from hotrow._protocol import Feature, Model
from hotrow._verify import find_feature
from hotrow.export._layers import is_customised

REPLACE_THE_WRAPPER = (
    "put RemoteEmbeddingBagCollection(client, tables) in place of the whole managed-collision "
    "module, or keep that and export only the collection inside it"
)


def find_features(model: Model, tables: Sequence[EmbeddingBagConfig]) -> dict[str, Feature]:
    """Returns the served feature for each of the tables' features, or raises a ValueError.

    The keys are TorchRec's names, which differ from the server's if another collection shares an
    input.
    """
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
    # A pruned table has fewer rows than ids, and a config may give either. A keyed table's
    # size changes, and does not bear on its answers.
    sizes = {table.num_embeddings, table.num_embeddings_post_pruning}
    if feature.id_map != "keys" and sizes.isdisjoint({feature.table_rows, feature.id_count}):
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


def check_weights(features: Iterable[Feature], is_weighted: bool) -> None:
    for feature in features:
        if feature.weights in (("ignored", "unstated") if is_weighted else ("required",)):
            raise ValueError(
                f"the collection is {'' if is_weighted else 'not '}weighted, but the server's "
                f"table {feature.table!r} has weights: {feature.weights}"
            )


def check_is_plain(module: EmbeddingBagCollectionInterface, features: Iterable[Feature]) -> None:
    """Raises a ValueError unless the server treats ids and weights exactly as the module does."""
    if hasattr(module, "feature_processor"):
        raise ValueError("the collection has a feature processor, which the server cannot run")
    if is_customised(module) or not type(module).forward.__module__.startswith("torchrec."):
        raise ValueError(
            "the collection has a hook or a forward of its own, which the server cannot run; make "
            "a RemoteEmbeddingBagCollection(client, tables), and put that code around it"
        )
    if isinstance(module, FusedEmbeddingBagCollection):
        computed = [table for group in module._key_to_tables.values() for table in group]
        if computed != module.embedding_bag_configs():
            raise ValueError(
                "TorchRec gives this fused collection's columns one another's names, since its "
                "tables of one pooling and type are not adjacent; list those together"
            )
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
                f"takes rows; {REPLACE_THE_WRAPPER}"
            )
