"""A small model around each kind of embedding module, and inputs of any batch size for it."""

import torch
import torchrec
from peers import quantise
from torch import nn
from torchrec.modules import mc_embedding_modules as managed
from torchrec.modules.feature_processor_ import (
    PositionWeightedModule,
    PositionWeightedModuleCollection,
)
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.mc_modules import (
    LFU_EvictionPolicy,
    ManagedCollisionCollection,
    MCHManagedCollisionModule,
)
from torchrec.quant import embedding_modules as quantised

import hotrow

ROWS, DIM = 40, 8
KEYS = ["b", "stray", "shared", "a"]


def tensors_in(result):
    """Flattens a module's result."""
    if isinstance(result, torch.Tensor):
        return [result]
    if isinstance(result, torchrec.KeyedTensor):
        return [result.values()]
    if isinstance(result, torchrec.JaggedTensor | torchrec.KeyedJaggedTensor):
        return tensors_in([result.values(), result.lengths(), result.weights_or_none()])
    if result is None:
        return []
    parts = result.values() if isinstance(result, dict) else result
    return [tensor for part in parts for tensor in tensors_in(part)]


def assert_same(ours, theirs):
    """Compares types, keys, shapes, dtypes and values."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif hasattr(theirs, "keys"):
        assert list(ours.keys()) == list(theirs.keys())
    torch.testing.assert_close(tensors_in(ours), tensors_in(theirs), rtol=1e-5, atol=1e-5)


class Plain(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.sparse, self.dense = sparse, nn.Linear(DIM, 2)

    def forward(self, ids):
        return self.dense(self.sparse(ids))


class WithOffsets(Plain):
    def forward(self, ids, offsets, weights):
        return self.dense(self.sparse(ids, offsets, per_sample_weights=weights))


class Keyed(Plain):
    """Takes the tensors of a KeyedJaggedTensor, so that a program's sizes can be dynamic."""

    def forward(self, ids, lengths, weights):
        result = self.sparse(torchrec.KeyedJaggedTensor(KEYS, ids, weights, lengths=lengths))
        rows = result[0] if isinstance(result, tuple) else result
        return [*(self.dense(rows_of(rows[key])) for key in "ab"), *tensors_in(result)]


def rows_of(value):
    return value if isinstance(value, torch.Tensor) else value.values()


def batch(samples=5, ids=ROWS, seed=0):
    generator = torch.Generator().manual_seed(samples + seed)
    lengths = torch.randint(4, (len(KEYS) * samples,), generator=generator)
    values = torch.randint(ids, (int(lengths.sum()),), generator=generator)
    weights = torch.randn(len(values), generator=generator)
    return torchrec.KeyedJaggedTensor(KEYS, values, weights, lengths=lengths)


def keyed_inputs(samples):
    bags = batch(samples)
    return bags.values(), bags.lengths(), bags.weights()


def matrix_inputs(samples):
    return (torch.randint(ROWS, (samples, 3), generator=torch.Generator().manual_seed(samples)),)


def offset_inputs(samples):
    bags = batch(samples)
    return bags.values(), bags.offsets()[:-1].long(), bags.weights()


def configs(pooled=True, mean=False, shared=True):
    kind = torchrec.EmbeddingBagConfig if pooled else torchrec.EmbeddingConfig
    pooling = {"pooling": torchrec.PoolingType.MEAN} if mean else {}
    return [
        kind(ROWS, DIM, "first", feature_names=["a", "shared"], **pooling),
        kind(ROWS, DIM, "second", feature_names=["b", "shared"] if shared else ["b"]),
    ]


def trained(module):
    for parameter in module.parameters():
        parameter.data.normal_()
    return module


def bags(weighted=False, **options):
    return trained(torchrec.EmbeddingBagCollection(configs(mean=not weighted), weighted, **options))


def sequences(**options):
    return trained(torchrec.EmbeddingCollection(configs(pooled=False), **options))


