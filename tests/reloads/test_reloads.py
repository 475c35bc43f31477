"""Stand-ins and `verify` follow the default model, and notice new weights and settings."""

import copy

import grpc
import models
import pytest
import torch
import torchrec
from mock_server import messages, mock_server, services
from reloading import (
    BATCH,
    HARMLESS,
    RENAMED,
    CountingClient,
    assert_answers_as,
    client_of,
    tables,
    wait_until,
)
from safetensors.torch import save_file

import hotrow
from hotrow import RemoteEmbeddingBagCollection
from hotrow._remote import _lookup


def test_the_default_model_is_used_when_none_is_named(server, client, entry, trained):
    server.reload(entry("second", name="other"), entry(), default_model="ranker")
    assert hotrow.verify(trained["first"], client) == 1
    like = RemoteEmbeddingBagCollection.like(trained["first"], client)
    for remote in (like, RemoteEmbeddingBagCollection(client)):
        assert_answers_as(remote, trained["first"])


def test_no_model_is_taken_for_a_default_that_has_no_version(
    server, client, entry, trained, tmp_path
):
    (empty := tmp_path / "empty").mkdir()
    server.reload(entry(), entry(empty, name="new"), default_model="new")
    for use in (hotrow.verify, RemoteEmbeddingBagCollection.like):
        with pytest.raises(LookupError, match="'new' has no version yet"):
            use(trained["first"], client)


def test_an_unchanged_model_costs_no_further_call(client):
    remote = RemoteEmbeddingBagCollection(client)
    client.lookups = client.describes = 0
    for _ in range(3):
        remote(BATCH)
    assert (client.lookups, client.describes) == (3, 0)


def test_a_bad_batch_is_not_sent_again(client):
    remote = RemoteEmbeddingBagCollection(client)
    client.lookups = 0
    with pytest.raises(hotrow.RpcError, match="INVALID_ARGUMENT"):
        remote(models.batch(ids=1000))
    assert client.lookups == 1


def test_only_the_latest_fingerprints_are_remembered(server, client, entry, monkeypatch):
    monkeypatch.setattr(_lookup, "_REMEMBERED", 2)
    remote = RemoteEmbeddingBagCollection(client)
    for precision, describes in [("fp16", 1), ("fp32", 0), ("int8", 1), ("fp16", 0), ("fp32", 1)]:
        server.reload(entry(precision=precision))
        client.describes = 0
        remote(BATCH)
        assert client.describes == describes


@pytest.mark.parametrize("follow_latest", [False, True])
def test_a_stand_in_keeps_its_model_when_the_default_changes(
    server, client, entry, trained, follow_latest
):
    remote = RemoteEmbeddingBagCollection(client, follow_latest=follow_latest)
    server.reload(entry(), entry("second", name="other"), default_model="other")
    remote.load_state_dict(trained["first"].state_dict())
    assert_answers_as(remote, trained["first"])


def test_a_removed_model_gives_way_to_a_default_that_suits(server, client, entry, trained):
    pinned = RemoteEmbeddingBagCollection(client)
    following = RemoteEmbeddingBagCollection(client, follow_latest=True)
    others = entry("second", name="other"), entry(name="renamed")
    server.reload(*others)
    with pytest.raises(hotrow.RpcError, match="NOT_FOUND"):
        pinned(BATCH)

    server.reload(*others, default_model="other")
    assert_answers_as(following, trained["second"])
    with pytest.raises(ValueError, match="no longer has the rows"):
        pinned(BATCH)

    server.reload(*others, default_model="renamed")
    assert_answers_as(pinned, trained["first"])


@pytest.mark.parametrize("follow_latest", [False, True])
@pytest.mark.parametrize(
    ("checkpoint", "change", "message"),
    [
        ("first", {"odd": {"pooling": "sum"}}, "the server's has pooling sum"),
        ("first", {"wide": {"features": ["z"]}}, "feature 'c' must look up one table"),
        ("first", {"wide": {"padding_id": 1}}, "leaves out id 1 as padding"),
        ("first", {"wide": {"weights": "required"}}, "has weights: required"),
        ("weighted", {"wide": {"weights": "ignored"}}, "has weights: ignored"),
    ],
)
def test_settings_that_do_not_suit_are_refused_until_they_are_put_back(
    new_server, entry, trained, checkpoint, change, message, follow_latest
):
    batch, server = models.batch(weighted=True), new_server()
    server.start(entry(checkpoint))
    with client_of([server]) as client:
        remote = RemoteEmbeddingBagCollection(client, follow_latest=follow_latest)
        server.reload(entry(checkpoint, tables=tables(**change)))
        for _ in range(2):
            with pytest.raises(ValueError, match=message):
                remote(batch)
        server.reload(entry(checkpoint))
        assert_answers_as(remote, trained[checkpoint], batch)


