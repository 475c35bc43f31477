"""The files that an export or a version has, and what is left of the model afterwards."""

import contextlib
import json
import random
import shutil
from pathlib import Path

import graphs
import onnx
import pytest
import torch
from rankers import CASES, DIM, ids, module, table
from torch import nn

import hotrow
from hotrow._publish import _digest


def small(seed=1):
    torch.manual_seed(seed)
    return module(lambda self, x: self.head(self.item(x)), item=table(), head=nn.Linear(DIM, 1))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return hotrow.export(small(), tmp_path_factory.mktemp("a") / "ranker", example=ids(3)).parent


@pytest.fixture
def exported(original, tmp_path):
    return shutil.copytree(original, tmp_path / "ranker")


def test_the_checkpoint_names_its_graph(exported):
    assert set(contents(exported)) == {"model.safetensors", "dense.onnx", "hotrow.yaml"}
    record = graphs.checkpoint_metadata(exported)["hotrow.dense"]
    assert record == {"file": "dense.onnx", "id": graphs.settings(exported)["id"]}
    graph = graphs.read_graph(exported)
    onnx.checker.check_model(graph, full_check=True)
    assert (graph.ir_version, [each.version for each in graph.opset_import]) == (10, [18])
    for private in (
        b".py",
        b"site-packages",
        b"pkg.torch",
        Path(__file__).parent.name.encode() + b"/",
    ):
        assert private not in contents(exported)["dense.onnx"]


def test_the_same_model_gives_the_same_bytes_and_another_another_id(exported, original):
    hotrow.export(small(), exported, example=ids(1))
    assert contents(exported) == contents(original)
    model = small()
    model.head.bias.data += 1e-6
    hotrow.export(model, exported, example=ids(3))
    assert graphs.settings(exported)["id"] != graphs.settings(original)["id"]


def test_a_file_has_its_graph_beside_it_and_is_published_with_it(tmp_path):
    checkpoint = hotrow.export(small(), tmp_path / "a" / "ranker.safetensors", example=ids(3))
    assert graphs.checkpoint_metadata(checkpoint)["hotrow.dense"]["file"] == "ranker.dense.onnx"
    hotrow.publish_version(checkpoint, tmp_path / "b")
    assert set(contents(tmp_path / "b" / "1")) == {
        "READY",
        "model.safetensors",
        "ranker.dense.onnx",
    }
    hotrow.export(small(), checkpoint)
    assert set(contents(tmp_path / "a")) == {"ranker.safetensors", "hotrow.yaml"}


def test_an_export_without_an_example_removes_the_stale_graph(exported):
    hotrow.export(small(), exported)
    assert "dense.onnx" not in contents(exported)
    assert "hotrow.dense" not in graphs.checkpoint_metadata(exported)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_graph_of_the_users_own_is_left_alone(is_edited, exported):
    graph = graphs.read_graph(exported) if is_edited else onnx.ModelProto()
    graph.doc_string = "mine"
    onnx.save(graph, exported / "dense.onnx")
    before = contents(exported)
    with pytest.raises(hotrow.ExportError, match="was not written by hotrow"):
        hotrow.export(small(2), exported, example=ids(3))
    assert contents(exported) == before
    hotrow.export(small(2), exported)
    assert contents(exported)["dense.onnx"] == before["dense.onnx"]


def test_a_failed_proof_leaves_the_last_export_and_publishes_nothing(exported, original, tmp_path):
    model = module(lambda self, x: self.item(x) + torch.compiler.is_compiling(), item=table())
    with pytest.raises(hotrow.ExportError, match="would not give its outputs"):
        hotrow.export(model, exported, example=ids(3))
    assert contents(exported) == contents(original)
    with pytest.raises(hotrow.ExportError, match="would not give its outputs"):
        hotrow.publish_version(model, tmp_path / "versions", example=ids(3))
    assert contents(tmp_path / "versions") == {}


def test_the_graph_is_moved_into_place_first(exported, monkeypatch):
    moved, replace = [], Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda path, to: moved.append(to.name) or replace(path, to)
    )
    hotrow.export(small(2), exported, example=ids(3))
    assert moved == ["dense.onnx", "model.safetensors", "hotrow.yaml"]


def test_a_version_lists_both_halves_whether_exported_or_copied(original, tmp_path):
    assert hotrow.publish_version(small(), tmp_path, example=ids(3)) == 1
    assert hotrow.publish_version(original, tmp_path) == 2
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    assert json.loads((tmp_path / "1" / "READY").read_text())["files"] == {
        name: {"size": len(data), "digest": f"{_digest.of_file(original / name):016x}"}
        for name, data in contents(original).items()
        if name != "hotrow.yaml"
    }


def test_halves_of_different_exports_are_not_published(exported, tmp_path):
    graph = exported / "dense.onnx"
    graph.write_bytes(
        graph.read_bytes().replace(graphs.settings(exported)["id"].encode(), b"f" * 16)
    )
    with pytest.raises(ValueError, match="from different exports"):
        hotrow.publish_version(exported, tmp_path / "versions")
    graph.unlink()
    with pytest.raises(FileNotFoundError, match="dense half"):
        hotrow.publish_version(exported, tmp_path / "versions")
    assert contents(tmp_path / "versions") == {}


def state_of(model):
    modules = [
        {
            name: list(value) if isinstance(value, dict) else id(value)
            for name, value in vars(each).items()
        }
        for each in model.modules()
    ]
    tensors = {name: each.tolist() for name, each in model.state_dict().items()}
    fused = torch.backends.mha.get_fastpath_enabled()
    return modules, tensors, torch.get_rng_state().tolist(), random.getstate(), fused


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_and_the_terminal_are_left_as_they_were(fails, tmp_path, capfd):
    def hook(layer, _, result):
        layer.last = result
        return -result if fails and result.sum() > 0 else result

    case = CASES["towers"]
    model, example = case.model(), case.arguments(case.request(4).repeated(4))
    model.user_tower.eval()
    model.item_tower.register_forward_hook(hook)
    before, profile = state_of(model), example[0].clone()
    capfd.readouterr()
    with pytest.raises(hotrow.ExportError) if fails else contextlib.nullcontext():
        hotrow.export(model, tmp_path, example=example)
    assert capfd.readouterr() == ("", "")
    assert state_of(model) == before
    assert torch.equal(example[0], profile)
