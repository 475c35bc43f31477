"""Ordinary operations on a folder of versions lose no row, and leave no two replicas different."""

import multiprocessing
import os
import resource
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from processes import Server, eventually, pack
from safetensors.numpy import save_file
from serving import BUILD

import hotrow

ROWS, DIM = 100, 4


class Model:
    """A folder of versions of the table `t`, and a config that serves it."""

    def __init__(self, root):
        self.root, self.folder, self.config = root, root / "versions", root / "hotrow.yaml"
        self.configure()

    def configure(self, table="", checkpoint="versions"):
        self.config.write_text(
            f"poll_interval: 10ms\nmodels: [{{name: m, checkpoint: {checkpoint}, "
            f"tables: [{{name: t, pooling: none, {table}}}]}}]"
        )

    def file(self, value, dtype="f4", shape=(ROWS, DIM)):
        save_file({"t": np.full(shape, value, dtype)}, path := self.root / "source.safetensors")
        return path

    def publish(self, *arguments, **options):
        return hotrow.publish_version(self.file(*arguments, **options), self.folder)

    def set(self, ids, value, version=1, **options):
        rows = np.full((len(ids), DIM), value)
        return hotrow.publish_delta({"t": (ids, rows)}, self.folder, version, **options)

    def fold(self, *flags):
        done = pack("--config", self.config, "--output", self.folder, *flags)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def delta_file(self, number):
        return self.folder / "1" / "deltas" / f"{number}.safetensors"


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path)


def rows(server, ids, **options):
    """One number for each row, or None if the server refuses."""
    try:
        return server.client.lookup({"t": [list(ids)]}, **options)["t"][:, 0].tolist()
    except hotrow.RpcError:
        return None


def reaches(server, ids, expected, **options):
    eventually(lambda: rows(server, ids, **options) == list(expected))


@pytest.mark.parametrize("placement", ["resident", "cached"])
def test_folding_beside_writers_loses_no_delta_and_keeps_pins(model, placement):
    model.configure(f"placement: {placement}")
    model.publish(0, shape=(100_000, DIM))
    with Server(model.config) as server, ThreadPoolExecutor(2) as writers:
        eventually(server.is_ready)
        pins = {"model_version": 1, "model_id": server.client.describe().model().id}
        stop, ids = threading.Event(), iter(range(100_000))

        def write():
            written = []
            while not stop.is_set():
                written.append(next(ids))
                model.set(written[-1:], written[-1] + 1)
            return written

        writing = [writers.submit(write) for _ in range(2)]
        try:
            for _ in range(5):
                eventually(lambda: "no deltas" not in model.fold("--prune"))
        finally:
            stop.set()
        written = [each for writer in writing for each in writer.result()]
        for _ in ("running", "restarted"):
            reaches(server, written, [each + 1 for each in written], **pins)
            assert server.metric("replaced_versions_total") == 0
            server.restart()
    assert not model.delta_file(1).exists()
    assert len(list((model.folder / "1/snapshots").iterdir())) == 2


@pytest.mark.parametrize("keys_file", ["model.safetensors", "keys.npy"])
def test_a_fold_never_takes_keys_for_row_numbers(model, keys_file):
    (version := model.folder / "1").mkdir(parents=True)
    tensors, keys = {"t": np.zeros((2, DIM), "f4")}, np.array([1, 0])
    if keys_file == "keys.npy":
        np.save(version / keys_file, keys)
    else:
        tensors["keys"] = keys
    save_file(tensors, version / "model.safetensors")
    (version / "READY").touch()
    model.configure(f"id_map: keys, id_tensor: {'keys' if 'keys' in tensors else keys_file}")
    model.set([0], 5)

    refused = pack(model.folder, "--output", model.folder)
    assert refused.returncode == 1
    assert "keys" in refused.stderr
    assert "--config" in pack(model.folder, "--fold", "--prune").stderr
    model.fold()
    model.delta_file(1).unlink()
    with Server(model.config) as server:
        reaches(server, [0, 1], [5, 0])