def test_features_that_a_reload_renames_are_found_again(server, client, entry, trained):
    remote = RemoteEmbeddingBagCollection(client)
    for settings in (RENAMED, {}):
        server.reload(entry(**settings))
        client.lookups = client.describes = 0
        assert_answers_as(remote, trained["first"])
        assert (client.lookups, client.describes) == (2, 1)


@pytest.mark.parametrize("output", [torch.float32, torch.bfloat16])
def test_another_precision_is_accepted(server, client, entry, output):
    remotes = [RemoteEmbeddingBagCollection(client, output_dtype=output)]
    for precision in ("int2", "fp8", "int8", "bf16", "int4", "fp16", "fp32"):
        server.reload(entry(precision=precision))
        remotes.append(fresh := RemoteEmbeddingBagCollection(client, output_dtype=output))
        for remote in remotes:
            assert torch.equal(remote(BATCH).values(), fresh(BATCH).values())


@pytest.mark.parametrize("restart", [False, True], ids=["reload", "restart"])
def test_another_checkpoint_is_refused_until_its_state_is_loaded(
    new_server, entry, trained, tmp_path, restart
):
    server, path = new_server(), hotrow.export(trained["first"], tmp_path / "model")
    server.start(entry(path))
    with client_of([server]) as client:
        pinned = RemoteEmbeddingBagCollection(client)
        following = RemoteEmbeddingBagCollection(client, follow_latest=True)
        if restart:
            server.stop()
            server.start(entry(hotrow.export(trained["second"], path)))
            client.wait_until_ready()
        else:
            server.reload(entry("second"))
        assert_answers_as(following, trained["second"])
        with pytest.raises(ValueError, match="no longer has the rows"):
            pinned(BATCH)
        pinned.load_state_dict(trained["second"].state_dict())
        assert_answers_as(pinned, trained["second"])

        server.reload(entry("first"))
        with pytest.raises(ValueError, match="no longer has the rows"):
            pinned(BATCH)


def test_a_file_that_differs_in_one_row_is_refused_until_it_is_put_back(
    new_server, entry, tmp_path
):
    def replace_file(module):
        before = client.lookup({}).model_id
        hotrow.export(module, path)
        wait_until(lambda: client.lookup({}).model_id != before)

    table = torchrec.EmbeddingBagConfig(100_000, 4, "item", feature_names=["a"])
    module, server = torchrec.EmbeddingBagCollection([table]), new_server()
    changed = copy.deepcopy(module)
    changed.embedding_bags["item"].weight.data[54_321] += 1
    server.start(entry(path := hotrow.export(module, tmp_path / "model")), poll_interval="50ms")
    with client_of([server]) as client:
        remote = RemoteEmbeddingBagCollection.like(module, client)
        replace_file(changed)
        with pytest.raises(ValueError, match=r"no longer has the rows .*its id is"):
            remote(BATCH)
        replace_file(module)
        assert_answers_as(remote, module)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ({}, {"tensor": "other"}, "has tensor 'other', not 'item'"),
        ({}, {"id_map": "modulo"}, "had id_map none"),
        ({"id_map": "remap", "id_tensor": "up"}, {"id_tensor": "down"}, "has id_tensor 'down'"),
        (
            {"tensor": "codes", "stored": {"layout": "tbe", "precision": "fp16", "dim": 8}},
            {"stored": {"layout": "tbe", "precision": "bf16", "dim": 8}},
            "has stored_precision 'bf16'",
        ),
        (
            {"tensor": "short", "stored": {"layout": "tbe", "precision": "int4", "dim": 8}},
            {"stored": {"layout": "fused", "precision": "int4", "dim": 8}},
            "has stored_layout 'fused'",
        ),
    ],
)
def test_other_rows_of_the_same_file_are_refused(
    new_server, entry, tmp_path, before, after, message
):
    def config(**settings):
        table = {"name": "item", "tensor": "item", "features": ["a"], "pooling": "sum"}
        return entry(path, tables=[table | before | settings])

    tensors = {name: torch.randn(models.ROWS, 8) for name in ("item", "other")}
    if "id_tensor" in before:
        tensors |= {"up": torch.arange(models.ROWS), "down": torch.arange(models.ROWS).flip(0)}
    for name, width in [("codes", 16), ("short", 8)]:
        tensors[name] = torch.randint(60, (models.ROWS, width), dtype=torch.uint8)
    save_file(tensors, path := tmp_path / "model.safetensors")
    (server := new_server()).start(config())
    with client_of([server]) as client:
        remote = RemoteEmbeddingBagCollection(client)
        values, model_id = remote(BATCH).values(), client.lookup({}).model_id
        server.reload(config(**after))
        assert client.lookup({}).model_id == model_id
        with pytest.raises(ValueError, match=message):
            remote(BATCH)
        server.reload(config())
        assert torch.equal(remote(BATCH).values(), values)


