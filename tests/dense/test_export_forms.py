"""Each way of using embedding modules gets the inputs that it should, and the model's outputs."""

import copy

import graphs
import grpc
import numpy as np
import pytest
import torch
from forms import FORMS
from rankers import ROWS
from serving import serve
from torch.utils._pytree import tree_leaves

import hotrow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("forms")


@pytest.fixture(scope="module")
def forms(folder):
    forms = {}
    for name, make in FORMS.items():
        torch.manual_seed(1)
        form = forms[name] = make()
        hotrow.export(form.model, folder / name, example=form.call(3).arguments)
        form.model.eval()
    return forms


@pytest.fixture(scope="module")
def client(folder, forms):
    with serve("--config", graphs.write_config(folder, forms), "--device=cpu") as client:
        yield client


@pytest.mark.parametrize("name", FORMS)
def test_the_graphs_inputs_and_the_checkpoints_features(name, folder, forms):
    form = forms[name]
    assert graphs.inputs(folder / name) == form.inputs
    assert graphs.settings(folder / name)["independent_samples"] == form.independent
    assert form.tables in (None, graphs.features(folder / name))


@pytest.mark.parametrize("name", FORMS)
def test_the_server_gives_the_models_outputs(name, forms, client):
    torch.manual_seed(2)
    form = forms[name]
    call = form.call(9)
    if isinstance(call.arguments, dict):
        result = form.model(**call.arguments)
    else:
        result = form.model(
            *(call.arguments if isinstance(call.arguments, tuple) else [call.arguments])
        )
    scores = client.score(call.features, call.dense, weights=call.weights, model=name)
    assert list(scores) == list(form.outputs)
    tensors = [each.detach().numpy() for each in tree_leaves(result) if each is not None]
    for actual, expected in zip(scores.values(), tensors, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("name", "features"),
    [
        ("one_id_for_each_sample", {"user": [[1, 2]], "item": [[3, 4]]}),
        ("positions_that_limit_the_length", {"item": [[1] * 7]}),
        ("plain_modules_on_a_keyed_tensor", {"tags": [[1]], "recent": [[1, 2]], "user": [[3]]}),
    ],
)
def test_the_server_refuses_a_length_that_the_graph_was_not_traced_for(name, features, client):
    with pytest.raises(hotrow.RpcError) as caught:
        client.score(features, model=name)
    assert caught.value.code == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    "name",
    [
        "tables_that_stay_in_the_graph",
        "modules_that_share_a_table",
        "one_table_for_several_arguments",
    ],
)
def test_verify_checks_the_tables_that_are_served(name, forms, client):
    model = copy.deepcopy(forms[name].model)
    with hotrow.Client(client.target, model=name) as pinned:
        assert hotrow.verify(model, pinned) == 1
        next(model.parameters()).data += 1
        with pytest.raises(hotrow.VerificationError):
            hotrow.verify(model, pinned)


@pytest.mark.parametrize("name", FORMS)
def test_verify_accepts_the_scores_of_the_model_that_was_exported(name, forms, client):
    torch.manual_seed(3)
    with hotrow.Client(client.target, model=name) as pinned:
        assert hotrow.verify(forms[name].model, pinned, example=forms[name].call(4).arguments) == 1


def test_a_delta_cannot_name_a_table_that_is_in_the_graph(folder, forms, tmp_path):
    version = hotrow.publish_version(folder / "tables_that_stay_in_the_graph", tmp_path)
    with pytest.raises(ValueError, match="has no table 'tag'"):
        hotrow.publish_delta({"tag": ([0], np.zeros((1, 16)))}, tmp_path, version)


@pytest.mark.parametrize("tag", [-1, ROWS])
def test_an_id_outside_a_table_in_the_graph_fails_as_in_torch(tag, client):
    with pytest.raises(hotrow.RpcError, match="out of data bounds"):
        client.score(
            {"user": [1]}, {"age": [0.5], "tag": [tag]}, model="tables_that_stay_in_the_graph"
        )
