"""Random instances of PyTorch's, TorchRec's and FBGEMM's embedding modules and their wrappers.

Each comes with what its author would say of it, and with its own answers to a batch. Those owe
nothing to the package's ways of running a module.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
import torchrec
from fbgemm_gpu.batched_unary_embeddings_ops import BatchedUnaryEmbeddingBag
from peers import fbgemm_tbe, quantise
from torch import nn
from torch.ao import quantization
from torch.ao.nn import qat
from torch.ao.nn import quantized as prepacked
from torch.nn.utils import parametrizations, parametrize, prune
from torchrec.modules import (
    debug_embedding_modules,
    embedding_tower,
    feature_processor_,
    fp_embedding_modules,
    fused_embedding_modules,
    hash_mc_modules,
    itep_embedding_modules,
    itep_modules,
    mc_adapter,
    mc_embedding_modules,
    mc_modules,
    pec_embedding_modules,
)
from torchrec.quant import embedding_modules as quantised

CPU = torch.device("cpu")
ROWS = 24


@dataclass
class Sample:
    module: nn.Module
    tables: dict  # By name: its features, pooling, weights, padding_id and stored, as far as set.
    run: Callable  # From a KeyedJaggedTensor to a matrix for each feature.
    ids: torch.Tensor = field(default_factory=lambda: torch.arange(ROWS))
    plain: bool = False  # It must never be refused.
    hidden: bool = False  # It does something that leaves no trace in its state dict.
    exportable: bool = False  # Even so, the live module must be exported.


def single(module, pooling, **options):
    """One of PyTorch's, which the model will call "t"."""
    weighted = pooling == "sum"

    def run(batch):
        bags = batch["t"]
        if pooling == "none":
            return {"t": module(bags.values())}
        offsets = bags.offsets() if module.include_last_offset else bags.offsets()[:-1]
        return {"t": module(bags.values(), offsets, bags.weights() if weighted else None)}

    table = {"pooling": pooling, "weights": "optional" if weighted else "ignored"}
    if pooling != "none" and getattr(module, "padding_idx", None) is not None:
        table["padding_id"] = module.padding_idx
    return Sample(module, {"t": table}, run, **options)


def torch_module(random, pooling=None, **options):
    pooling = pooling or random.choice(["none", "sum", "mean"])
    options["padding_idx"] = random.choice([None, 0, -1, 5])
    dim = random.randint(1, 20)
    if pooling == "none":
        module = nn.Embedding(ROWS, dim, **options)
    else:
        last = random.random() < 0.5
        module = nn.EmbeddingBag(ROWS, dim, mode=pooling, include_last_offset=last, **options)
    nn.init.normal_(module.weight)  # The padding's row too, as `from_pretrained` leaves it.
    return module, pooling


def changed(change, hidden=False):
    def make(random):
        module, pooling = torch_module(random)
        change(module)
        return single(module, pooling, hidden=hidden)

    return make


def configs(random, pooled=True, weighted=False):
    dim = 8 * random.randint(1, 3)
    tables = []
    for name in ["t", "u", "v"][: random.randint(1, 3)]:
        features = random.choice([[name], [f"{name}1", f"{name}2"]])
        if pooled:
            pooling = torchrec.PoolingType["SUM" if weighted else random.choice(["SUM", "MEAN"])]
            width = 8 * random.randint(1, 3)
            config = torchrec.EmbeddingBagConfig(
                ROWS, width, name, feature_names=features, pooling=pooling
            )
        else:
            config = torchrec.EmbeddingConfig(ROWS, dim, name, feature_names=features)
        tables.append(config)
    return tables


def collection(random, pooled=True, weighted=None):
    if not pooled:
        return torchrec.EmbeddingCollection(configs(random, pooled=False))
    weighted = random.random() < 0.3 if weighted is None else weighted
    return torchrec.EmbeddingBagCollection(configs(random, weighted=weighted), weighted)


def wrapped(module, inner=None, precision=None, **options):
    """`module` answers as a collection does, with the tables of `inner`."""
    inner = inner or module
    pooled = hasattr(inner, "embedding_bag_configs")
    tables = {}
    for config in inner.embedding_bag_configs() if pooled else inner.embedding_configs():
        tables[config.name] = {
            "features": config.feature_names,
            "pooling": config.pooling.name.lower() if pooled else "none",
            "weights": "required" if pooled and inner.is_weighted() else "ignored",
            **({"stored": (precision, config.embedding_dim)} if precision else {}),
        }

    def run(batch):
        result = module(batch)
        result = result[0] if isinstance(result, tuple) else result
        return result.to_dict() if pooled else {key: each.values() for key, each in result.items()}

    return Sample(module, tables, run, **options)


