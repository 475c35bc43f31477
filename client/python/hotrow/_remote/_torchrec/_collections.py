"""Reads TorchRec's collections: their features, their settings and their saved tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torchrec import EmbeddingBagConfig, PoolingType
from torchrec.modules.embedding_configs import BaseEmbeddingConfig
from torchrec.modules.embedding_modules import get_embedding_names_by_table
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

from hotrow._packed import ExportError, PackedTable
from hotrow._protocol import Feature, Model
from hotrow._remote._features import LocalFeature
from hotrow._rows import RowFormat
from hotrow.export import _discovery
from hotrow.export._layers import Untyped, is_customised
from hotrow.export._paths import join
from hotrow.export._state_dict import TableOptions, read_tables
from hotrow.export._tensors import why_unreadable


def features_of(
    configs: Sequence[BaseEmbeddingConfig],
    holder: str = "",
    **settings: Any,  # noqa: ANN401
) -> list[LocalFeature]:
    """Returns the tables' features. `holder` is the path of their ModuleDict, if it is known."""
    return [
        LocalFeature(
            key,
            name,
            config.name,
            holder and join(holder, config.name, "weight"),
            config.pooling.name.lower() if isinstance(config, EmbeddingBagConfig) else "none",
            config.embedding_dim,
            config.num_embeddings,
            config.num_embeddings_post_pruning,
            **settings,
        )
        for config, keys in zip(configs, get_embedding_names_by_table(configs), strict=True)
        for name, key in zip(config.feature_names, keys, strict=True)
    ]


def in_column_order(features: Sequence[LocalFeature], module: Untyped) -> list[LocalFeature]:
    """A quantised collection groups its columns by pooling."""
    by_key = {feature.key: feature for feature in features}
    return [by_key[key] for key in module._embedding_names]


def output_dtype_of(module: Untyped) -> torch.dtype:
    """A float collection gives float32, whatever type its tables have."""
    return module.output_dtype() if hasattr(module, "output_dtype") else torch.float32


def pooled_tables_of(model: Model) -> list[EmbeddingBagConfig]:
    tables: dict[str, EmbeddingBagConfig] = {}
    for feature in model.features:
        if feature.pooling != "none":
            pooling = PoolingType[feature.pooling.upper()]
            table = EmbeddingBagConfig(
                feature.table_rows, feature.dim, feature.table, pooling=pooling
            )
            tables.setdefault(feature.table, table).feature_names.append(feature.input)
    return list(tables.values())


def requires_weights(configs: Sequence[BaseEmbeddingConfig], model: Model) -> bool:
    try:
        return any(each.find_in(model).weights == "required" for each in features_of(configs))
    except LookupError as error:
        raise ValueError(*error.args) from None


def check_is_plain(module: Untyped) -> None:
    """Raises a ValueError unless the server treats ids and weights as a bag collection does."""
    if hasattr(module, "feature_processor"):
        raise ValueError(
            "the collection has a feature processor, which the server cannot run; use hotrow.remote"
        )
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


def is_trained(tables: Sequence[PackedTable], configs: Sequence[BaseEmbeddingConfig]) -> bool:
    """Returns whether any value is outside the range that TorchRec initialises it in."""
    for table, config in zip(tables, configs, strict=True):
        limit = max(abs(config.get_weight_init_min()), abs(config.get_weight_init_max()))
        limit *= 1 + 2**-7  # Allow for rounding to a narrow type.
        if any(abs(table.rows.format.decode(rows)).max() > limit for rows in table.rows.blocks()):
            return True
    return False


def tables_of_state(
    state: Mapping[str, object], configs: Sequence[BaseEmbeddingConfig], served: Sequence[Feature]
) -> list[PackedTable]:
    """Returns the tables of a collection that its state dict has values for."""
    tensors = {
        key: value
        for key, value in state.items()
        if isinstance(value, torch.Tensor) and not why_unreadable(value)
    }
    found = _discovery.find_tables(tensors)
    precisions = {feature.table.rpartition(".")[2]: feature.precision for feature in served}
    stated = {}
    for config in configs:
        if config.name in found:
            # Work out how the rows are quantised, if they are. A hand-made config may not say.
            precision = config.data_type.value.lower()
            if precision == "fp32":
                precision = precisions.get(config.name, precision)
            stored = RowFormat(precision, config.embedding_dim)
            stated[config.name] = TableOptions(
                config.feature_names, "sum", unknown_ids="error", stored=stored
            )
    try:
        return read_tables(tensors, list(stated), stated) if stated else []
    except ExportError as error:
        raise ValueError(f"the server's tables cannot be checked against these: {error}") from None
