"""RemoteEmbeddingBagCollection stands in for the collection that was exported."""

import dataclasses
from unittest import mock

import models
import numpy as np
import pytest
import torch
import torchrec
from peers import assert_agree, quantise
from serving import serve
from torchrec.models.dlrm import DLRM
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection
from torchrec.quant import embedding_modules as quantised

import hotrow
from hotrow import RemoteEmbeddingBagCollection


def assert_same(ours, theirs):
    assert (ours.keys(), ours.length_per_key()) == (theirs.keys(), theirs.length_per_key())
    assert_agree(ours.values(), theirs.values().detach())


@pytest.fixture(scope="module")
def model():
    """Three collections, which share inputs. The last has a table named like one of the first's."""
    twin = torchrec.EmbeddingBagConfig(models.ROWS, 4, "wide", feature_names=["d"])
    last = torchrec.EmbeddingBagCollection([twin], is_weighted=True)
    return {"plain": models.bags(), "words": models.sequences(), "weighted": last}


@pytest.fixture(scope="module")
def served(model, tmp_path_factory):
    with serve(hotrow.export(model, tmp_path_factory.mktemp("remote")), "--device=cpu") as client:
        yield client


@pytest.mark.parametrize("name", ["plain", "weighted"])
def test_each_collection_takes_its_own_features_from_a_batch(model, served, name):
    batch = models.batch(["stray", *models.INPUTS, "d"], weighted=True)
    assert_same(RemoteEmbeddingBagCollection.like(model[name], served)(batch), model[name](batch))


@pytest.mark.parametrize("output", [torch.float32, torch.float16, torch.bfloat16])
def test_a_quantised_collections_column_order_and_output_type(output, tmp_path):
    local = quantise(models.bags(), quantised.EmbeddingBagCollection, "int4", output)
    with serve(hotrow.export(local, tmp_path), "--device=cpu") as client:
        remote = RemoteEmbeddingBagCollection.like(local, client)
        assert_same(remote(models.batch()), local(models.batch()))


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
def test_the_tables_can_come_from_the_server(weighted, tmp_path):
    local, batch = models.bags(weighted), models.batch(weighted=True)
    with serve(hotrow.export(local, tmp_path), "--device=cpu") as client:
        remote = RemoteEmbeddingBagCollection(client)
        assert remote.is_weighted() == weighted
        assert_same(remote(batch), local(batch))


def test_deduplicated_bags_are_given_to_their_samples(model, served):
    batch = torchrec.KeyedJaggedTensor(
        [*models.INPUTS, "stray"],
        torch.arange(10),
        lengths=torch.tensor([2, 1, 0, 3, 1, 1, 1, 1]),
        stride_per_key_per_rank=[[1], [2], [1], [3], [1]],
        inverse_indices=(
            ["b", "a", "shared", "c", "stray"],
            torch.tensor([[2, 0, 1], [0, 0, 0], [1, 0, 1], [0, 0, 0], [0, 0, 0]]),
        ),
    )
    local = model["plain"]
    assert_same(RemoteEmbeddingBagCollection.like(local, served)(batch), local(batch))


def test_a_model_built_on_it_loads_the_trained_models_state(tmp_path):
    tables = [torchrec.EmbeddingBagConfig(models.ROWS, 8, name) for name in "ab"]
    trained = DLRM(torchrec.EmbeddingBagCollection(tables), 3, [8], [8, 1])
    inputs = torch.randn(9, 3), models.batch(["a", "b"])
    with serve(hotrow.export(trained, tmp_path), "--device=cpu") as client:
        serving = DLRM(RemoteEmbeddingBagCollection(client), 3, [8], [8, 1])
        serving.load_state_dict(trained.state_dict(), strict=True)
        torch.testing.assert_close(serving(*inputs), trained(*inputs))


