"""Versions and deltas appear whole, in order, and none is lost to another writer."""

import errno
import itertools
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import models
import numpy as np
import pytest
import torch
from peers import fbgemm_tbe
from safetensors.torch import load_file, save_file
from serving import BUILD, serve
from torch import nn

import hotrow
from hotrow._publish._storage import _local

ROW = np.ones((1, 2))
NO_KEY = 2**63 - 1


def item(value=0.0):
    return {"item": nn.Embedding.from_pretrained(torch.full((4, 2), float(value)))}


def listing(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    kept = (path for path in files if not path.name.startswith(("LAST_", ".hotrow-lock")))
    return sorted(str(path.relative_to(folder)) for path in kept)


def at_once(write, count=8):
    start = threading.Barrier(count)

    def writer(number):
        start.wait(60)
        return [write(value) for value in range(5 * number, 5 * number + 5)]

    with ThreadPoolExecutor(count) as threads:
        return [number for numbers in threads.map(writer, range(count)) for number in numbers]


@pytest.fixture
def folder(tmp_path):
    hotrow.publish_version(item(), tmp_path / "models" / "ranker")
    return tmp_path / "models" / "ranker"


def test_versions_follow_the_highest(folder):
    assert listing(folder) == ["1/READY", "1/model.safetensors"]
    assert hotrow.publish_version(item(), folder, version=9) == 9
    (folder / "10").mkdir()  # Someone is still copying it.
    (folder / "2025-notes").touch()
    assert hotrow.publish_version(item(), folder) == 11
    shutil.rmtree(folder / "11")
    assert hotrow.publish_version(item(), folder) == 12
    assert [path.name for path in folder.glob("LAST_*")] == ["LAST_VERSION.12"]
    with pytest.raises(FileExistsError, match="already has a version 9"):
        hotrow.publish_version(item(), folder, version=9)
    with pytest.raises(ValueError, match="numbered from 1"):
        hotrow.publish_version(item(), folder, version=0)


def test_a_checkpoint_is_published_only_if_it_is_whole(folder, tmp_path):
    save_file({"other": torch.ones(3, 5)}, path := tmp_path / "plain.safetensors")
    contents = path.read_bytes()
    assert hotrow.publish_version(path, folder) == 2
    assert (folder / "2/model.safetensors").read_bytes() == contents
    assert hotrow.publish_delta({"named by the config": ([7], ROW)}, folder, 2, check=False) == 1
    for damaged, message in [(contents[:-1], "header describes"), (b"PK" * 9, "not a safetensors")]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=message):
            hotrow.publish_version(path, folder)
    assert not (folder / "3").exists()


@pytest.mark.parametrize("kind", ["npy", "index", "state dict"])
def test_a_version_that_was_made_by_hand_takes_checked_deltas(tmp_path, kind):
    (version := tmp_path / "1").mkdir()
    if kind == "npy":
        np.save(version / "model.npy", np.zeros((4, 2), np.float32))
    elif kind == "index":
        save_file({"model": torch.zeros(4, 2)}, version / "part")
        (version / "model.safetensors.index.json").write_text('{"weight_map": {"model": "./part"}}')
    else:
        tensors = {"ebc.embedding_bags.model.weight": torch.zeros(4, 2)}
        save_file(tensors, version / "model.safetensors")
    (version / "READY").write_text("done\n")
    with pytest.raises(ValueError, match=r"from 0 to 3, not 4; .*check=False"):
        hotrow.publish_delta({"model": ([4], ROW)}, tmp_path, 1)
    np.save(version / "unrelated.npy", np.arange(3))
    (version / "deltas").mkdir()
    by_hand = {"model.ids": torch.tensor([2]), "model.rows": torch.ones(1, 2)}
    save_file(by_hand, version / "deltas/1.safetensors")
    assert hotrow.publish_delta({"model": ([3], 2 * ROW)}, tmp_path, 1) == 2
    with serve(tmp_path, "--pooling=sum") as client:
        assert client.lookup({"model": [[1, 2, 3]]})["model"].tolist() == [[3, 3]]


