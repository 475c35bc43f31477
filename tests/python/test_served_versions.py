"""A running server takes up the versions and deltas that the package publishes."""

import asyncio
import copy
import shutil
import signal
import time

import grpc
import models
import numpy as np
import pytest
import torch
import torchrec
import tritonclient.grpc as triton
from peers import assert_agree, quantise
from serving import start
from torchrec.quant import embedding_modules as quantised

import hotrow


def poll(server, client, batch, **wanted):
    """Makes the server look at its folder, and waits for an answer with these attributes."""
    server.send_signal(signal.SIGHUP)
    deadline = time.monotonic() + 60
    while True:
        answer = client.lookup(batch)
        if {name: getattr(answer, name) for name in wanted} == wanted:
            return answer
        assert time.monotonic() < deadline
        time.sleep(0.01)


def assert_answers_as(module, batch, answer):
    theirs = module(batch)
    theirs = theirs[0] if isinstance(theirs, tuple) else theirs
    for name, values in theirs.to_dict().items():
        assert_agree(torch.tensor(answer[name]), values.detach())


def test_each_client_keeps_its_version_until_that_is_retired(tmp_path):
    first, second, batch = models.bags(), models.bags(), models.batch()
    hotrow.publish_version(first, tmp_path)
    with start(tmp_path, "--device=cpu") as (server, client):
        hotrow.publish_version(second, tmp_path)
        assert_answers_as(second, batch, poll(server, client, batch, model_version=2))
        assert_answers_as(first, batch, client.lookup(batch, model_version=1))

        async def lookup():
            async with hotrow.AsyncClient(client.target, model_version=1, timeout=60) as pinned:
                return await pinned.lookup(batch)

        assert_answers_as(first, batch, asyncio.run(lookup()))
        with hotrow.Client(client.target, model_version=1, timeout=60) as pinned:
            remote = hotrow.RemoteEmbeddingBagCollection.like(first, pinned)
            assert_agree(remote(batch).values(), first(batch).values().detach())

            hotrow.publish_version(second, tmp_path)
            poll(server, client, batch, model_version=3)
            with pytest.raises(hotrow.RpcError, match="version 1") as refusal:
                remote(batch)
        assert refusal.value.code == grpc.StatusCode.FAILED_PRECONDITION


def test_the_stand_in_keeps_the_version_that_it_checked_unless_told_to_follow(tmp_path):
    first, second, batch = models.bags(), models.bags(), models.batch()
    like = hotrow.RemoteEmbeddingBagCollection.like
    hotrow.publish_version(first, tmp_path)
    with start(tmp_path, "--device=cpu") as (server, client):
        pinned, following = like(first, client), like(first, client, follow_latest=True)
        hotrow.publish_version(second, tmp_path)
        poll(server, client, batch, model_version=2)
        started_late = like(first, client)
        for remote, module in [(pinned, first), (started_late, first), (following, second)]:
            assert_agree(remote(batch).values(), module(batch).values().detach())

        second.embedding_bag_configs()[1].pooling = torchrec.PoolingType.SUM
        second.embedding_bags["odd"].mode = "sum"
        hotrow.publish_version(second, tmp_path)
        poll(server, client, batch, model_version=3)
        with pytest.raises(ValueError, match="the server's has pooling sum"):
            following(batch)
        with pytest.raises(hotrow.RpcError, match="version 1"):
            pinned(batch)


def test_the_stand_in_refuses_other_weights_under_a_number_that_was_rolled_back(tmp_path):
    first, second, other, batch = models.bags(), models.bags(), models.bags(), models.batch()

    def replace_version_2(module):
        shutil.rmtree(tmp_path / "2")
        poll(server, client, batch, model_version=1)
        hotrow.publish_version(module, tmp_path, version=2)
        poll(server, client, batch, model_version=2)

    for module in (first, second):
        hotrow.publish_version(module, tmp_path)
    with start(tmp_path, "--device=cpu") as (server, client):
        remote = hotrow.RemoteEmbeddingBagCollection.like(second, client)
        replace_version_2(other)
        with pytest.raises(ValueError, match=r"version 2 of .* no longer has the rows"):
            remote(batch)
        replace_version_2(second)
        assert_agree(remote(batch).values(), second(batch).values().detach())


def test_a_clients_id_picks_the_version_for_lookups_stand_ins_and_verify(tmp_path):
    first, second, batch = models.bags(), models.bags(), models.batch()
    for module in (first, second):
        hotrow.publish_version(module, tmp_path)
    with start(tmp_path, "--device=cpu") as (server, client):
        client.model_id = client.describe().model(version=1).id
        answer = client.lookup(batch)
        assert (answer.model_version, answer.model_id) == (1, client.model_id)
        assert hotrow.verify(first, client) == 1
        for follow_latest in (False, True):
            remote = hotrow.RemoteEmbeddingBagCollection(client, follow_latest=follow_latest)
            remote.load_state_dict(second.state_dict())
            assert_agree(remote(batch).values(), first(batch).values().detach())
        with pytest.raises(hotrow.RpcError, match="FAILED_PRECONDITION"):
            client.lookup(batch, model_version=2)

        hotrow.publish_delta({"narrow": ([0], np.ones((1, 8)))}, tmp_path, 1)
        server.send_signal(signal.SIGHUP)
        client.wait_for(1, 1)
        described = client.describe().model(model_id=client.model_id)
        assert (described.version, described.delta) == (1, 1)


def quantised_bags():
    return quantise(models.bags(), quantised.EmbeddingBagCollection, "int4")


