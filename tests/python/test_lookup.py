"""Both clients against the real server, with every form of input."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import torch
from mock_server import messages, mock_server
from numpy.testing import assert_array_equal
from torchrec import KeyedJaggedTensor

import hotrow

BAGS = [[1, 2], [], [3]]


def sums(table, bags):
    return np.array([table[bag].sum(axis=0) for bag in bags])


@pytest.mark.parametrize(
    "inputs",
    [
        {"clicked": BAGS},
        {"clicked": ((1, 2), (), (3,))},
        {"clicked": [np.array(bag) for bag in BAGS]},
        {"clicked": [torch.tensor(bag) for bag in BAGS]},
        {"clicked": np.array([[1, 2], [-1, -1], [3, -1]], ">i4", order="F")},
        {"clicked": torch.tensor([[1, 2], [-1, -1], [3, -1]])},
        {"clicked": hotrow.Jagged(np.array([1, 9, 2, 9, 3], np.uint64)[::2], [2, 0, 1])},
        hotrow.Batch(["clicked"], lengths=[2, 0, 1], ids=np.array([1, 9, 2, 9, 3])[::2]),
        KeyedJaggedTensor(
            ["clicked"], torch.tensor([1, 2, 3]).int(), offsets=torch.tensor([0, 2, 2, 3])
        ),
    ],
)
def test_every_form_of_input_gives_the_same_answer(client, tables, inputs):
    assert_array_equal(client.lookup(inputs)["clicked"], sums(tables["item"], BAGS), strict=True)


@pytest.mark.parametrize("form", [list, np.array])
def test_a_vector_has_one_id_per_sample(client, tables, form):
    assert_array_equal(client.lookup({"viewed": form([4, 5])})["viewed"], tables["item"][[4, 5]])


def test_empty_batches(client):
    assert client.lookup({"clicked": []})["clicked"].shape == (0, 128)
    assert_array_equal(client.lookup({"genre": [[], []]})["genre"], np.zeros((2, 3)))
    assert len(client.lookup({})) == 0


def test_features_are_views_of_their_tensors(client, tables):
    answer = client.lookup({"word": BAGS, "genre": BAGS, "clicked": BAGS})
    pooled, unpooled = answer.tensors
    assert (pooled.features, pooled.dims) == (("genre", "clicked"), (3, 128))
    assert np.shares_memory(answer["clicked"], pooled.values)
    assert_array_equal(answer["genre"] * [[2], [1], [1]], sums(tables["genre"], BAGS))
    assert_array_equal(unpooled.values, tables["word"][[1, 2, 3]])
    assert repr(answer) == (
        "Embeddings({'genre': (3, 3), 'clicked': (3, 128), 'word': (3, 5)}, "
        "model_version=1, delta=0)"
    )


def test_only_some_features_need_have_weights(client, tables):
    answer = client.lookup(
        {"viewed": BAGS, "clicked": BAGS}, weights={"clicked": [[2, 0], [], [-1]]}
    )
    assert_array_equal(answer["viewed"], sums(tables["item"], BAGS))
    assert_array_equal(answer["clicked"], tables["item"][[1, 0, 3]] * [[2], [0], [-1]])


def test_batch_sizes_may_differ(client, tables):
    jagged = KeyedJaggedTensor(
        ["clicked", "viewed"],
        torch.tensor([7, 8, 1, 2, 3]),
        lengths=torch.tensor([2, 2, 0, 1]),
        stride_per_key_per_rank=[[1], [3]],
    )
    for inputs in [jagged, {"clicked": [[7, 8]], "viewed": BAGS}]:
        answer = client.lookup(inputs)
        assert_array_equal(answer["clicked"], sums(tables["item"], [[7, 8]]))
        assert_array_equal(answer["viewed"], sums(tables["item"], BAGS))


@pytest.mark.parametrize("outputs", [(), [["viewed", "clicked"], ["word"]]])
def test_inverse_indices_give_each_sample_its_bag(client, tables, outputs):
    jagged = KeyedJaggedTensor(
        ["word", "viewed", "clicked"],
        torch.tensor([5, 1, 2, 3, 4]),
        lengths=torch.tensor([1, 2, 1, 1]),
        stride_per_key_per_rank=[[1], [2], [1]],
        inverse_indices=(["clicked", "viewed", "word"], torch.tensor([[0, 0], [1, 0], [0, 0]])),
    )
    answer = client.lookup(jagged, outputs=outputs)
    assert [tensor.features for tensor in answer.tensors] == [("viewed", "clicked"), ("word",)]
    assert_array_equal(answer["viewed"], sums(tables["item"], [[3], [1, 2]]))
    assert_array_equal(answer["clicked"], sums(tables["item"], [[4], [4]]))
    assert_array_equal(answer["word"], tables["word"][[5]])  # As from an EmbeddingCollection.


@pytest.mark.parametrize("inverse", [{"clicked": [1]}, {"viewed": [0]}])
def test_inverse_indices_must_fit_the_bags(client, inverse):
    for call in [client.lookup, client.score]:
        with pytest.raises(ValueError, match="'clicked' needs inverse indices below 1"):
            call(hotrow.Batch(["clicked"], [1], [3], inverse_indices=inverse))


def test_a_score_sends_each_sample_the_bag_that_its_inverse_index_names():
    batch = hotrow.Batch(
        ["a", "b"],
        lengths=[2, 1, 0, 3],
        ids=[1, 2, 3, 4, 5, 6],
        weights=[10, 20, 30, 40, 50, 60],
        batch_sizes=[1, 3],
        unsigned_ids=["a"],
        unweighted=["b"],
        inverse_indices={"b": [2, 1, 0, 2], "a": [0, 0, 0, 0]},
    )
    with mock_server() as server, hotrow.Client(server.target) as client:
        client.score(batch)
    ids = [1, 2] * 4 + [4, 5, 6, 3, 4, 5, 6]
    assert server.requests[0].sparse == messages.LookupRequest(
        features=["a", "b"],
        batch_sizes=[4, 4],
        lengths=[2, 2, 2, 2, 3, 0, 1, 3],
        ids=ids,
        weights=[10 * each for each in ids],
        unsigned_ids=[True, False],
        unweighted=[False, True],
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"ids": [1, 2, 3]}, "add up to 2, but there are 3 ids"),
        ({"weights": [1]}, "2 ids and 1 weights"),
        ({"batch_sizes": [1]}, "cannot have the batch sizes"),
        ({"batch_sizes": [1, 1]}, "cannot have the batch sizes"),
    ],
)
def test_inverse_indices_do_not_hide_a_malformed_batch_from_a_score(client, fields, message):
    fields = {"lengths": [1, 1], "ids": [1, 2], "inverse_indices": {"clicked": [0]}} | fields
    with pytest.raises(ValueError, match=message):
        client.score(hotrow.Batch(["clicked"], **fields))


def test_a_reply_may_pass_grpcs_default_limit(client, tables):
    ids = np.arange(10_000) % 50
    assert_array_equal(client.lookup({"clicked": ids})["clicked"], tables["item"][ids])


@pytest.mark.parametrize(
    ("inputs", "options", "error", "message"),
    [
        ({"a": [[1.5]]}, {}, TypeError, "feature 'a': its ids must be integers"),
        ({"a": [["1"]]}, {}, TypeError, "must be integers"),
        ({"a": [[2**64]]}, {}, TypeError, "at most 64 bits"),
        ({"a": [[2**63, -1]]}, {}, ValueError, "fit no one type"),
        ({"a": [np.array([2**63], np.uint64), np.array([-1])]}, {}, ValueError, "fit no one type"),
        ({"a": np.array([True])}, {}, TypeError, "not bool"),
        ({"a": [[1], 2]}, {}, TypeError, "mix bags with single values"),
        ({"a": [1, [2]]}, {}, ValueError, "feature 'a': its ids are not a regular array"),
        ({"a": [[[1], [2, 3]]]}, {}, ValueError, "feature 'a': its ids are not a regular array"),
        ({"a": [[[1]]]}, {}, ValueError, "bags of single values"),
        ({"a": 1}, {}, ValueError, "1 or 2 dimensions, not 0"),
        ({"a": hotrow.Jagged([1], [2])}, {}, ValueError, "are 1, but the lengths add up to 2"),
        ({"a": hotrow.Jagged([1], [2, -1])}, {}, ValueError, "not -1 to 2"),
        ({"a": BAGS}, {"weights": {"b": BAGS}}, ValueError, "'b' has weights but no ids"),
        ({"a": BAGS}, {"weights": {"a": BAGS[::-1]}}, ValueError, "differ in shape"),
        ({"a": [1]}, {"weights": {"a": ["1"]}}, TypeError, "its weights must be numbers"),
        (hotrow.Batch([], [], []), {"weights": {}}, TypeError, "carries its own weights"),
        ({1: BAGS}, {}, TypeError, "features must be a list of names"),
        (BAGS, {}, TypeError, "expected a dict of features"),
        ({}, {"outputs": ["ab"]}, TypeError, "each output must be a list of names"),
        ({}, {"dtype": "int8"}, ValueError, "dtype must be one of"),
        ({}, {"model_version": -1}, ValueError, "model_version must be"),
    ],
)
def test_malformed_input_is_refused_before_it_is_sent(client, inputs, options, error, message):
    with pytest.raises(error, match=message):
        client.lookup(inputs, **options)


@pytest.mark.parametrize(
    ("inputs", "options", "code", "message"),
    [
        ({"clickd": BAGS}, {}, "NOT_FOUND", "clicked"),
        ({"clicked": [50]}, {}, "INVALID_ARGUMENT", "50"),
        ({"clicked": BAGS}, {"model": "nobody"}, "NOT_FOUND", "nobody"),
        ({"clicked": BAGS}, {"model_version": 2}, "FAILED_PRECONDITION", "2"),
    ],
)
def test_the_servers_refusals_keep_their_codes(client, inputs, options, code, message):
    with pytest.raises(hotrow.RpcError, match=f"{client.target}: {code}: .*{message}") as caught:
        client.lookup(inputs, **options)
    assert pickle.loads(pickle.dumps(caught.value)).code == grpc.StatusCode[code]


def test_a_call_overrides_the_clients_model_and_version(client):
    with hotrow.Client(client.target, model="other", model_version=2) as pinned:
        with pytest.raises(hotrow.RpcError, match="FAILED_PRECONDITION"):
            pinned.lookup({"clicked": [1]})
        assert pinned.lookup({"clicked": [1]}, model_version=1)["clicked"].shape == (1, 3)
        answer = pinned.lookup({"clicked": [1]}, model="ranker", model_version=0)
        assert answer["clicked"].shape == (1, 128)


def test_describe(client):
    genre = client.describe().model("ranker").features[2]
    assert (genre.name, genre.table_rows, genre.dim) == ("genre", 50, 3)
    assert (genre.pooling, genre.precision, genre.id_map) == ("mean", "fp32", "none")


def test_threads_share_a_client(client, tables):
    with ThreadPoolExecutor(4) as threads:
        rows = threads.map(lambda i: client.lookup({"clicked": [i]})["clicked"][0], range(50))
    assert_array_equal(list(rows), tables["item"])


def test_the_asyncio_client(client, tables):
    async def use():
        async with hotrow.AsyncClient(client.target, model="ranker", model_version=1) as ours:
            await ours.wait_until_ready()
            assert await ours.describe() == client.describe()
            with pytest.raises(hotrow.RpcError, match="FAILED_PRECONDITION"):
                await ours.lookup({"clicked": [1]}, model_version=2)
            calls = [ours.lookup({"clicked": [i]}, dtype="float16") for i in range(50)]
            return [answer["clicked"][0] for answer in await asyncio.gather(*calls)]

    assert_array_equal(np.array(asyncio.run(use())), tables["item"].astype("f2"), strict=True)