@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp8", "int8", "int4", "int2"])
@pytest.mark.parametrize("magnitude", [1, 1e-9])
def test_it_refuses_exactly_the_rows_that_a_server_would_leave_out(tmp_path, precision, magnitude):
    save_file({"t": torch.full((1, 2), float(magnitude))}, source := tmp_path / "t.safetensors")
    (folder := tmp_path / "versions").mkdir()
    pack = [BUILD / "hotrow", "pack", source, "--precision", precision, "--output", folder]
    subprocess.run(pack, check=True)
    edges = [240, 240.01, 65519, 65520, 196_559, 196_560, 982_800, 16_707_600, 3.39e38, 3.4e38]
    values = [*edges, *np.geomspace(1e-9, 1e9, 30)]
    refused = []
    for row in [[0, sign * value] for value in values for sign in (1, -1)]:
        try:
            hotrow.publish_delta({"t": ([0], [row])}, folder, 1)
        except ValueError:
            refused.append(hotrow.publish_delta({"t": ([0], [row])}, folder, 1, check=False))
    assert refused
    command = [
        BUILD / "hotrow",
        "serve",
        folder,
        "--listen=127.0.0.1:0",
        "--metrics-listen=127.0.0.1:0",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        log = "".join(itertools.takewhile(lambda line: "msg=ready" not in line, server.stderr))
        server.kill()
    assert list(map(int, re.findall(r'"rows left out".* delta=(\d+)', log))) == refused


def test_a_writer_that_was_paused_while_its_number_was_folded_away_loses_nothing(
    folder, monkeypatch
):
    link = os.link

    def link_late(source, target):
        monkeypatch.setattr(os, "link", link)
        (config := folder / "c.yaml").write_text("models: [{name: m, checkpoint: .}]")
        for _ in range(2):
            hotrow.publish_delta({"item": ([0], ROW)}, folder, 1)
            subprocess.run(
                [BUILD / "hotrow", "pack", "--config", config, "--fold", "--prune"], check=True
            )
        link(source, target)

    monkeypatch.setattr(os, "link", link_late)
    assert hotrow.publish_delta({"item": ([1], 7 * ROW)}, folder, 1) == 3
    with serve(folder) as client:
        assert client.lookup({"item": [[0, 1]]})["item"].tolist() == [[1, 1], [7, 7]]


def test_concurrent_writers_lose_no_version(tmp_path):
    versions = at_once(lambda value: hotrow.publish_version(item(value), tmp_path / "new"))
    assert sorted(versions) == list(range(1, 41))
    assert len(listing(tmp_path)) == 80
    for value, version in enumerate(versions):
        rows = load_file(tmp_path / f"new/{version}/model.safetensors")["item.rows"]
        assert rows.view(torch.float32)[0, 0] == value


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_file_system_that_can_only_overwrite_is_refused(folder, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.ENOSYS))
    monkeypatch.setattr(_local, "_rename_without_replacing", lambda *_: errno.EINVAL)
    with pytest.raises(OSError, match=r"neither hard links nor .* the bucket's URL"):
        hotrow.publish_delta({"item": ([0], ROW)}, folder, 1)
    assert listing(folder) == ["1/READY", "1/model.safetensors"]


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_concurrent_writers_lose_no_delta(folder, monkeypatch, has_hard_links):
    if not has_hard_links:
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    numbers = at_once(lambda value: hotrow.publish_delta({"item": ([0], ROW * value)}, folder, 1))
    assert sorted(numbers) == list(range(1, 41))
    assert len(listing(folder / "1/deltas")) == 40
    for value, number in enumerate(numbers):
        assert load_file(folder / f"1/deltas/{number}.safetensors")["item.rows"][0, 0] == value