def with_keys(pooled=True, need_indices=False, **options):
    """It has learnt most of the ids that a batch has."""
    tables, cpu = configs(pooled, shared=False), torch.device("cpu")
    maps = {
        each.name: MCHManagedCollisionModule(ROWS, cpu, LFU_EvictionPolicy(), 1) for each in tables
    }
    collisions = ManagedCollisionCollection(maps, tables)
    if pooled:
        inner = torchrec.EmbeddingBagCollection(tables)
        module = managed.ManagedCollisionEmbeddingBagCollection(inner, collisions, **options)
    else:
        inner = torchrec.EmbeddingCollection(tables, need_indices=need_indices)
        module = managed.ManagedCollisionEmbeddingCollection(inner, collisions, **options)
    module(batch(30, ids=30))
    return trained(module).eval()


def with_processors(as_collection=False):
    names = ["a", "b", "shared"]
    processors = {name: PositionWeightedModule(4) for name in names}
    if as_collection:
        processors = PositionWeightedModuleCollection(dict.fromkeys(names, 4))
    return trained(FeatureProcessedEmbeddingBagCollection(bags(weighted=True), processors))


def int8(module, kind):
    return quantise(module, kind, "int8")


# For each kind, functions that make the module and its inputs.
KINDS = {
    "embedding": (lambda: nn.Embedding(ROWS, DIM, padding_idx=1), matrix_inputs),
    "mean_bag": (lambda: nn.EmbeddingBag(ROWS, DIM, padding_idx=-2), matrix_inputs),
    "sum_bag": (lambda: nn.EmbeddingBag(ROWS, DIM, mode="sum"), offset_inputs),
    "bags": (bags, keyed_inputs),
    "weighted_bags": (lambda: bags(weighted=True), keyed_inputs),
    "sequences": (lambda: sequences(need_indices=True), keyed_inputs),
    "keyed_bags": (with_keys, keyed_inputs),
    "keyed_sequences": (lambda: with_keys(pooled=False), keyed_inputs),
    "remapping_bags": (lambda: with_keys(return_remapped_features=True), keyed_inputs),
    "indexed_keyed_sequences": (lambda: with_keys(False, need_indices=True), keyed_inputs),
    "processed": (with_processors, keyed_inputs),
    "processed_together": (lambda: with_processors(as_collection=True), keyed_inputs),
    "int8_bags": (lambda: int8(bags(), quantised.EmbeddingBagCollection), keyed_inputs),
    "int8_sequences": (lambda: int8(sequences(), quantised.EmbeddingCollection), keyed_inputs),
    "int8_keyed_bags": (
        lambda: int8(with_keys(), quantised.QuantManagedCollisionEmbeddingBagCollection),
        keyed_inputs,
    ),
    "int8_keyed_sequences": (
        lambda: int8(with_keys(False), quantised.QuantManagedCollisionEmbeddingCollection),
        keyed_inputs,
    ),
    "int8_processed": (
        lambda: int8(with_processors(True), quantised.FeatureProcessedEmbeddingBagCollection),
        keyed_inputs,
    ),
}


def make_model(kind):
    make, inputs = KINDS[kind]
    wrapper = {matrix_inputs: Plain, offset_inputs: WithOffsets, keyed_inputs: Keyed}[inputs]
    return wrapper(make()).eval()


def inputs_of(kind, samples=5):
    return KINDS[kind][1](samples)


def export(model, folder):
    """Leaves out the model's feature processors, which no server runs."""
    sparse = model.sparse
    if isinstance(sparse, FeatureProcessedEmbeddingBagCollection):
        return hotrow.export(model, folder, exclude=["sparse._feature_processors"])
    if isinstance(sparse, quantised.FeatureProcessedEmbeddingBagCollection):
        return hotrow.export(model, folder, exclude=["sparse.feature_processor"])
    return hotrow.export(model, folder)
