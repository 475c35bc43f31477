"""Finds the tables in a live model, with the settings that reproduce its answers.

Classes are recognised by their names, so neither TorchRec nor FBGEMM need be installed.
"""

import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import torch

from hotrow._packed import ExportError, PackedTable, distinct_names
from hotrow._rows import SCALE_BIAS_BYTES, RowFormat, Rows
from hotrow.export import _layers, _max_norm, _reasons
from hotrow.export._graph_file import MAX_TABLE_BYTES
from hotrow.export._layers import Forward, Layer, Untyped
from hotrow.export._paths import Exclusions, children_of, join
from hotrow.export._tensors import float_rows, tbe_rows, with_remap, with_sorted_keys

ROW_ZERO_MODES = (1, 2, 4, 5)  # FBGEMM's BoundsCheckMode: WARNING and IGNORE, in both kernels.
_TBE_POOLINGS = ("sum", "mean", "none")


def find_layers(
    root: torch.nn.Module | Mapping[str, torch.nn.Module],
    has_graph: bool = False,
    exclude: Collection[str] = (),
) -> list[Layer]:
    """Returns every embedding module, with its tables named as they will be served.

    If the model `has_graph`, small modules that have a forward of their own are left to that. So is
    whatever is at the paths in `exclude`.
    """
    modules = root if isinstance(root, Mapping) else {"": root}
    if not all(isinstance(module, torch.nn.Module) for module in modules.values()):
        raise TypeError(
            "expected a module, or a dict of modules and hotrow.Tables; for a saved state dict, "
            "run `python -m hotrow.export`"
        )
    excluded = Exclusions(modules, exclude)
    search = _Search(excluded, has_graph)
    for path, module in modules.items():
        search.visit(module, path)
    layers = list(search.layers.values())
    _check_max_norm_is_private(layers)
    tables = [table for layer in layers for table in layer.tables]
    names = iter(
        distinct_names([table.name for table in tables], [table.source for table in tables])
    )
    return [
        replace(layer, tables=[replace(table, name=next(names)) for table in layer.tables])
        for layer in layers
    ]


class _Search:
    """Collects the embedding modules within the modules that it visits."""

    def __init__(self, excluded: Exclusions, has_graph: bool = False) -> None:
        self.layers: dict[torch.nn.Module, Layer] = {}
        self._excluded = excluded
        self._has_graph = has_graph
        self._ancestors: list[torch.nn.Module] = []  # A module may refer to one around it.

    def visit(self, module: torch.nn.Module, path: str) -> None:
        if module in self._ancestors or module in self._excluded:
            return
        if self._has_graph and _suits_graph(module):
            return
        if layer := self.layers.get(module):
            if layer.is_plain:
                self.layers[module] = replace(layer, aliases=[*layer.aliases, path])
            return
        try:
            layer = self._read(module, path)
        except ExportError as error:
            if not path or "exclude=" in str(error):
                raise
            raise ExportError(f"{error}; to leave it out, pass exclude=[{path!r}]") from None
        if layer:
            self._excluded.check_none_within(layer)
            self.layers[module] = layer
            return
        self._ancestors.append(module)
        for child_path, child in children_of(module, path):
            self.visit(child, child_path)
        self._ancestors.pop()

    def _read(self, module: torch.nn.Module, path: str) -> Layer | None:
        """Returns None for a module that is not an embedding module, but may have some."""
        for kind in type(module).__mro__:
            if attribute := _PROCESSORS.get(_name_of(kind)):
                if getattr(module, attribute) not in self._excluded:
                    flag = f"exclude=[{join(path, attribute)!r}]"
                    raise _refusal(module, path, f"{_reasons.PROCESSORS}: pass {flag}")
                # The float class has its collection as a child, and the quantised class is one.
                is_quantised = kind.__module__ == _QUANTISED
                return self._read(without_processor(module), path) if is_quantised else None
            if reason := _REASONS.get(_name_of(kind)):
                raise _refusal(module, path, reason)
            if known := _READERS.get(_name_of(kind)):
                if type(module).forward is not vars(kind)["forward"]:
                    raise _refusal(module, path, f"its forward is not {kind.__name__}'s")
                read, forward = known
                return Layer(module, path, read(module, path), forward)
        _check_holds_no_table(module, path)
        if not self._has_graph:  # A graph has every matrix that is not a table.
            _warn_of_matrices(module, path)
        return None