def test_data_is_on_the_disk_before_it_is_published(tmp_path, monkeypatch):
    """Records what was synced, and what a server could see by then."""
    steps = []

    def record(descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").readlink().relative_to(tmp_path)
        visible = [Path(name).name for name in listing(tmp_path) if ".tmp" not in name]
        steps.append((re.sub(r"\.hotrow-.*?\.tmp", "hidden", str(path)), *visible))

    monkeypatch.setattr(os, "fsync", record)
    hotrow.publish_version(item(), tmp_path)
    hotrow.publish_delta({"item": ([0], ROW)}, tmp_path, 1)
    published = ("READY", "model.safetensors")
    with_delta = ("READY", "1.safetensors", "model.safetensors")
    assert steps == [
        ("hidden/model.safetensors",),
        ("hidden/READY",),
        ("hidden",),
        (".", *published),
        ("1", *published),
        ("1/deltas/hidden", *published),
        ("1/deltas", *with_delta),
        ("1", *with_delta),
    ]


def test_a_server_under_another_user_can_read_the_files(folder):
    (usual := folder / "usual").touch()
    hotrow.publish_delta({"item": ([0], ROW)}, folder, 1)
    assert {(folder / name).stat().st_mode for name in listing(folder)} == {usual.stat().st_mode}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_deltas_tensors(folder, dtype):
    rows = torch.arange(6.0, dtype=dtype, requires_grad=True).view(2, 3).T
    hotrow.publish_delta({"item": (torch.tensor([3, 0, 3]).int(), rows)}, folder, 1)
    stored = rows.detach().to(dtype if dtype == torch.float16 else torch.float32)
    expected = {"item.ids": torch.tensor([3, 0, 3]), "item.rows": stored}
    torch.testing.assert_close(load_file(folder / "1/deltas/1.safetensors"), expected)


def test_a_deltas_ids_are_those_that_requests_send(tmp_path):
    pruned = fbgemm_tbe({"t": torch.ones(1, 8)}, "int8", index_remapping=[torch.tensor([-1, 0])])
    hotrow.publish_version({"keyed": models.with_keys(), "pruned": pruned}, tmp_path)
    key = int(load_file(tmp_path / "1/model.safetensors")["item.ids"].min())
    updates = {"item": ([key, 12345], np.ones((2, 16))), "t": ([1], np.ones((1, 8)))}
    assert hotrow.publish_delta(updates, tmp_path, 1) == 1
    with pytest.raises(ValueError, match="from 0 to 1, not 2"):
        hotrow.publish_delta({"t": ([2], np.ones((1, 8)))}, tmp_path, 1)
    assert hotrow.publish_delta({"t": ([2], np.ones((1, 8)))}, tmp_path, 1, check=False) == 2


def keyed(folder, keys):
    """Publishes a version whose table `item` has these keys, and whose table `plain` has none."""
    source = folder / "source"
    source.mkdir()
    rows = torch.zeros(len(keys), 2)
    tensors = {"item": rows, "plain": rows.clone(), "keys": torch.tensor(keys)}
    save_file(tensors, source / "model.safetensors")
    tables = "[{name: item, id_map: keys, id_tensor: keys}, {name: plain}]"
    (config := source / "c.yaml").write_text(
        f"models: [{{name: m, checkpoint: model.safetensors, tables: {tables}}}]"
    )
    subprocess.run([BUILD / "hotrow", "pack", "--config", config, "--output", folder], check=True)
    return source / "model.safetensors"


def test_a_delta_can_delete_keys_with_or_without_rows(tmp_path):
    keyed(tmp_path, [10, 20, 30])
    hotrow.publish_delta({}, tmp_path, 1, deletes={"item": torch.tensor([20, 99]).int()})
    hotrow.publish_delta({"item": ([40], ROW)}, tmp_path, 1, deletes={"item": [2**63]})
    first, second = (load_file(tmp_path / f"1/deltas/{n}.safetensors") for n in (1, 2))
    torch.testing.assert_close(first, {"item.deletes": torch.tensor([20, 99])})
    assert {name: tensor.tolist() for name, tensor in second.items()} == {
        "item.deletes": [2**63],
        "item.ids": [40],
        "item.rows": [[1, 1]],
    }


@pytest.mark.parametrize(
    ("updates", "deletes", "message"),
    [
        ({}, {"itme": [10]}, "no table 'itme'"),
        ({}, {"plain": [1]}, "'plain' has no `id_map: keys`.*check=False"),
        ({}, {"item": [10, -1]}, "-1 is never a key"),
        ({}, {"item": [2**64 - 1]}, "is never a key"),
        ({}, {"item": [NO_KEY]}, "is never a key"),
        ({}, {"item": [[10]]}, r"shape \(n,\), not \(1, 1\)"),
        ({}, {"item": [0.5]}, "must be integers"),
        ({"item": ([10], ROW)}, {"item": [20, 10]}, "key 10 is both deleted and given a row"),
        ({"item": ([-2], ROW)}, {"item": [2**64 - 2]}, "both deleted and given a row"),
        ({"item": ([2**64 - 1], ROW)}, {}, "same key as -1"),
    ],
)
def test_a_change_of_keys_that_could_not_apply_is_not_written(tmp_path, updates, deletes, message):
    keyed(tmp_path, [10, 20, 30])
    with pytest.raises((ValueError, TypeError), match=message):
        hotrow.publish_delta(updates, tmp_path, 1, deletes=deletes)
    assert not (tmp_path / "1/deltas").exists()


@pytest.mark.parametrize("keys", [[NO_KEY, 1, 2], [1, 2, NO_KEY], [1, NO_KEY, 2]])
def test_the_largest_id_names_a_first_or_last_row_that_has_no_key(tmp_path, keys):
    keyed(tmp_path, keys)
    with pytest.raises(ValueError, match="rows have one") if keys[1] == NO_KEY else nullcontext():
        assert hotrow.publish_delta({"item": ([NO_KEY], ROW)}, tmp_path, 1) == 1


def test_a_plain_checkpoint_of_one_row_takes_new_keys(tmp_path):
    tensors = {"item": torch.ones(1, 2), "keys": torch.tensor([NO_KEY])}
    save_file(tensors, path := tmp_path / "empty.safetensors")
    version = hotrow.publish_version(path, tmp_path)
    assert hotrow.publish_delta({"item": ([40], ROW)}, tmp_path, version) == 1


def test_a_plain_checkpoint_takes_deletes_if_it_has_a_list_that_may_be_its_keys(tmp_path):
    assert hotrow.publish_version(keyed(tmp_path, [10, 20, 30]), tmp_path) == 2
    assert hotrow.publish_delta({"item": ([40], ROW)}, tmp_path, 2, deletes={"item": [10]}) == 1
    save_file({"item": torch.ones(3, 2)}, path := tmp_path / "no keys.safetensors")
    with pytest.raises(ValueError, match="no keys to delete"):
        hotrow.publish_delta(
            {}, tmp_path, hotrow.publish_version(path, tmp_path), deletes={"item": [1]}
        )


@pytest.mark.parametrize(
    ("updates", "message"),
    [
        ({}, "at least one table"),
        ({"itme": ([0], ROW)}, r"no table 'itme', only \['item'\]"),
        ({"item": ([0], np.ones((1, 3)))}, "2 columns, not 3"),
        ({"item": ([4], ROW)}, "from 0 to 3, not 4"),
        ({"item": ([-1], ROW)}, "padding"),
        ({"item": ([0, 1], ROW)}, r"not \(2,\) and \(1, 2\)"),
        ({"item": ([0], [1, 2])}, r"not \(1,\) and \(2,\)"),
        ({"item": ([0, 2], [[1, 1], [1, np.nan]])}, "id 2 is not finite"),
        ({"item": ([0], ROW * 1e300)}, "not finite"),
        ({"item": ([0.5], ROW)}, "must be integers"),
    ],
)
def test_a_delta_that_does_not_fit_is_not_written(folder, updates, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hotrow.publish_delta(updates, folder, 1)
    assert listing(folder) == ["1/READY", "1/model.safetensors"]


def test_a_delta_needs_a_published_version(folder):
    (folder / "1/READY").unlink()
    with pytest.raises(FileNotFoundError, match="no published version 1"):
        hotrow.publish_delta({"item": ([0], ROW)}, folder, 1)