def test_it_keeps_to_the_clients_version(model, served):
    with hotrow.Client(served.target, model_version=1) as client:
        remote = RemoteEmbeddingBagCollection.like(model["plain"], client)
        client.model_version = 2
        with pytest.raises(hotrow.RpcError, match="FAILED_PRECONDITION"):
            remote(models.batch())
        with pytest.raises(LookupError, match="model_version=2"):
            RemoteEmbeddingBagCollection(client)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"embedding_dim": 4}, "dim 4, but the server's has pooling sum and dim 8"),
        ({"pooling": torchrec.PoolingType.MEAN}, "pooling mean and dim 8, but"),
        ({"num_embeddings": 41}, "41 rows, but the server's has 40"),
        ({"name": "other"}, "must look up one table 'other'"),
        ({"feature_names": ["z"]}, r"feature 'z' .* looks up \[\]"),
    ],
)
def test_a_server_with_other_tables_is_refused(model, served, change, message):
    table = dataclasses.replace(model["plain"].embedding_bag_configs()[0], **change)
    with pytest.raises(ValueError, match=message):
        RemoteEmbeddingBagCollection(served, [table])


def test_a_missing_feature_is_named(model, served):
    with pytest.raises(KeyError, match="'shared'"):
        RemoteEmbeddingBagCollection.like(model["plain"], served)(models.batch(["a", "b", "c"]))


def test_the_local_collection_needs_no_values(model, served):
    local, batch = model["plain"], models.batch()
    empty = torchrec.EmbeddingBagCollection(
        local.embedding_bag_configs(), device=torch.device("meta")
    )
    assert_same(RemoteEmbeddingBagCollection.like(empty, served)(batch), local(batch))


def test_a_collection_with_code_of_its_own_is_refused(model, served):
    class Doubled(torchrec.EmbeddingBagCollection):
        def forward(self, features):
            return 2 * super().forward(features)

    configs = model["plain"].embedding_bag_configs()
    hooked = torchrec.EmbeddingBagCollection(configs)
    hooked.embedding_bags["wide"].register_forward_hook(lambda _module, _ids, rows: 2 * rows)
    for local in [Doubled(configs), hooked]:
        with pytest.raises(ValueError, match="a hook or a forward of its own"):
            RemoteEmbeddingBagCollection.like(local, served)


def test_a_fused_collection_that_mislabels_its_columns_is_refused(model, served):
    configs = model["plain"].embedding_bag_configs()  # A sum, a mean and a sum.
    fused = FusedEmbeddingBagCollection(configs, torch.optim.SGD, {"lr": 0.1})
    with pytest.raises(ValueError, match="one another's names"):
        RemoteEmbeddingBagCollection.like(fused, served)


SAMPLES = 320


def ranking_batch(run_sizes, users=("a", "shared"), weighted=False, lowest_id=0):
    """Ragged bags. Those of the features in `users` change only from one run to the next."""
    generator = np.random.default_rng(2)
    bags = []
    for name in models.INPUTS:
        for run, size in enumerate(run_sizes if name in users else [1] * SAMPLES):
            length = (run + 3) % 5 if name in users else generator.integers(6)
            bag = generator.integers(lowest_id, models.ROWS, length), generator.normal(size=length)
            bags += [bag] * size
    ids, weights = (torch.from_numpy(np.concatenate(each)) for each in zip(*bags, strict=True))
    lengths = torch.tensor([len(bag) for bag, _ in bags])
    return torchrec.KeyedJaggedTensor(
        models.INPUTS, ids, weights.float() if weighted else None, lengths=lengths
    )


def bags_sent(remote, client, batch):
    """Returns each input's number of bags, once the answer has the bits of a plain lookup's."""
    with mock.patch.object(client, "lookup", wraps=client.lookup) as lookup:
        answer = remote(batch)
    dtype = str(remote.output_dtype()).removeprefix("torch.")
    plain = client.lookup(batch, outputs=[answer.keys()], dtype=dtype).tensors[0].values
    assert answer.values().shape == plain.shape
    assert answer.values().view(torch.uint8).numpy().tobytes() == plain.tobytes()
    sent = lookup.call_args.args[0]
    return dict(zip(sent.features, sent.batch_sizes.tolist() or [SAMPLES] * 4, strict=True))


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "weighted"])
def ranker(request, tmp_path_factory):
    """A client of one collection's server, and whether that is weighted."""
    exported = hotrow.export(models.bags(request.param), tmp_path_factory.mktemp("ranker"))
    with serve(exported, "--device=cpu") as client:
        yield client, request.param


