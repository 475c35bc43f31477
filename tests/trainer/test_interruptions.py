"""A Publisher loses nothing when a call fails, and notices what others do to its folder."""

import copy
import shutil
import subprocess

import pytest
import torch
from serving import BUILD
from torch import nn
from trainers import (
    add_other_delta,
    catch_up,
    fail_once,
    ids_in,
    managed,
    meet,
    rows_of,
    serving,
    step,
    write_config,
)

import hotrow
from hotrow import _trainer
from hotrow._trainer import _tip


@pytest.mark.parametrize("goes_back", [False, True], ids=["goes on", "goes back"])
@pytest.mark.parametrize("is_written", [False, True], ids=["lost", "written"])
@pytest.mark.parametrize("after", [0, 1, 4])  # Deletes alone, deletes with rows, and rows alone.
def test_a_failed_delta_loses_nothing(after, is_written, goes_back, folder, monkeypatch):
    model = managed()
    meet(model, range(16))
    earlier = copy.deepcopy(model.state_dict())
    publisher = hotrow.Publisher(model, folder, max_delta_bytes=88)
    publisher.publish()
    meet(model, range(100, 116))
    rows_of(model).add_(1)
    fail_once(monkeypatch, _tip, "add_delta", is_written, after)
    with pytest.raises(ConnectionError):
        publisher.publish()

    if goes_back:
        model.load_state_dict(earlier)
    with serving(folder) as client:
        published = catch_up(publisher, client)
        hotrow.verify(model, client, [{"item": [*range(16), *range(100, 116)]}])
    assert published == publisher.publish()
    assert published.version == 1


def test_a_row_is_sent_again_if_it_goes_back_after_a_failed_delta(folder, monkeypatch):
    publisher = hotrow.Publisher(model := nn.Embedding(9, 2), folder)
    publisher.publish()
    earlier = model.weight.data.clone()
    fail_once(monkeypatch, _tip, "add_delta", is_written=True)
    with pytest.raises(ConnectionError):
        step(publisher)
    model.weight.data.copy_(earlier)
    assert ids_in(folder, publisher.publish()) == {"embedding.ids": [0]}


@pytest.mark.parametrize("is_written", [False, True], ids=["lost", "written"])
def test_a_failed_version_is_followed_by_a_version(is_written, folder, monkeypatch):
    publisher = hotrow.Publisher(model := nn.Embedding(9, 2), folder)
    publisher.publish()
    model.half()
    fail_once(monkeypatch, _trainer, "add_version", is_written)
    with pytest.raises(ConnectionError):
        publisher.publish()
    model.float()
    assert publisher.publish() == (2 + is_written, 0)


@pytest.fixture
def publisher(folder):
    """It has published version 1, with two deltas."""
    publisher = hotrow.Publisher(nn.Embedding(9, 2), folder)
    for _ in range(3):
        step(publisher)
    return publisher


def replace_last_delta(folder):
    for name in ("deltas/2.safetensors", "LAST_DELTA.2"):
        (folder / "1" / name).unlink()
    add_other_delta(folder)


def replace_version(folder):
    shutil.rmtree(folder)
    hotrow.publish_version(nn.Embedding(9, 2), folder)


INTERFERENCE = {
    "another delta": add_other_delta,
    "a withdrawn delta": lambda folder: (folder / "1/deltas/2.safetensors").unlink(),
    "a missing delta": lambda folder: (folder / "1/deltas/1.safetensors").unlink(),
    "a replaced delta": replace_last_delta,
    "a withdrawn version": lambda folder: (folder / "1/READY").unlink(),
    "a replaced version": replace_version,
    "a restarted trainer": lambda folder: hotrow.Publisher(nn.Embedding(9, 2), folder).publish(),
}


@pytest.mark.parametrize("interfere", INTERFERENCE.values(), ids=INTERFERENCE)
def test_interference_stops_it_until_it_takes_over(interfere, publisher, folder):
    interfere(folder)
    files = set(folder.rglob("*"))
    with pytest.raises(hotrow.ConflictError, match="publish_version"):
        publisher.publish()  # Though the model has not changed.
    with pytest.raises(hotrow.ConflictError):
        step(publisher)
    publisher.model.half()
    with pytest.raises(hotrow.ConflictError):
        publisher.publish()
    assert set(folder.rglob("*")) == files

    version, _ = publisher.publish_version()
    assert version > 1
    assert step(publisher) == (version, 1)


def test_a_delta_that_comes_during_a_call_is_not_built_upon(publisher, folder, monkeypatch):
    real = _tip.add_delta

    def overtaken(*arguments, **options):
        add_other_delta(folder)
        return real(*arguments, **options)

    monkeypatch.setattr(_tip, "add_delta", overtaken)
    with pytest.raises(hotrow.ConflictError):
        step(publisher)
    assert len(list((folder / "1" / "deltas").iterdir())) == 3


def test_anothers_delta_is_not_taken_for_the_one_that_failed(publisher, folder, monkeypatch):
    fail_once(monkeypatch, _tip, "add_delta", is_written=True)
    with pytest.raises(ConnectionError):
        step(publisher)
    for name in ("deltas/3.safetensors", "LAST_DELTA.3"):
        (folder / "1" / name).unlink()
    add_other_delta(folder)
    with pytest.raises(hotrow.ConflictError):
        publisher.publish()


def test_folding_is_no_conflict(publisher, folder):
    fold = [BUILD / "hotrow", "pack", "--config", write_config(folder), "--fold", "--prune"]
    for delta in (3, 4):
        subprocess.run(fold, check=True, capture_output=True, timeout=120)
        assert step(publisher) == (1, delta)
    assert not (folder / "1/deltas/1.safetensors").exists()
    with serving(folder) as client:
        catch_up(publisher, client)


def test_a_newer_version_that_was_withdrawn_is_no_conflict(publisher, folder):
    hotrow.publish_version(nn.Embedding.from_pretrained(torch.ones(9, 2)), folder)
    (folder / "2" / "READY").unlink()
    assert step(publisher) == (1, 3)
