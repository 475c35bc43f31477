"""`hotrow.verify` passes a server that gives a model's answers, and no other."""

import copy

import models
import pytest
import torch
from peers import quantise
from safetensors.torch import save_file
from serving import serve
from torch import nn
from torchrec.quant import embedding_modules as quantised

import hotrow


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(1)
    return {
        "bags": models.bags(),
        "keyed": models.with_keys(),
        "history": nn.EmbeddingBag(2000, 8, padding_idx=3),
        "word": nn.Embedding(30, 5),
    }


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    return hotrow.export(model, tmp_path_factory.mktemp("verify"))


@pytest.mark.parametrize("magnitude", [1e-7, 3e-3, 1, 1e6])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "fp8", "int8", "int4", "int2"])
def test_it_allows_for_any_precision_at_any_magnitude(precision, magnitude, tmp_path):
    torch.manual_seed(1)
    table = magnitude * torch.randn(600, 8) * torch.rand(600, 1) ** 2
    module = nn.EmbeddingBag.from_pretrained(table, mode="sum")
    with serve(hotrow.export(module, tmp_path), f"--precision={precision}") as client:
        smallest = table.abs().amax(1).argmin()
        assert hotrow.verify(module, client, [{"embedding": [int(smallest)]}]) == 1


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--pooling=odd=sum", "feature 'b' of table 'odd': for the ids"),
        ("--pooling=word=sum", r"the model gives \(\d+, 5\), and hotrow"),
        ("--weights=wide=optional", "for the weighted ids"),
        ("--weights=wide=required", "refuses what the model answers"),
        ("--padding-id=history=4", "table 'history'"),
        ("--unknown-ids=item=zero", "table 'item'"),
        ("--unknown-ids=item=error", "is not a key"),
    ],
)
def test_a_wrong_setting_is_found_even_at_the_coarsest_precision(model, exported, flag, message):
    with (
        serve(exported, flag, "--precision=int2") as client,
        pytest.raises(hotrow.VerificationError, match=message),
    ):
        hotrow.verify(model, client)


def test_a_padding_id_that_only_the_server_has_is_found(tmp_path):
    module = nn.EmbeddingBag(100_000, 2)
    with (
        serve(hotrow.export(module, tmp_path), "--padding-id=54321") as client,
        pytest.raises(hotrow.VerificationError, match="54321"),
    ):
        hotrow.verify(module, client)


def test_other_values_are_found_by_samples_or_by_the_callers_batches(model, exported):
    changed = copy.deepcopy(model["history"])
    with serve(exported) as client:
        hotrow.verify(model, client, [models.batch(["b", "c"], weighted=True), {"word": [[1, -1]]}])
        hotrow.verify(model["bags"], client, [{"c": [1], "word": [2]}])
        hotrow.verify(model, client, [{"history": [[1] * 20_000]}])
        changed.weight.data[1234] *= 1.001
        with pytest.raises(hotrow.VerificationError, match=r"for the ids \[1234\]"):
            hotrow.verify({"history": changed}, client, [{"history": [[1, 1234], []]}])
        with pytest.raises(hotrow.VerificationError, match="version 1: feature 'a'"):
            hotrow.verify(models.bags(), client)
        with pytest.raises(ValueError, match="no features"):
            hotrow.verify(model, client, [{"hitsory": [1]}])


def test_a_model_that_the_server_lacks_or_cannot_serve_fails(exported):
    with serve(exported) as client:
        for other, message in [
            ({"absent": nn.Embedding(2, 2)}, "one table 'absent'"),
            (nn.Linear(2, 2), "no embedding module"),
            (models.with_processors(), "feature processors"),
        ]:
            with pytest.raises(hotrow.VerificationError, match=message):
                hotrow.verify(other, client)


def test_a_quantised_model_is_held_to_its_own_codes(tmp_path):
    module = models.bags()
    coarse = quantise(copy.deepcopy(module), quantised.EmbeddingBagCollection, "int4")
    with serve(hotrow.export(coarse, tmp_path)) as client:
        hotrow.verify(coarse, client)
    with serve(hotrow.export(module, tmp_path)) as client, pytest.raises(hotrow.VerificationError):
        hotrow.verify(coarse, client)


def test_a_state_dict_is_served_under_its_own_names(tmp_path):
    module = nn.EmbeddingBag(9, 2, padding_idx=0)
    save_file(module.state_dict(), path := tmp_path / "state.safetensors")
    with serve(path, "--pooling=mean", "--padding-id=0") as client:
        hotrow.verify(module, client)
    with serve(path, "--pooling=mean") as client, pytest.raises(hotrow.VerificationError):
        hotrow.verify(module, client)