def quantised_collection(random, pooled):
    module, precision = collection(random, pooled), random.choice(["fp16", "int8", "int4"])
    if random.random() < 0.5:
        quantised.quant_prep_enable_quant_state_dict_split_scale_bias(module)
    if random.random() < 0.3:
        quantised.quant_prep_enable_register_tbes(module, [type(module)])
    kind = quantised.EmbeddingBagCollection if pooled else quantised.EmbeddingCollection
    return wrapped(quantise(module, kind, precision), precision=precision)


def trained_keys(sample, random):
    """Lets a managed-collision module learn some ids, and then asks for those and for others."""
    sample.ids = torch.tensor([random.randrange(2**40) for _ in range(ROWS)])
    sample.module.train()(batch_for(sample, sample.ids[: ROWS // 2]))
    sample.module.eval()
    return sample


def managed(random, pooled, hashed=False, precision=None, **options):
    inner = collection(random, pooled, weighted=False)
    tables = inner.embedding_bag_configs() if pooled else inner.embedding_configs()
    policies = [
        mc_modules.LFU_EvictionPolicy,
        mc_modules.LRU_EvictionPolicy,
        mc_modules.DistanceLFU_EvictionPolicy,
    ]
    maps = {
        table.name: hash_mc_modules.HashZchManagedCollisionModule(ROWS, CPU, 1)
        if hashed
        else mc_modules.MCHManagedCollisionModule(
            ROWS, CPU, random.choice(policies)(), 1, **options
        )
        for table in tables
    }
    kind = "EmbeddingBagCollection" if pooled else "EmbeddingCollection"
    module = getattr(mc_embedding_modules, f"ManagedCollision{kind}")(
        inner, mc_modules.ManagedCollisionCollection(maps, tables)
    )
    sample = wrapped(module, inner, hidden=bool(options))
    if hashed:  # Its kernels are not in every build of FBGEMM.
        return sample
    ids = trained_keys(sample, random).ids
    if not precision:
        return sample
    module._embedding_module = quantise(inner, getattr(quantised, kind), precision)
    module = quantise(module, getattr(quantised, f"QuantManagedCollision{kind}"), precision)
    return wrapped(module.eval(), precision=precision, ids=ids)


def adapter(random, pooled):
    kind = (
        mc_adapter.McEmbeddingBagCollectionAdapter
        if pooled
        else mc_adapter.McEmbeddingCollectionAdapter
    )
    module = kind(configs(random, pooled), 2**62, CPU, 1, zch_method="sort_zch")
    inner = next(module.children())._embedding_module.to_empty(device=CPU)
    for weight in inner.parameters():
        nn.init.normal_(weight)
    return trained_keys(wrapped(module, inner), random)


def processed(random, precision=None):
    inner = collection(random, weighted=True)
    lengths = {name: 8 for table in inner.embedding_bag_configs() for name in table.feature_names}
    if random.random() < 0.5:
        processors = feature_processor_.PositionWeightedModuleCollection(lengths)
    else:
        processors = {name: feature_processor_.PositionWeightedModule(8) for name in lengths}
    module = fp_embedding_modules.FeatureProcessedEmbeddingBagCollection(inner, processors)
    if precision:
        module = quantise(module, quantised.FeatureProcessedEmbeddingBagCollection, precision)
    return wrapped(module, inner, precision)


def pruned_in_training(random, pooled):
    inner = collection(random, pooled)
    kind = "ITEPEmbeddingBagCollection" if pooled else "ITEPEmbeddingCollection"
    pruner = itep_modules.GenericITEPModule({"t": 2 * ROWS})
    return wrapped(getattr(itep_embedding_modules, kind)(inner, pruner), inner)


def fused(random):
    """Its twin for sequences needs a GPU."""
    # Unless tables of one pooling are adjacent, it gives its columns one another's names.
    tables = sorted(configs(random), key=lambda table: table.pooling.name)
    kind = fused_embedding_modules.FusedEmbeddingBagCollection
    return wrapped(kind(tables, torch.optim.SGD, {"lr": 0.1}, device=CPU))


def debug(random, pooled):
    kind = "DebugEmbeddingBagCollection" if pooled else "DebugEmbeddingCollection"
    module = getattr(debug_embedding_modules, kind)(configs(random, pooled), CPU)
    return wrapped(module, next(module.children()), plain=True)


def around(wrap, pooled):
    def make(random):
        inner = collection(random, pooled)
        return wrapped(wrap(inner), inner, plain=True)

    return make


def tower(inner):
    return embedding_tower.EmbeddingTower(inner, nn.Identity())


def tbe(random):
    pooling = random.choice(["sum", "mean", "none"])
    module = fbgemm_tbe(
        {"t": torch.randn(ROWS, 16)}, random.choice(["fp8", "int8", "int2"]), pooling
    )

    def run(batch):
        return {"t": module(batch.values().int(), batch.offsets().int(), batch.weights())}

    return Sample(module, {"t": {"pooling": pooling, "weights": "optional"}}, run)


def quantisation_aware(random):
    config = quantization.default_embedding_qat_qconfig
    if random.random() < 0.5:
        return single(qat.Embedding(ROWS, 8, qconfig=config), "none")
    return single(qat.EmbeddingBag(ROWS, 8, mode="sum", qconfig=config), "sum")


class Scaled(nn.Embedding):
    def forward(self, ids):
        return 3 * super().forward(ids)


BOTH = {"bags": True, "sequences": False}
KINDS = {
    "Embedding": lambda random: single(*torch_module(random, "none"), plain=True),
    "EmbeddingBag, sum": lambda random: single(*torch_module(random, "sum"), plain=True),
    "EmbeddingBag, mean": lambda random: single(*torch_module(random, "mean"), plain=True),
    "EmbeddingBag, max": lambda random: single(*torch_module(random, "max")),
    "max_norm": lambda random: single(
        *torch_module(random, max_norm=0.1), hidden=True, exportable=True
    ),
    "subclass": lambda random: single(Scaled(ROWS, 4), "none", hidden=True),
    "hook": changed(lambda module: module.register_forward_hook(lambda *call: 2 * call[2]), True),
    "pruned": changed(lambda module: prune.random_unstructured(module, "weight", 0.5)),
    "weight_norm": changed(parametrizations.weight_norm),
    "spectral_norm": changed(lambda module: parametrizations.spectral_norm(module).eval()),
    "parametrised": changed(
        lambda module: parametrize.register_parametrization(module, "weight", nn.Tanh())
    ),
    "quantisation-aware": quantisation_aware,
    "prepacked Embedding": lambda random: single(prepacked.Embedding(ROWS, 8), "none"),
    "prepacked EmbeddingBag": lambda random: single(prepacked.EmbeddingBag(ROWS, 8), "sum"),
    "TorchScript": lambda random: single(torch.jit.script(nn.Embedding(ROWS, 4)), "none"),
    "inference TBE": tbe,
    "unary TBE": lambda random: single(BatchedUnaryEmbeddingBag(1, [ROWS]), "sum"),
    "feature processors": processed,
    "feature processors, quantised": partial(processed, precision="int8"),
    "fused": fused,
    "PEC": around(pec_embedding_modules.PECEmbeddingCollection, pooled=False),
    **{
        f"{name}, {kind}": make
        for kind, pooled in BOTH.items()
        for name, make in {
            "collection": around(lambda inner: inner, pooled),
            "tower": around(tower, pooled),
            "debug": partial(debug, pooled=pooled),
            "quantised": partial(quantised_collection, pooled=pooled),
            "in-training pruning": partial(pruned_in_training, pooled=pooled),
            "sorted collisions": partial(managed, pooled=pooled),
            "sorted collisions, quantised": partial(managed, pooled=pooled, precision="int8"),
            "hashed collisions": partial(managed, pooled=pooled, hashed=True),
            "input_hash_func": partial(
                managed, pooled=pooled, input_hash_func=lambda ids, _: ids // 3
            ),
            "collision adapter": partial(adapter, pooled=pooled),
        }.items()
    },
}


def batch_for(sample, ids=None, samples=20):
    """Weighted, whether or not the module applies weights."""
    ids = sample.ids if ids is None else ids
    keys = [key for name, table in sample.tables.items() for key in table.get("features", [name])]
    lengths = torch.randint(6, (len(keys) * samples,))
    values = ids[torch.randint(len(ids), (int(lengths.sum()),))]
    return torchrec.KeyedJaggedTensor(keys, values, torch.randn(len(values)), lengths=lengths)
