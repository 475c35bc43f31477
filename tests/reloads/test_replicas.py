"""Stand-ins and `verify` keep working while a change has reached only some replicas or shards."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from reloading import (
    BATCH,
    HARMLESS,
    RENAMED,
    assert_answers_as,
    client_of,
    tables,
    wait_until,
)

import hotrow
from hotrow import RemoteEmbeddingBagCollection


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


class RandomlyBalanced(hotrow.Client):
    """Sends each call to the changed replica with the probability `share`.

    That is how calls fall when other threads take turns too, or when a proxy balances them.
    """

    def __init__(self, unchanged, changed, share, **settings):
        super().__init__(unchanged.address, timeout=60, **settings)
        self._changed = hotrow.Client(changed.address, timeout=60, **settings)
        self._share, self._random = share, random.Random(1)

    def _replica(self):
        return self._changed if self._random.random() < self._share else super()

    def lookup(self, *arguments, **options):
        return self._replica().lookup(*arguments, **options)

    def describe(self):
        return self._replica().describe()

    def close(self):
        self._changed.close()
        super().close()


def start_pair(new_server, first, second):
    """Starts two replicas. Each argument has the keys of one's config."""
    replicas = [new_server(), new_server()]
    for replica, config in zip(replicas, [first, second], strict=True):
        replica.start(**config)
    return replicas


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_rename_fails_no_call_however_calls_fall(new_server, entry, trained, share):
    module = trained["first"]
    replicas = start_pair(new_server, {"models": [entry()]}, {"models": [entry(**RENAMED)]})
    with RandomlyBalanced(*replicas, share) as client:
        for _ in range(20):
            assert_answers_as(RemoteEmbeddingBagCollection.like(module, client), module)


@pytest.fixture
def rollout(new_server, entry, trained, tmp_path):
    """Two replicas, of which one has version 1 only, and the other has version 2 as well."""
    for folder in (behind := tmp_path / "behind", ahead := tmp_path / "ahead"):
        hotrow.publish_version(trained["first"], folder)
    hotrow.publish_version(trained["second"], ahead)
    return start_pair(new_server, {"models": [entry(behind)]}, {"models": [entry(ahead)]})


def test_a_version_that_few_replicas_have_is_found_by_its_rows(rollout, trained):
    module = trained["second"]
    with RandomlyBalanced(*rollout, share=0.2) as client:
        for _ in range(10):
            loaded = RemoteEmbeddingBagCollection.like(trained["first"], client)
            loaded.load_state_dict(module.state_dict())
            like = RemoteEmbeddingBagCollection.like(module, client)
            for remote in (loaded, like, hotrow.remote(module, client)):
                assert_answers_as(remote, module)


def test_a_version_that_few_replicas_have_is_found_by_its_number(rollout, trained):
    module = trained["second"]
    with RandomlyBalanced(*rollout, share=0.2, model_version=2) as client:
        for _ in range(10):
            assert hotrow.verify(module, client) == 2
            for remote in (RemoteEmbeddingBagCollection(client), hotrow.remote(module, client)):
                assert_answers_as(remote, module)


def test_no_version_is_guessed_while_any_replica_has_another(rollout, trained):
    assert_no_version_is_guessed(rollout, trained["second"])


def assert_no_version_is_guessed(replicas, module):
    empty = copy.deepcopy(module).to("meta")
    with RandomlyBalanced(*replicas, share=0.2) as client:
        for _ in range(10):
            with pytest.raises(ValueError, match="not known which version suits"):
                hotrow.remote(empty, client)(BATCH)


def test_the_closest_version_of_any_replica_wins(new_server, entry, trained, tmp_path):
    first, second = trained["first"], copy.deepcopy(trained["first"])
    second.embedding_bags["wide"].weight.data[:10] += 1
    for folder in (behind := tmp_path / "behind", ahead := tmp_path / "ahead"):
        hotrow.publish_version(first, folder)
        # With a delta, version 1 matches tables that differ in a minority of their rows.
        hotrow.publish_delta({"narrow": ([0], torch.ones(1, 8))}, folder, 1)
    hotrow.publish_version(second, ahead)
    replicas = start_pair(new_server, {"models": [entry(behind)]}, {"models": [entry(ahead)]})
    with RandomlyBalanced(*replicas, share=0.2) as client:
        for _ in range(5):
            assert_answers_as(hotrow.remote(second, client), second)


def test_a_number_that_replicas_give_to_different_weights(new_server, entry, trained):
    old, new = {"models": [entry()]}, {"models": [entry("second")]}
    replicas = start_pair(new_server, old, new)
    assert_no_version_is_guessed(replicas, trained["first"])
    with RandomlyBalanced(*replicas, share=0.5) as client:
        for module in 3 * [trained["first"], trained["second"]]:
            assert_answers_as(hotrow.remote(module, client), module)


def test_a_rename_while_a_replica_has_other_weights(new_server, entry, trained):
    replicas, module = [new_server() for _ in range(3)], trained["first"]
    for replica in replicas:
        replica.start(entry())
    with client_of(replicas) as client:
        remotes = [RemoteEmbeddingBagCollection(client) for _ in range(6)]
        for replica, checkpoint in zip(replicas, ["first", "second", "first"], strict=True):
            replica.reload(entry(checkpoint, **RENAMED))
        for calls, remote in enumerate(remotes):
            for _ in range(calls):  # So that they do not all begin at one replica.
                client.describe()
            assert_answers_as(remote, module)


@pytest.mark.parametrize("old_default", ["ranker", None])
def test_replicas_that_differ_in_their_default_model(new_server, entry, trained, old_default):
    both, module = {"models": [entry(), entry("second", name="new")]}, trained["second"]
    old = both | ({"default_model": old_default} if old_default else {})
    replicas = start_pair(new_server, old, both | {"default_model": "new"})
    if old_default:
        assert_no_version_is_guessed(replicas, module)
    with RandomlyBalanced(*replicas, share=0.2) as client:
        for _ in range(5):
            assert_answers_as(hotrow.remote(module, client), module)


@pytest.mark.parametrize("follow_latest", [False, True])
def test_a_model_that_one_replica_lacks_is_not_removed(new_server, entry, trained, follow_latest):
    new = {"models": [entry(), entry("second", name="new")], "default_model": "new"}
    replicas = start_pair(new_server, new, new)
    with RandomlyBalanced(*replicas, share=0.3) as client:
        remote = RemoteEmbeddingBagCollection(client, follow_latest=follow_latest)
        replicas[1].reload(entry())
        for _ in range(30):
            assert_answers_as(remote, trained["second"])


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
    for shard in shards:  # A shard is ready before it has reached its peers.
        with client_of([shard]) as client:
            client.wait_for(1)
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
            if called == len(shards):
                assert_answers_as(hotrow.remote(trained["first"], client), trained["first"])


def test_replies_that_no_description_matches_are_not_used(shards, entry, trained):
    shards[0].reload(entry(tables=by_row(HARMLESS)))
    with client_of(shards[:1]) as client:
        following = RemoteEmbeddingBagCollection(client, follow_latest=True)
        for use in (lambda: following(BATCH), lambda: hotrow.verify(trained["first"], client)):
            with pytest.raises(hotrow.RpcError, match=r"UNAVAILABLE.*a reload may be in progress"):
                use()
        shards[1].reload(entry(tables=by_row(HARMLESS)))
        assert_answers_as(following, trained["first"])