@pytest.mark.parametrize("output", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("run_sizes", [[SAMPLES], [100, 1, 150, 69]], ids=["one", "several"])
@pytest.mark.parametrize("users", [["a", "shared"], ["c"], ["a", "b"], models.INPUTS, []], ids=str)
def test_a_users_bags_are_sent_once(ranker, users, run_sizes, output):
    client, weighted = ranker
    remote = RemoteEmbeddingBagCollection(client, output_dtype=output)
    batch = ranking_batch(run_sizes, users, weighted, lowest_id=-1)  # With padding.
    expected = {name: len(run_sizes) if name in users else SAMPLES for name in models.INPUTS}
    assert bags_sent(remote, client, batch) == expected


@pytest.mark.parametrize("sample", [0, 7, SAMPLES - 1])
@pytest.mark.parametrize("position", [0, 2], ids=["first", "last"])
def test_a_feature_with_one_other_id_or_weight_is_sent_whole(ranker, sample, position):
    client, weighted = ranker
    batch = ranking_batch([SAMPLES], weighted=weighted)
    if weighted:
        batch["a"].weights()[position::3] = 0.0
        batch["a"].weights()[3 * sample + position] = -0.0
    else:
        batch["a"].values()[3 * sample + position] ^= 1
    sent = bags_sent(RemoteEmbeddingBagCollection(client), client, batch)
    assert (sent["a"], sent["shared"]) == (SAMPLES, 1)


def test_equal_ids_in_bags_of_other_lengths_are_not_repeats(ranker):
    client, _ = ranker
    lengths = torch.tensor([[2] * SAMPLES, [0] * SAMPLES, [2] * SAMPLES, [2] * SAMPLES])
    lengths[0, 5:7] = torch.tensor([1, 3])
    ids = torch.full((6 * SAMPLES,), 7)
    weights = torch.ones(len(ids)) if ranker[1] else None
    batch = torchrec.KeyedJaggedTensor(models.INPUTS, ids, weights, lengths=lengths.flatten())
    sent = bags_sent(RemoteEmbeddingBagCollection(client), client, batch)
    assert sent == {"c": SAMPLES, "shared": 1, "a": 1, "b": 1}


def test_the_caller_owns_every_row_of_the_answer(model, served):
    local, batch = model["plain"], ranking_batch([SAMPLES], models.INPUTS)
    remote = RemoteEmbeddingBagCollection.like(local, served)
    first, second = remote(batch), remote(batch)
    first.values()[0] += 1
    assert first.values().is_contiguous()
    assert torch.equal(first.values()[1:], second.values()[1:])
    assert_same(second, local(batch))


@pytest.mark.parametrize(("run_sizes", "position"), [([SAMPLES], 0), ([100, 220], 300)])
def test_a_bad_id_is_reported_at_its_place_in_the_callers_batch(model, served, run_sizes, position):
    batch = ranking_batch(run_sizes)
    batch["a"].values()[position:] = 99
    with pytest.raises(hotrow.RpcError, match=f"id 99, at position {position}, is outside"):
        RemoteEmbeddingBagCollection.like(model["plain"], served)(batch)


def test_lengths_that_do_not_fit_the_ids_are_refused(model, served):
    good = ranking_batch([SAMPLES])
    batch = torchrec.KeyedJaggedTensor(good.keys(), good.values()[:-1], lengths=good.lengths())
    with pytest.raises(hotrow.RpcError, match="its lengths add up to"):
        RemoteEmbeddingBagCollection.like(model["plain"], served)(batch)