def test_a_keyed_table_is_recognised_without_its_keys(server, client, entry):
    server.reload(entry("keyed"))
    remote, batch = RemoteEmbeddingBagCollection(client), models.raw_batch(25)
    server.reload(entry("keyed", precision="fp16"))
    assert torch.equal(remote(batch).values(), RemoteEmbeddingBagCollection(client)(batch).values())
    server.reload(entry("other_keyed"))
    with pytest.raises(ValueError, match="no longer has the rows"):
        remote(batch)


def test_a_model_is_recognised_after_deltas(server, client, entry, trained, tmp_path):
    module, folder = copy.deepcopy(trained["first"]), tmp_path / "versions"
    hotrow.publish_version(module, folder)
    server.reload(entry(folder))
    remote = RemoteEmbeddingBagCollection.like(module, client)
    rows = module.embedding_bags["wide"].weight.data[:10].normal_()
    hotrow.publish_delta({"wide": (range(10), rows)}, folder, 1)
    server.reload(entry(folder, **HARMLESS))
    assert_answers_as(remote, module)


def test_verify_starts_again_if_the_model_changes(server, client, entry, trained, monkeypatch):
    def describe_and_then_reload():
        monkeypatch.undo()
        description = client.describe()
        server.reload(entry(precision="int4"))
        return description

    monkeypatch.setattr(client, "describe", describe_and_then_reload)
    assert hotrow.verify(trained["first"], client) == 1
    assert client.describes == 2


def test_verify_and_the_version_search_start_again_if_the_weights_change(
    server, client, entry, trained, monkeypatch
):
    def describe_and_then_reload():
        monkeypatch.undo()
        description = client.describe()
        server.reload(entry("second"))
        return description

    for use in (hotrow.verify, RemoteEmbeddingBagCollection.like):
        monkeypatch.setattr(client, "describe", describe_and_then_reload)
        use(trained["second"], client)
        server.reload(entry("first"))


def test_a_reply_has_its_models_id_and_fingerprint(client):
    batch = hotrow.Batch(["a"], [1], [1], inverse_indices={"a": [0, 0]})
    answer, model = client.lookup(batch), client.describe().model()
    assert answer.model_id == model.id != 0
    assert answer.fingerprint == model.fingerprint != 0


def test_a_server_without_ids_works_and_can_be_upgraded(server, entry, trained):
    def describe():
        reply = real.Describe(messages.DescribeRequest())
        reply.models[0].id *= is_upgraded
        reply.models[0].fingerprint *= is_upgraded
        return reply

    def answer(request, context):
        request.model_id *= is_upgraded
        try:
            reply = real.Lookup(request)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        reply.model_id *= is_upgraded
        reply.fingerprint *= is_upgraded
        return reply

    with (
        grpc.insecure_channel(server.address) as channel,
        mock_server() as mock,
        CountingClient(mock.target, timeout=60) as client,
    ):
        real, is_upgraded = services.EmbeddingsStub(channel), False
        mock.describe, mock.answer = describe, answer
        assert hotrow.verify(trained["first"], client) == 1
        remote = RemoteEmbeddingBagCollection.like(trained["first"], client)
        for is_upgraded in (False, True):
            client.describes = 0
            assert_answers_as(remote, trained["first"])
            assert client.describes == is_upgraded

        # A reply from a replica that has not been upgraded does not make it forget the id.
        is_upgraded = False
        assert_answers_as(remote, trained["first"])
        is_upgraded = True
        server.reload(entry("second"))
        with pytest.raises(ValueError, match="no longer has the rows"):
            remote(BATCH)
