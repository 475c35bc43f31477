"""Stand-ins and `verify` follow the default model, and notice new weights and settings."""

import contextlib
import copy
import itertools
import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import models
import pytest
import torch
import torchrec
from mock_server import messages, mock_server, services
from peers import assert_agree
from ports import reserved_address
from safetensors.torch import save_file
from serving import BUILD

import hotrow
from hotrow import RemoteEmbeddingBagCollection
from hotrow._remote import _lookup

BATCH = models.batch()


def tables(**changes):
    return [{"name": name, **changes.get(name, {})} for name in ("narrow", "odd", "wide")]


# "c" feeds two tables here, so the server calls the stand-in's feature "c@wide".
RENAMED = {"tables": tables(narrow={"features": ["a", "shared", "c"]})}

# This changes the fingerprint, and no answer to known ids.
HARMLESS = {"tables": tables(wide={"unknown_ids": "zero"})}


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(1)
    return {
        "first": models.bags(),
        "second": models.bags(),
        "weighted": models.bags(weighted=True),
        "keyed": models.with_keys(),
        "other_keyed": models.with_keys(),
    }


@pytest.fixture(scope="module")
def entry(trained, tmp_path_factory):
    """Gives a function that returns a model's entry in a config."""
    paths = {name: hotrow.export(trained[name], tmp_path_factory.mktemp(name)) for name in trained}

    def make(checkpoint="first", **settings):
        return {"name": "ranker", "checkpoint": str(paths.get(checkpoint, checkpoint)), **settings}

    return make


class Server:
    """A real server, which keeps its address across restarts."""

    def __init__(self, config, address):
        self.address, self.flags, self.keys = address, [], {}
        self._config, self._process = config, None

    def start(self, *entries, wait=True, **keys):
        self._write(entries, keys)
        command = [BUILD / "hotrow", "serve", "--config", self._config, "--device=cpu"]
        command += [f"--listen={self.address}", "--metrics-listen=127.0.0.1:0", *self.flags]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        if wait:
            self.wait_for("msg=ready")

    def reload(self, *entries, **keys):
        self._write(entries, keys)
        self.poll()
        self.wait_for('msg="config applied"')

    def poll(self):
        self._process.send_signal(signal.SIGHUP)

    def stop(self):
        if self._process:
            with self._process as process:
                process.kill()

    def wait_for(self, text):
        log = ""
        while text not in (line := self._process.stderr.readline()):
            log += line
            assert line, log
            assert "config refused" not in line

    def _write(self, entries, keys):
        self._config.write_text(json.dumps({"models": entries, **self.keys, **keys}))


class CountingClient(hotrow.Client):
    lookups = describes = 0

    def lookup(self, *arguments, **options):
        self.lookups += 1
        return super().lookup(*arguments, **options)

    def describe(self):
        self.describes += 1
        return super().describe()


