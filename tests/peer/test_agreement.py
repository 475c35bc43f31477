"""The server's answers agree with FBGEMM's inference TBE and with TorchRec's modules."""

import itertools
import json

import pytest
import torch
import torchrec
from peers import OUTPUTS, TORCHREC_PRECISIONS, assert_agree, fbgemm_tbe, quantise
from safetensors.torch import save_file
from serving import serve
from torchrec import KeyedJaggedTensor, KeyedTensor
from torchrec.quant import embedding_modules as quantised

ROWS = 300
DIMS = {"narrow": 16, "odd": 72, "wide": 256}
PRECISIONS = ["fp32", "fp16", "fp8", "int8", "int4", "int2"]
POOLINGS = ["sum", "mean", "none"]
TABLES = {
    name: torch.randn(ROWS, dim, generator=torch.Generator().manual_seed(dim))
    for name, dim in DIMS.items()
}

# "shared" feeds two tables, and each table has two features.
FEATURES = {"narrow": ["a", "shared"], "odd": ["b", "shared"], "wide": ["c", "d"]}
INPUTS = ["d", "shared", "a", "c", "b"]


@pytest.fixture(scope="module", params=["cpu", "emulator32", "emulator64"])
def client(request, tmp_path_factory):
    """One model for each precision and pooling, named like "int4-mean"."""
    folder = tmp_path_factory.mktemp("agreement")
    save_file(TABLES, folder / "model.safetensors")
    models = [
        {
            "name": f"{precision}-{pooling}",
            "checkpoint": "model.safetensors",
            "tables": [
                {"name": name, "features": features, "precision": precision, "pooling": pooling}
                for name, features in FEATURES.items()
            ],
        }
        for precision, pooling in itertools.product([*PRECISIONS, "bf16"], POOLINGS)
    ]
    (folder / "hotrow.yaml").write_text(json.dumps({"models": models}))
    with serve("--config", folder / "hotrow.yaml", "--device", request.param) as started:
        yield started


def random_batch(keys, weighted, padded=False):
    generator = torch.Generator().manual_seed(1)
    lengths = torch.randint(0, 12, (len(keys) * 17,), generator=generator)
    lengths[::17] = 150
    ids = torch.randint(0, ROWS, (int(lengths.sum()),), generator=generator)
    if padded:
        ids[::9] = -1
    weights = torch.randn(len(ids), generator=generator) if weighted else None
    return KeyedJaggedTensor(keys, ids, weights, lengths=lengths)


def without_padding(batch):
    kept = batch.values() != -1
    lengths = torch.stack([bag.sum() for bag in kept.split(batch.lengths().tolist())])
    weights = None if batch.weights_or_none() is None else batch.weights()[kept]
    return KeyedJaggedTensor(batch.keys(), batch.values()[kept], weights, lengths=lengths)


def lookup(client, batch, dtype=torch.float32, outputs=(), *, model):
    """Returns a (feature names, matrix) pair per tensor."""
    name = str(dtype).removeprefix("torch.")
    tensors = client.lookup(batch, outputs=outputs, dtype=name, model=model).tensors
    return [(list(t.features), torch.from_numpy(t.values.copy()).view(dtype)) for t in tensors]


@pytest.mark.parametrize("dtype", OUTPUTS, ids=OUTPUTS.values())
@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_fbgemm_tbe(client, precision, pooling, weighted, dtype):
    for name, table in TABLES.items():
        batch = random_batch(FEATURES[name][:1], weighted, padded=precision != "fp8")
        # To FBGEMM, -1 is a pruned id, which a mean counts. In an FP8 table it is an error.
        given = without_padding(batch) if pooling == "mean" else batch
        tbe = fbgemm_tbe({name: table}, precision, pooling, dtype)
        theirs = tbe(given.values().int(), given.offsets().int(), given.weights_or_none())
        [(_, ours)] = lookup(client, batch, dtype, model=f"{precision}-{pooling}")
        assert_agree(ours, theirs)


