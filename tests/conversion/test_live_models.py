"""What the exporter does with wrappers, ties and max_norm, and with its arguments."""

import copy
import subprocess

import numpy as np
import pytest
import torch
import torchrec
from converting import assert_serves
from safetensors.torch import save_file
from serving import BUILD, serve
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.optim.swa_utils import AveragedModel
from torchrec.modules.feature_processor_ import PositionWeightedModule
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection

import hotrow

IDS = torch.tensor([[0, 1, 2], [8, 8, 3]])


class Ranker(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.item = nn.Embedding(9, 4, **options)
        self.tags = nn.EmbeddingBag(9, 4, **options)
        self.head = nn.Linear(4, 1)

    def forward(self, item, tags):
        return self.head(self.item(item).sum(1) + self.tags(tags))


def assert_scores(client, model):
    scores = client.score({"item": IDS, "tags": IDS})["output"]
    np.testing.assert_allclose(scores, model(IDS, IDS).detach(), atol=1e-5)


def wrap_parts(model):
    model.item = torch.compile(model.item)
    model.tags = nn.DataParallel(checkpoint_wrapper(model.tags))
    return model


@pytest.mark.parametrize(
    "wrap", [torch.compile, nn.DataParallel, AveragedModel, checkpoint_wrapper, wrap_parts]
)
def test_wrappers_change_nothing_in_the_file(wrap):
    model = Ranker()
    plain = hotrow.export(model, "plain").read_bytes()
    assert hotrow.export(wrap(model), "wrapped").read_bytes() == plain


def test_a_compiled_version_answers_the_same_requests():
    model = Ranker()
    hotrow.publish_version(torch.compile(model), "versions", example=(IDS, IDS))
    with serve("versions", "--device=cpu") as client:
        assert_scores(client, model)
        hotrow.verify(torch.compile(model), client, example=(IDS, IDS))


def test_an_ordinary_attribute_called_module_stays():
    model = nn.ModuleDict({"module": nn.ModuleDict({"a": nn.Embedding(2, 2)})})
    hotrow.export(model, "exported")
    assert_serves({"module.a": model.module.a.weight})


def test_a_delta_may_name_a_state_dicts_table_as_its_key_does():
    save_file({"_orig_mod.item.weight": torch.zeros(2, 2)}, "saved.safetensors")
    hotrow.publish_version("saved.safetensors", "versions")
    for row, name in enumerate(["_orig_mod.item", "item"]):
        hotrow.publish_delta({name: ([row], [[1.0, 2.0]])}, "versions", 1)
    with serve("versions", "--pooling=none", "--device=cpu") as client:
        client.wait_for(1, 2)
        assert client.lookup({"item": [0, 1]})["item"].tolist() == [[1, 2], [1, 2]]


@pytest.mark.parametrize("example", [None, (IDS, IDS)], ids=["tables", "whole"])
def test_a_module_at_two_paths_is_one_table_with_both_names(example):
    model = Ranker()
    model.tower = nn.ModuleDict({"history": model.item})
    hotrow.export(model, "exported", example=example)
    rows = {"item": model.item.weight, "tower.history": model.item.weight}
    assert assert_serves(rows | {"tags": model.tags.weight})["tower.history"].table == "item"


@pytest.mark.parametrize("norm_type", [1.0, 2.0])
@pytest.mark.parametrize("example", [None, (IDS, IDS)], ids=["tables", "whole"])
def test_max_norm_is_applied_to_the_rows_and_not_to_the_model(example, norm_type):
    torch.manual_seed(1)
    model = Ranker(max_norm=1.5, norm_type=norm_type)
    before = copy.deepcopy(model)
    assert model.item.weight.norm(norm_type, dim=1).max() > 1.5
    hotrow.export(model, "exported", example=example)
    with serve("exported", "--device=cpu") as client:
        hotrow.verify(model, client, example=example, every_id=True)
        torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
        if example:
            assert_scores(client, before)
    every = torch.arange(9)
    assert_serves({"item": model.item(every), "tags": model.tags(every[:, None])})


class ScoresEveryItem(Ranker):
    def forward(self, item, tags):
        return (self.item(item).sum(1) + self.tags(tags)) @ self.item.weight.T


def test_max_norm_is_refused_if_the_rows_are_also_used_without_it():
    with pytest.raises(hotrow.ExportError, match="depend on what it was asked before"):
        hotrow.export(ScoresEveryItem(max_norm=1), "exported", example=(IDS, IDS))
    model = Ranker()
    model.tags.weight, model.tags.max_norm = model.item.weight, 1
    with pytest.raises(hotrow.ExportError, match="depend on what it was asked before"):
        hotrow.export(model, "exported")


@pytest.mark.parametrize("path", ["tags", "_orig_mod.tags"])
def test_a_layer_can_be_excluded(path):
    model = torch.compile(Ranker())
    model.tags.mode = "max"
    with pytest.raises(hotrow.ExportError, match=r"no max pooling.*exclude=\['tags'\]"):
        hotrow.export(model, "exported")
    hotrow.export(model, "exported", exclude=[path])
    assert_serves({"item": model.item.weight})
    with serve("exported", "--device=cpu") as client:
        hotrow.verify(model, client, exclude=[path])


def test_an_excluded_layer_stays_in_the_dense_half():
    model = Ranker()
    hotrow.export(model, "exported", example=(IDS, IDS), exclude="tags")
    assert_serves({"item": model.item.weight})
    with serve("exported", "--device=cpu") as client:
        scores = client.score({"item": IDS}, dense={"tags": IDS})["output"]
        np.testing.assert_allclose(scores, model(IDS, IDS).detach(), atol=1e-5)


def test_excluding_its_processors_leaves_a_weighted_collection():
    config = torchrec.EmbeddingBagConfig(4, 4, "item", feature_names=["a"])
    bags = torchrec.EmbeddingBagCollection([config], is_weighted=True)
    model = {"s": FeatureProcessedEmbeddingBagCollection(bags, {"a": PositionWeightedModule(4)})}
    with pytest.raises(hotrow.ExportError, match=r"exclude=\['s._feature_processors'\]"):
        hotrow.export(model, "exported")
    hotrow.export(model, "exported", exclude=["s._feature_processors"])
    with serve("exported", "--device=cpu") as client:
        hotrow.verify(bags, client)
        assert client.describe().model().features[0].weights == "required"
    with pytest.raises(hotrow.ExportError, match="whole or not at all"):
        hotrow.export(bags, "exported", exclude=["embedding_bags.item"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"exclude": ["tag"]}, "no module 'tag'"),
        ({"precision": {"tag": "int8"}}, "no table 'tag'"),
        ({"precision": "int3"}, "not one of fp32"),
        ({"unknown_ids": "zeros"}, "not one of error, zero"),
    ],
)
def test_a_misspelt_argument_is_refused(arguments, message):
    with pytest.raises(hotrow.ExportError, match=message):
        hotrow.export(Ranker(), "exported", **arguments)


def test_precision_and_unknown_ids_hold_wherever_the_file_goes():
    model = Ranker()
    arguments = {"precision": {"item": "int8"}, "unknown_ids": "zero", "example": (IDS, IDS)}
    file = hotrow.export(model, "exported", **arguments)
    hotrow.export(model, "plain")
    hotrow.publish_version(model, "versions", **arguments)
    subprocess.run([BUILD / "hotrow", "pack", "exported", "--output=p.safetensors"], check=True)
    with serve("plain", "--precision=item=int8", "--device=cpu") as client:
        expected = client.lookup({"item": range(9)})["item"]
    for source in ["exported", file, "versions", "p.safetensors"]:
        with serve(source, "--device=cpu") as client:
            assert [each.precision for each in client.describe().model().features] == [
                "int8",
                "fp32",
            ]
            answer = client.lookup({"item": range(10)})["item"]
            np.testing.assert_array_equal(answer, np.pad(expected, [(0, 1), (0, 0)]))
            hotrow.verify(model, client, example=(IDS, IDS))
    with serve("exported", "--precision=fp16", "--device=cpu") as client:
        assert client.describe().model().features[0].precision == "fp16"