def without_processor(module: Untyped) -> Untyped:
    """Returns a plain quantised collection that shares a feature-processed one's tables."""
    plain = object.__new__(sys.modules[_QUANTISED].EmbeddingBagCollection)
    children = {name: each for name, each in module._modules.items() if name != "feature_processor"}
    vars(plain).update(vars(module), _modules=children)
    return plain


def _suits_graph(module: torch.nn.Module) -> bool:
    return (
        isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag)
        and type(module).forward not in (torch.nn.Embedding.forward, torch.nn.EmbeddingBag.forward)
        and module.weight.nbytes <= MAX_TABLE_BYTES
        and module.max_norm is None
    )


def _tables_in(module: torch.nn.Module, path: str) -> list[PackedTable]:
    search = _Search(Exclusions({}, ()))
    search.visit(module, path)
    return [table for layer in search.layers.values() for table in layer.tables]


def _check_max_norm_is_private(layers: Collection[Layer]) -> None:
    """Refuses tied modules of which one would shorten rows under the other."""
    norms: dict[int, object] = {}
    for layer in layers:
        if layer.is_plain and (weight := layer.module._parameters.get("weight")) is not None:
            norm = layer.module.max_norm and (layer.module.max_norm, layer.module.norm_type)
            if norms.setdefault(weight.data_ptr(), norm) != norm and weight.numel():
                raise ExportError(f"{layer.label}: {_reasons.SHARED_MAX_NORM}")


def _check_holds_no_table(module: torch.nn.Module, path: str) -> None:
    """Refuses a supposedly dense or container module that may hold a table."""
    if "Embedding" in getattr(module, "original_name", ""):
        raise _refusal(module, path, "it is TorchScript; export the module before it is scripted")
    is_unknown = any(
        package.startswith(_EMBEDDING_LIBRARIES) and not package.startswith(_DENSE_OR_CONTAINERS)
        for package in _packages_of(module)
    )
    if is_unknown and any(True for each in (module.parameters(), module.buffers()) for _ in each):
        raise _refusal(module, path, _reasons.UNKNOWN_MODULE)


def _warn_of_matrices(module: torch.nn.Module, path: str) -> None:
    if any(
        package.startswith(("torch.", *_EMBEDDING_LIBRARIES))
        for package in _packages_of(module)[:-1]
    ) and not (isinstance(module, torch.nn.ParameterDict | torch.nn.ParameterList)):
        return
    for name, parameter in module.named_parameters(recurse=False):
        if not torch.nn.parameter.is_lazy(parameter) and parameter.ndim == 2:
            warnings.warn(
                f"{join(path, name)} is a matrix in no embedding module, so it is not exported; "
                "if it is a table, put it in an nn.Embedding",
                stacklevel=1,
            )


def _packages_of(module: torch.nn.Module) -> list[str]:
    """Returns where the module's class and its bases are defined, ending with nn.Module."""
    return [kind.__module__ for kind in type(module).__mro__ if issubclass(kind, torch.nn.Module)]


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _refusal(module: torch.nn.Module, path: str, reason: str) -> ExportError:
    return ExportError(f"{f'{path}: ' if path else ''}{type(module).__name__}: {reason}")


def _rows_of(module: Untyped, source: str) -> Rows:
    if not _max_norm.has_max_norm(module):
        return float_rows(module.weight, source)
    if "forward" in vars(module):  # It could not be run on a copy of its weights.
        raise _refusal(module, source, "it has both max_norm and a replaced forward")
    return float_rows(module.weight, source, module.max_norm, module.norm_type)


def _embedding(module: torch.nn.Embedding | torch.nn.EmbeddingBag, path: str) -> list[PackedTable]:
    source = join(path, "weight")
    table = PackedTable(path or "embedding", source, _rows_of(module, source), pooling="none")
    if isinstance(module, torch.nn.Embedding):
        return [table]

    if module.mode == "max":
        raise _refusal(module, path, "the server has no max pooling")
    weights = "optional" if module.mode == "sum" else "ignored"
    return [replace(table, pooling=module.mode, weights=weights, padding_id=module.padding_idx)]