def with_tables(module, layers):
    with torch.no_grad():
        for name, layer in layers.items():
            layer.weight.copy_(TABLES[name])
    return module


def float_bags(pooling, weighted):
    configs = [
        torchrec.EmbeddingBagConfig(
            ROWS,
            DIMS[name],
            name=name,
            feature_names=features,
            pooling=torchrec.PoolingType[pooling.upper()],
        )
        for name, features in FEATURES.items()
    ]
    module = torchrec.EmbeddingBagCollection(configs, is_weighted=weighted)
    return with_tables(module, module.embedding_bags)


def assert_pooled_agree(client, model, batch, theirs):
    [(names, ours)] = lookup(client, batch, model=model)
    assert sorted(names) == sorted(theirs.keys())
    assert_agree(ours, torch.cat([theirs[name] for name in names], 1).detach())


# TorchRec's float module takes weights only with a sum.
@pytest.mark.parametrize(("pooling", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_torchrec_float_bags(client, precision, pooling, weighted):
    module = float_bags(pooling, weighted)
    if precision == "bf16":
        module = module.bfloat16().float()
    batch = random_batch(INPUTS, weighted)
    assert_pooled_agree(client, f"{precision}-{pooling}", batch, module(batch))


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("pooling", ["sum", "mean"])
@pytest.mark.parametrize("precision", TORCHREC_PRECISIONS)
def test_torchrec_quantised_bags(client, precision, pooling, weighted):
    module = quantise(float_bags(pooling, weighted), quantised.EmbeddingBagCollection, precision)
    batch = random_batch(INPUTS, weighted)
    assert_pooled_agree(client, f"{precision}-{pooling}", batch, module(batch))


@pytest.mark.parametrize("precision", [None, *TORCHREC_PRECISIONS])
def test_torchrec_sequences(client, precision):
    config = torchrec.EmbeddingConfig(ROWS, DIMS["wide"], name="wide", feature_names=["c", "d"])
    module = torchrec.EmbeddingCollection([config])
    module = with_tables(module, module.embeddings)
    if precision:
        module = quantise(module, quantised.EmbeddingCollection, precision)
    batch = random_batch(["d", "c"], weighted=False)
    theirs = module(batch)
    tensors = lookup(client, batch, model=f"{precision or 'fp32'}-none")
    assert [names for names, _ in tensors] == [["d"], ["c"]]
    for [name], ours in tensors:
        assert_agree(ours, theirs[name].values().detach())


def test_output_groups_equal_torchrecs_regroup(client):
    batch = random_batch(INPUTS, weighted=False)
    groups = [["c", "shared@odd", "a"], ["a"], ["d", "c", "shared@narrow"]]
    theirs = KeyedTensor.regroup([float_bags("sum", weighted=False)(batch)], groups)
    tensors = lookup(client, batch, outputs=groups, model="fp32-sum")
    assert [names for names, _ in tensors] == groups
    for (_, ours), expected in zip(tensors, theirs, strict=True):
        assert_agree(ours, expected.detach())


@pytest.mark.parametrize("dtype", OUTPUTS, ids=OUTPUTS.values())
def test_a_second_group_equals_fbgemms_permute_of_the_first(client, dtype):
    names = ["a", "b", "c", "d", "shared@narrow", "shared@odd"]
    dims = torch.tensor([0, 16, 72, 256, 256, 16, 72])
    permute = torch.tensor([3, 0, 5, 1, 4, 2])
    groups = [names, [names[i] for i in permute]]
    batch = random_batch(INPUTS, weighted=True)
    [(_, pooled), (_, ours)] = lookup(client, batch, dtype, groups, model="int4-sum")
    permuted_offsets = torch.cat([dims[:1], dims[1:][permute]]).cumsum(0)
    theirs = torch.ops.fbgemm.permute_pooled_embs(
        pooled, dims.cumsum(0), permute, permuted_offsets, permute.argsort()
    )
    assert torch.equal(ours, theirs)