def test_a_bad_row_is_refused_by_the_writer_and_left_out_by_servers_and_folds(model):
    model.publish(0, "f2")
    for ids, value, message in [([1, ROWS], 1, "from 0 to 99"), ([2], 1e5, "overflows fp16")]:
        with pytest.raises(ValueError, match=message):
            model.set(ids, value)
        model.set(ids, value, check=False)
    model.set([3], 3)
    with Server(model.config) as server:
        for _ in ("replayed", "folded"):
            reaches(server, [1, 2, 3], [1, 0, 3])
            assert server.metric("left_out_rows") == 2
            assert pack(model.folder, "--output", model.folder).returncode == 0
            server.restart()


@pytest.mark.parametrize("removed", [1, 5])
def test_a_server_that_lacks_a_delta_is_not_ready(model, removed):
    model.publish(0)
    for number in range(1, 6):
        model.set([number], number)
    with Server(model.config) as server:
        reaches(server, range(6), range(6))
        model.delta_file(removed).rename(model.root / "aside")
        eventually(lambda: server.metric("refused_deltas") == 1)
        assert rows(server, range(6)) == list(range(6))

        server.restart()
        eventually(lambda: f"delta {removed} is missing" in server.log())
        assert not server.is_ready()
        inspect = subprocess.run([BUILD / "hotrow", "inspect", model.folder], capture_output=True)
        assert inspect.returncode == 1
        assert f"delta {removed} is missing" in inspect.stderr.decode()
        assert rows(server, [1]) is None
        (model.root / "aside").rename(model.delta_file(removed))
        reaches(server, range(6), range(6))


@pytest.mark.parametrize("fault", ["missing", "cut short", "replaced", "other weights"])
def test_a_writer_adds_nothing_that_no_server_could_reach(model, fault):
    model.publish(0)
    (model.folder / "1/READY").write_text("")
    for number in (1, 2, 3):
        model.set([number], number)
    time.sleep(0.02)  # A tick of an old kernel's clock.
    if fault == "missing":
        model.delta_file(2).unlink()
    elif fault == "cut short":
        os.truncate(model.delta_file(2), 100)
    elif fault == "replaced":
        save_file({}, model.delta_file(2))
    else:
        model.file(1).rename(model.folder / "1/model.safetensors")
    with pytest.raises(ValueError, match="no server could apply another delta"):
        model.set([4], 4)


def test_deltas_that_are_missing_for_a_while_are_not_withdrawn_unasked(model):
    model.publish(0)
    model.set([1], 1)
    (model.folder / "1/deltas").rename(model.root / "aside")
    with pytest.raises(ValueError, match="withdraw=True"):
        model.set([2], 2)
    (model.root / "aside").rename(model.folder / "1/deltas")
    model.set([2], 2)
    contents = model.delta_file(1).read_bytes()
    for number in (1, 2):
        model.delta_file(number).unlink()
    with pytest.raises(ValueError, match="deltas 1 to 2 are missing"):
        model.set([3], 3)
    assert model.set([3], 3, withdraw=True) == 3
    model.delta_file(1).write_bytes(contents)
    with Server(model.config) as server:
        reaches(server, [1, 2, 3], [0, 0, 3])
        assert server.metric("stray_files") == 1


@pytest.mark.parametrize("other", ["id map", "precision"])
def test_a_fold_with_the_wrong_config_prunes_nothing(model, other):
    model.publish(0)
    right, wrong = ("id_map: modulo", "") if other == "id map" else ("", "precision: int4")
    for number in range(1, 5):
        model.configure(right if number == 1 and other == "precision" else wrong)
        model.set([number + (ROWS if other == "id map" else 0)], number, check=False)
        model.fold("--prune")
    model.configure(right)
    with Server(model.config) as server:
        reaches(server, range(5), range(5))


def test_a_table_that_no_delta_changed_can_be_served_after_pruning(model):
    save_file({name: np.ones((ROWS, DIM), "f4") for name in "tu"}, source := model.root / "source")
    hotrow.publish_version(source, model.folder)
    for number in (1, 2):
        model.set([number], 7)
        model.fold("--prune")
    assert not model.delta_file(1).exists()
    model.config.write_text("models: [{name: m, checkpoint: versions, pooling: none}]")
    with Server(model.config) as server:
        reaches(server, [0, 1, 2], [1, 7, 7])
        assert server.client.lookup({"u": [[1]]})["u"].tolist() == [[1] * DIM]