def _collection(module: Untyped, path: str) -> list[PackedTable]:
    """Returns the tables of a TorchRec collection: pooled or not, and float or quantised."""
    if pooled := hasattr(module, "embedding_bag_configs"):
        holder, configs = "embedding_bags", module.embedding_bag_configs()
    else:
        holder, configs = "embeddings", module.embedding_configs()
    quantised = {
        table.name: table
        for tbe in getattr(module, "_emb_modules", [])
        for table in _tables_in(tbe, path)
    }
    tables = []
    for config in configs:
        source = join(path, holder, config.name, "weight")
        table = quantised.get(config.name) or PackedTable(
            config.name,
            source,
            _rows_of(getattr(module, holder)[config.name], source),
            pooling=config.pooling.name.lower() if pooled else "none",
        )
        weights = "required" if pooled and module.is_weighted() else "ignored"
        tables.append(replace(table, source=source, features=config.feature_names, weights=weights))
    return tables


def _managed_collection(module: Untyped, path: str) -> list[PackedTable]:
    """Returns the tables of a managed-collision collection, with their keys.

    The float class wraps a collection, and the quantised class is a collection itself.
    """
    if hasattr(module, "_embedding_module"):
        tables = _tables_in(module._embedding_module, join(path, "_embedding_module"))
    else:
        tables = _collection(module, path)
    maps = module._managed_collision_collection._managed_collision_modules
    return [_with_managed_keys(table, maps[table.name]) for table in tables]


def _with_managed_keys(table: PackedTable, keys: Untyped) -> PackedTable:
    if _name_of(type(keys)) != "torchrec.modules.mc_modules.MCHManagedCollisionModule":
        raise _refusal(keys, table.source, _reasons.UNSORTED_COLLISIONS)
    if keys._input_hash_func is not None:
        raise _refusal(keys, table.source, "the server cannot run its input_hash_func")
    return with_sorted_keys(table, keys._mch_sorted_raw_ids, keys._mch_remapped_ids_mapping)


def _tbe(module: Untyped, path: str) -> list[PackedTable]:
    """Returns the tables of FBGEMM's table-batched embedding (TBE) for inference."""
    if not module.weight_initialized:
        raise _refusal(module, path, "its weights are not initialised")
    if module.scale_bias_size_in_bytes != SCALE_BIAS_BYTES:
        raise _refusal(module, path, "its scales and biases are not fp16")
    if module.max_float8_D and (module.fp8_exponent_bits, module.fp8_exponent_bias) != (4, 7):
        raise _refusal(module, path, "the server's fp8 has 4 exponent bits and a bias of 7")
    tables = []
    for index, (weight, _) in enumerate(module.split_embedding_weights(split_scale_shifts=False)):
        name, _, dim, precision, _ = module.embedding_specs[index]
        name = name or f"t{index}"
        source = join(path, name)
        table = PackedTable(
            name,
            source,
            tbe_rows(weight, RowFormat(precision.value, dim), source),
            pooling=_TBE_POOLINGS[module.pooling_mode],
            features=_tbe_features(module, index, name),
            unknown_ids="first_row" if module.bounds_check_mode_int in ROW_ZERO_MODES else "error",
        )
        remap = _tbe_remap(module, path, index)
        tables.append(with_remap(table, remap) if len(remap) else table)
    return tables


def _tbe_features(module: Untyped, index: int, table: str) -> list[str]:
    if module.feature_names_per_table:
        return list(module.feature_names_per_table[index])
    count = module.feature_table_map.count(index)
    return [f"{table}_{number}" for number in range(count)] if count > 1 else []


def _tbe_remap(module: Untyped, path: str, index: int) -> Untyped:
    """Returns the stored row of each of a table's original ids, or nothing if it is not pruned."""
    if not len(module.original_rows_per_table):
        return torch.empty(0)
    tables = len(module.embedding_specs)
    if list(module.feature_table_map) != list(range(tables)):
        raise _refusal(module, path, "FBGEMM misapplies remaps unless feature i has table i")
    if len(bounds := module.index_remappings_array_offsets):
        return module.index_remappings_array[bounds[index] : bounds[index + 1]]

    # A hash table can only be queried, so look up all ids as one bag of this table.
    count = int(module.original_rows_per_table[index])
    ids = torch.arange(count, dtype=torch.int32, device=module.current_device)
    offsets = ids.new_tensor([0] * (index + 1) + [count] * (tables - index))
    if module.index_remapping_hash_table_cpu is not None:
        return module.index_remapping_hash_table_cpu.lookup(ids, offsets)
    hashed = module.index_remapping_hash_table, module.index_remapping_hash_table_offsets
    return torch.ops.fbgemm.pruned_hashmap_lookup(ids, offsets, *hashed)