@pytest.fixture
def new_server(tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make():
            address = stack.enter_context(reserved_address())
            server = Server(tmp_path / f"{next(numbers)}.yaml", address)
            stack.callback(server.stop)
            return server

        yield make


@pytest.fixture
def server(new_server, entry):
    server = new_server()
    server.start(entry())
    return server


@pytest.fixture
def client(server):
    with CountingClient(server.address, timeout=60) as client:
        yield client


def client_of(servers):
    """Returns a client that calls the servers in turn."""
    return CountingClient("ipv4:" + ",".join(server.address for server in servers), timeout=60)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def assert_answers_as(remote, module, batch=BATCH):
    theirs = module(batch)
    theirs = theirs[0] if isinstance(theirs, tuple) else theirs
    assert_agree(remote(batch).values(), theirs.values().detach())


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
        assert_answers_as(remote, trained["first"])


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


@pytest.mark.parametrize("change", [HARMLESS, RENAMED], ids=["settings", "names"])
@pytest.mark.parametrize("count", [2, 3, 10])
def test_no_call_fails_while_replicas_differ(new_server, entry, trained, count, change):
    replicas, module = [new_server() for _ in range(count)], trained["first"]
    for replica in replicas:
        replica.start(entry())
    with client_of(replicas) as client, ThreadPoolExecutor(3) as threads:
        shared, *idle = (RemoteEmbeddingBagCollection(client) for _ in range(count + 1))
        for replica, remote in zip(replicas, idle, strict=True):
            replica.reload(entry(**change))
            for _ in range(2 * count):
                assert_answers_as(remote, module)
            list(threads.map(assert_answers_as, [shared] * count, [module] * count))
            assert_answers_as(RemoteEmbeddingBagCollection.like(module, client), module)
            assert hotrow.verify(module, client) == 1


def test_the_one_replica_that_has_the_weights_answers(new_server, entry, trained):
    replicas, module = [new_server() for _ in range(8)], trained["first"]
    for replica in replicas:
        replica.start(entry())
    with client_of(replicas) as client:
        remote = RemoteEmbeddingBagCollection(client)
        for replica in replicas[1:]:
            replica.reload(entry("second"))
            for _ in replicas:
                assert_answers_as(remote, module)
        replicas[0].reload(entry("second"))
        with pytest.raises(ValueError, match="no longer has the rows"):
            remote(BATCH)


def by_row(change):
    """Splits every table, so that each lookup needs both shards."""
    return [table | {"sharding": "row"} for table in change.get("tables", tables())]


def start_shards(new_server, entries, **keys):
    shards = [new_server(), new_server()]
    for rank, shard in enumerate(shards):
        shard.flags = [f"--shard={rank}"]
        shard.keys = {"shards": [each.address for each in shards], **keys}
        shard.start(entries[rank], wait=False)
    for shard in shards:
        shard.wait_for("msg=ready")
    return shards


@pytest.fixture
def shards(new_server, entry):
    return start_shards(new_server, [entry(tables=by_row({}))] * 2)


@pytest.mark.parametrize(("version", "delta"), [(1, 1), (2, 0)], ids=["delta", "version"])
def test_a_wait_lasts_until_the_last_shard_has_polled(
    new_server, entry, trained, tmp_path, version, delta
):
    def publish_and_poll(rank):
        if delta:
            hotrow.publish_delta({"narrow": ([0], torch.ones(1, 8))}, folders[rank], 1)
        else:
            hotrow.publish_version(trained["second"], folders[rank])
        shards[rank].poll()

    # Each has its own copy, because a shard polls at once when it sees that a peer is ahead.
    folders = [tmp_path / "first", tmp_path / "last"]
    for folder in folders:
        hotrow.publish_version(trained["first"], folder)
    entries = [entry(folder, tables=by_row({})) for folder in folders]
    shards = start_shards(new_server, entries, poll_interval="600s")
    with client_of(shards[:1]) as client:
        publish_and_poll(0)
        wait_until(lambda: (model := client.describe().model()).version + model.delta == 2)
        seen = "a reply with delta 0" if delta else "version 2 .* not loaded"
        with pytest.raises(hotrow.RpcError, match=f"DEADLINE_EXCEEDED.*{seen}"):
            client.wait_for(version, delta, timeout=1.5)
        publish_and_poll(1)
        client.wait_for(version, delta)


def test_a_wait_lasts_until_the_server_is_up(new_server, entry):
    server = new_server()
    with client_of([server]) as client, ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(client.wait_for, 1)
        with pytest.raises(TimeoutError):
            waiting.result(0.2)
        server.start(entry())
        waiting.result()


@pytest.mark.parametrize(("change", "called"), [(HARMLESS, 1), (HARMLESS, 2), (RENAMED, 2)])
def test_no_call_fails_while_shards_differ(shards, entry, trained, change, called):
    with client_of(shards[:called]) as client:
        remote = RemoteEmbeddingBagCollection(client)
        for shard in shards:
            shard.reload(entry(tables=by_row(change)))
            for _ in range(6):
                assert_answers_as(remote, trained["first"])


def test_replies_that_no_description_matches_are_not_used(shards, entry, trained):
    shards[0].reload(entry(tables=by_row(HARMLESS)))
    with client_of(shards[:1]) as client:
        following = RemoteEmbeddingBagCollection(client, follow_latest=True)
        for use in (lambda: following(BATCH), lambda: hotrow.verify(trained["first"], client)):
            with pytest.raises(hotrow.RpcError, match=r"UNAVAILABLE.*a reload may be in progress"):
                use()
        shards[1].reload(entry(tables=by_row(HARMLESS)))
        assert_answers_as(following, trained["first"])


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