def test_the_id_covers_keys_that_the_manifest_does_not_list(model):
    model.publish(0, shape=(2, DIM))
    np.save(model.folder / "1/keys.npy", np.array([0, 1]))
    model.configure("id_map: keys, id_tensor: keys.npy")
    model.set([0], 4)
    with Server(model.config) as server:
        reaches(server, [0, 1], [4, 0])
        pin = server.client.describe().model().id
        np.save(model.folder / "1/keys.npy", np.array([0, 5]))
        reaches(server, [0, 5], [4, 0])
        assert rows(server, [0], model_id=pin) is None


def test_a_server_that_runs_out_of_memory_for_its_overlay_goes_on(model):
    count = 2_000_000
    model.publish(0, shape=(count, DIM))
    model.configure("placement: mapped")
    with Server(model.config) as server:
        reaches(server, [0], [0])
        pid = server.process.pid
        data = int(Path(f"/proc/{pid}/statm").read_text().split()[5]) * resource.getpagesize()
        resource.prlimit(pid, resource.RLIMIT_DATA, (data + (40 << 20), resource.RLIM_INFINITY))
        model.set(np.arange(count), 1)
        eventually(lambda: "memory ran out" in server.log())
        time.sleep(0.2)  # For several more tries.
        resource.prlimit(pid, resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
        reaches(server, [0, count - 1], [1, 1])


def test_a_fold_that_overlaps_a_withdrawal_does_not_count(model):
    model.publish(0)
    model.set([1], 1)
    model.set([2], 666)
    model.fold()
    (model.folder / "1/snapshots").rename(model.root / "not yet in place")
    model.delta_file(2).unlink()
    model.set([3], 3)
    (model.root / "not yet in place").rename(model.folder / "1/snapshots")
    model.set([4], 4)
    with Server(model.config) as server:
        reaches(server, [1, 2, 3, 4], [1, 0, 3, 4])


@pytest.mark.parametrize("by_hand", [False, True])
def test_replicas_agree_after_a_bad_delta_is_removed_and_its_fix_published(model, by_hand):
    model.publish(0)
    model.set([1, 2], 666)
    with Server(model.config) as first:
        reaches(first, [1], [666])
        model.delta_file(1).unlink()
        if by_hand:
            fix = {"t.ids": np.array([1]), "t.rows": np.full((1, DIM), 2, "f4")}
            save_file(fix, model.delta_file(1))
        else:
            assert model.set([1], 2) == 2
        with Server(model.config) as second:
            for server in (first, second):
                reaches(server, [1, 2], [2, 0])
        assert first.metric("replaced_versions_total") == 1
        assert "version replaced" in first.log()


def test_a_pinned_client_never_gets_other_weights(model):
    model.publish(1)
    model.publish(2)
    with Server(model.config) as server:
        reaches(server, [0], [2])
        pin = server.client.describe().model().id
        shutil.rmtree(model.folder / "2")
        assert model.publish(3) == 3
        hotrow.publish_version(model.file(666), model.folder, version=2)
        reaches(server, [0], [666], model_version=2)
        assert rows(server, [0], model_version=2, model_id=pin) is None

    model.configure(checkpoint=model.file(2).name)
    with Server(model.config) as server:
        reaches(server, [0], [2], model_id=pin)  # The same bytes have the same id anywhere.
        model.file(666)
        reaches(server, [0], [666])
        assert rows(server, [0], model_id=pin) is None


def test_a_copy_in_order_of_name_is_not_served_until_it_is_whole(model):
    model.publish(1)
    hotrow.publish_version(model.file(2), origin := model.root / "origin")
    hotrow.publish_delta({"t": ([1], np.full((1, DIM), 7))}, origin, 1)
    with Server(model.config) as server:
        reaches(server, [0], [1])
        (copy := model.folder / "2").mkdir()
        shutil.copy(model.file(666), copy / "model.safetensors")
        shutil.copy(origin / "1/READY", copy)
        eventually(lambda: server.metric("refused_versions") == 1)
        assert (server.metric("versions_behind"), rows(server, [0])) == (1, [1])
        shutil.copy(origin / "1/model.safetensors", copy)
        reaches(server, [0], [2])

        (copy / "deltas").mkdir()
        whole = (origin / "1/deltas/1.safetensors").read_bytes()
        (copy / "deltas/1.safetensors").write_bytes(whole[:-8] + bytes(8))
        eventually(lambda: "not those that were published" in server.log())
        assert (server.metric("deltas_behind"), rows(server, [0, 1])) == (1, [2, 2])
        (copy / "deltas/1.safetensors").write_bytes(whole)
        reaches(server, [0, 1], [2, 7])


@pytest.mark.parametrize("placement", ["mapped", "cached"])
def test_a_touched_file_goes_on_serving_and_an_overwritten_one_is_reloaded(model, placement):
    shape = (20_000, DIM)
    new = model.file(2, shape=shape).read_bytes()
    model.configure(f"placement: {placement}", checkpoint=(path := model.file(1, shape=shape)).name)
    with Server(model.config) as server:
        reaches(server, [0], [1])
        for first in range(1, 50):
            path.touch()
            assert rows(server, range(first, 20_000, 1000)) == [1] * 20

        times = path.stat()
        with path.open("r+b") as file:
            file.write(new)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))

        def is_new():
            answer = set(rows(server, [0, 1, 19_999]) or [])
            assert len(answer) <= 1
            return answer == {2}

        eventually(is_new)
        eventually(server.is_ready)
        assert server.metric("replaced_versions_total") == 1