_FLOAT = "torchrec.modules"
_QUANTISED = "torchrec.quant.embedding_modules"
_TBE = "fbgemm_gpu.split_table_batched_embeddings_ops"

_COLLECTION = _collection, _layers.run_collection
_MANAGED = _managed_collection, _layers.run_collection

_READERS: dict[str, tuple[Callable[[Untyped, str], list[PackedTable]], Forward]] = {
    "torch.nn.modules.sparse.Embedding": (_embedding, _layers.run_embedding),
    "torch.nn.modules.sparse.EmbeddingBag": (_embedding, _layers.run_bag),
    f"{_FLOAT}.embedding_modules.EmbeddingBagCollection": _COLLECTION,
    f"{_FLOAT}.embedding_modules.EmbeddingCollection": _COLLECTION,
    f"{_FLOAT}.mc_embedding_modules.BaseManagedCollisionEmbeddingCollection": _MANAGED,
    f"{_QUANTISED}.EmbeddingBagCollection": _COLLECTION,
    f"{_QUANTISED}.EmbeddingCollection": _COLLECTION,
    f"{_QUANTISED}.QuantManagedCollisionEmbeddingBagCollection": _MANAGED,
    f"{_QUANTISED}.QuantManagedCollisionEmbeddingCollection": _MANAGED,
    f"{_TBE}_inference.IntNBitTableBatchedEmbeddingBagsCodegen": (_tbe, _layers.run_tbe),
}

# The modules that have feature processors, and the attribute in which each keeps them.
_PROCESSORS = {
    f"{_FLOAT}.fp_embedding_modules.FeatureProcessedEmbeddingBagCollection": "_feature_processors",
    f"{_QUANTISED}.FeatureProcessedEmbeddingBagCollection": "feature_processor",
}

# Any other module from these libraries is refused if it has tensors, unless it comes from
# _DENSE_OR_CONTAINERS.
_EMBEDDING_LIBRARIES = ("torchrec.", "fbgemm_gpu.")
_DENSE_OR_CONTAINERS = (
    *(f"{_FLOAT}.{name}" for name in ("activation", "crossnet", "deepfm", "mlp", "regroup")),
    *(f"{_FLOAT}.{name}" for name in ("debug_embedding", "embedding_tower", "mc_adapter", "pec_")),
    f"{_FLOAT}.feature_processor",  # Outside a collection, it makes weights that the caller sends.
    "torchrec.distributed.model_parallel",
    "torchrec.inference.",
    "torchrec.metrics.",
    "torchrec.models.",
    "fbgemm_gpu.permute_",
)

# The modules that are refused with a specific reason.
_REASONS = {
    f"{_FLOAT}.mc_modules.ManagedCollisionCollection": _reasons.LOOSE_COLLISIONS,
    f"{_FLOAT}.itep_embedding_modules.ITEPEmbeddingBagCollection": _reasons.TRAINING_PRUNING,
    f"{_FLOAT}.itep_embedding_modules.ITEPEmbeddingCollection": _reasons.TRAINING_PRUNING,
    "torchrec.distributed.types.ShardedModule": _reasons.SHARDED,
    f"{_TBE}_training.SplitTableBatchedEmbeddingBagsCodegen": _reasons.TRAINING_TBE,
    f"{_TBE}_training.DenseTableBatchedEmbeddingBagsCodegen": _reasons.TRAINING_TBE,
    f"{_FLOAT}.fused_embedding_modules.FusedEmbeddingBagCollection": _reasons.TRAINING_TBE,
    f"{_FLOAT}.fused_embedding_modules.FusedEmbeddingCollection": _reasons.TRAINING_TBE,
    "torch.ao.nn.quantized.modules.embedding_ops.Embedding": _reasons.PREPACKED,
}