@pytest.mark.parametrize(
    ("make", "flags"),
    [
        (models.bags, []),
        (models.bags, ["--precision=int4"]),
        (quantised_bags, []),
        (models.with_keys, []),
    ],
)
def test_a_loaded_state_dict_takes_the_stand_in_to_its_own_version(make, flags, tmp_path):
    first, second, unpublished = make(), make(), make()
    batch = models.raw_batch(25) if make is models.with_keys else models.batch()
    hotrow.publish_version(first, tmp_path)
    with start(tmp_path, "--device=cpu", *flags) as (server, client):
        hotrow.publish_version(second, tmp_path)
        poll(server, client, batch, model_version=2)
        remote = hotrow.RemoteEmbeddingBagCollection(client)
        model = torch.nn.Sequential(remote)
        for trained, version in [(first, 1), (second, 2), (first, 1)]:
            model.load_state_dict(torch.nn.Sequential(trained).state_dict())
            assert remote.model_version == version
        model.load_state_dict({})
        assert remote.model_version == 1
        with pytest.raises(ValueError, match="none of the server's versions"):
            model.load_state_dict(torch.nn.Sequential(unpublished).state_dict())

        told = hotrow.RemoteEmbeddingBagCollection(client, model_version=2)
        told.load_state_dict(first.state_dict())
        assert told.model_version == 2


def test_the_stand_in_knows_its_version_after_deltas_and_takes_no_other(tmp_path):
    first, batch = models.bags(), models.batch()
    hotrow.publish_version(first, tmp_path)
    hotrow.publish_delta(
        {"wide": (range(20), first.embedding_bags["wide"].weight[20:40])}, tmp_path, 1
    )
    with start(tmp_path, "--device=cpu") as (server, client):
        hotrow.publish_version(models.bags(), tmp_path)
        poll(server, client, batch, model_version=2)
        assert hotrow.RemoteEmbeddingBagCollection.like(first, client).model_version == 1

        other = copy.deepcopy(first)  # Another run, in which all tables but one were frozen.
        other.embedding_bags["odd"].weight.data[1:] += 1
        with pytest.raises(ValueError, match="has the tables of this collection"):
            hotrow.RemoteEmbeddingBagCollection.like(other, client)
        untrained = hotrow.RemoteEmbeddingBagCollection.like(models.bags(), client)
        with pytest.raises(ValueError, match="has the tables of this state dict"):
            untrained.load_state_dict(other.state_dict())
        with pytest.raises(ValueError, match="cannot be checked"):
            untrained.load_state_dict(first.state_dict() | {"scale": torch.ones(1)})


def test_the_stand_in_accepts_a_delta_that_rewrites_every_row(tmp_path):
    module, batch = models.bags(), models.batch()
    hotrow.publish_version(module, tmp_path)
    with start(tmp_path, "--device=cpu") as (server, client):
        remote = hotrow.RemoteEmbeddingBagCollection.like(module, client)
        weight = module.embedding_bags["wide"].weight.data.normal_()
        hotrow.publish_delta({"wide": (range(models.ROWS), weight)}, tmp_path, 1)
        poll(server, client, batch, delta=1)
        assert_agree(remote(batch).values(), module(batch).values().detach())


def test_each_of_two_towers_finds_its_version_though_their_tables_share_a_name(tmp_path):
    def towers():
        configs = {
            name: torchrec.EmbeddingBagConfig(9, 4, "id", feature_names=[name]) for name in "uv"
        }
        return {name: torchrec.EmbeddingBagCollection([each]) for name, each in configs.items()}

    first = towers()
    hotrow.publish_version(first, tmp_path)
    with start(tmp_path, "--device=cpu") as (server, client):
        hotrow.publish_version(towers(), tmp_path)
        poll(server, client, {"u": [0]}, model_version=2)
        for tower in first.values():
            assert hotrow.RemoteEmbeddingBagCollection.like(tower, client).model_version == 1


@pytest.mark.parametrize("precision", [None, "fp16", "int8", "int4"])
def test_deltas_give_the_answers_of_the_updated_module(precision, tmp_path):
    def as_served(module):
        if precision is None:
            return module
        return quantise(module, quantised.EmbeddingBagCollection, precision)

    module, batch = models.bags(), models.batch()
    hotrow.publish_version(as_served(module), tmp_path)
    with start(tmp_path, "--device=cpu") as (server, client):
        for name in ["odd", "wide", "odd"]:
            weight = module.embedding_bags[name].weight.data
            ids = torch.randperm(models.ROWS)[:20]
            weight[ids] = torch.randn(len(ids), weight.shape[1])
            delta = hotrow.publish_delta({name: (ids, weight[ids])}, tmp_path, 1)
            assert_answers_as(as_served(module), batch, poll(server, client, batch, delta=delta))
    with start(tmp_path, "--device=cpu") as (_, client):
        assert_answers_as(as_served(module), batch, client.lookup(batch))


def test_a_delta_by_raw_key_reaches_tritons_client(tmp_path):
    hotrow.publish_version(models.with_keys(), tmp_path / "keyed")
    key, row = int(models.raw_batch(25).values()[0]), np.arange(16, dtype="f4")[None]
    inputs = [
        triton.InferInput(name, [1], "INT64").set_data_from_numpy(np.array([value]))
        for name, value in [("ids", key), ("lengths", 1)]
    ]
    with (
        start(tmp_path / "keyed", "--device=cpu") as (server, client),
        triton.InferenceServerClient(client.target) as theirs,
    ):
        assert "delta" not in theirs.infer("keyed", inputs).get_response().parameters
        hotrow.publish_delta({"item": ([key], row)}, tmp_path / "keyed", 1)
        poll(server, client, {"a": [key]}, delta=1)
        result = theirs.infer("keyed", inputs)
    assert result.get_response().parameters["delta"].int64_param == 1
    np.testing.assert_array_equal(result.as_numpy("pooled"), row)