def test_a_large_delta_needs_little_memory(model):
    count, dim = 205_000, 128
    model.publish(0, shape=(count, dim))
    with Server(model.config) as server:
        reaches(server, [0], [0])
        pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[0])
        limit = pages * resource.getpagesize() + (120 << 20)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, limit))
        hotrow.publish_delta(
            {"t": (np.arange(count), np.ones((count, dim), "f4"))}, model.folder, 1
        )
        assert model.delta_file(1).stat().st_size > 101 << 20
        reaches(server, [0, count - 1], [1, 1])
        assert "refused" not in server.log()


def test_what_killed_writers_leave_blocks_nothing_and_is_cleared(model):
    model.publish(0, shape=(2_000_000, DIM))
    model.set([1], 1)

    def staged():
        return list(model.folder.rglob(".hotrow-*"))

    def stall(*_):
        time.sleep(60)

    for publish in (lambda: model.set([2], 666), lambda: model.publish(666)):
        writer = multiprocessing.get_context("fork").Process(
            target=lambda publish=publish: (setattr(os, "fsync", stall), publish())
        )
        before = len(staged())
        writer.start()
        eventually(lambda before=before: len(staged()) > before)
        time.sleep(0.05)
        model.fold()
        assert len(staged()) == 1  # The one that is alive is left alone.
        writer.kill()
        writer.join()
        model.fold()
        assert staged() == []

    assert model.set([2], 2) == 2
    with subprocess.Popen([BUILD / "hotrow", "pack", model.folder, "--fold"]) as folding:
        eventually(lambda: staged() or folding.poll() is not None)
        folding.kill()
    model.fold()
    assert staged() == []
    assert model.publish(3) == 2


def test_what_the_first_release_wrote_loads_whole_and_takes_new_deltas(model):
    """released/README.md says how the files were made."""
    shutil.copytree(Path(__file__).with_name("released"), model.root, dirs_exist_ok=True)
    expected = dict(np.load(model.root / "answers.npz"))

    def check(server):
        eventually(server.is_ready)
        for key, answer in expected.items():
            name, version, feature = key.split("/")
            ids = {"plain": range(8), "keyed": range(10, 90, 10)}[feature]
            reply = server.client.lookup(
                {feature: [[each] for each in ids]}, model=name, model_version=int(version)
            )
            np.testing.assert_array_equal(reply[feature], answer, err_msg=key)

    with Server(model.config) as server:
        check(server)
        for version in (1, 2):
            hotrow.publish_delta({"plain": ([7], np.zeros((1, 6)))}, model.folder, version)
            expected[f"folder/{version}/plain"][7] = 0
        server.client.wait_for(1, 3, model="folder")
        server.client.wait_for(2, 2, model="folder")
        check(server)
        model.fold("--model=folder")
        server.restart()
        check(server)
        assert "not used" not in server.log()
