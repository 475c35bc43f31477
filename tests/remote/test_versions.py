"""All of a model's stand-ins use the one version that suits its dense layers."""

import copy
import io
import signal

import pytest
import safetensors.torch
import torch
from cases import DIM, ROWS, assert_same
from serving import start
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

import hotrow

IDS = torch.arange(6).view(2, 3)


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Embedding.from_pretrained(torch.linspace(0, 1, ROWS * DIM).view(-1, DIM))
        self.item, self.dense = nn.EmbeddingBag(ROWS, DIM), nn.Linear(DIM, 1)

    def forward(self, ids):
        return self.dense(self.frozen(ids).sum(1) * self.item(ids))


def on_meta(client, **options):
    return hotrow.remote(Ranker().to("meta"), client, **options).to_empty(device="cpu")


def versions_of(model):
    return model.frozen.model_version, model.item.model_version


def saved(state):
    return safetensors.torch.load(safetensors.torch.save(state))


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(3)
    return {1: Ranker(), 2: Ranker()}


@pytest.fixture(scope="module")
def client(trained, tmp_path_factory):
    """Its server has versions 1 and 2, whose frozen tables are the same."""
    folder = tmp_path_factory.mktemp("versions")
    hotrow.publish_version(trained[1], folder)
    with start(folder) as (server, client):
        publish(trained[2], folder, server, client)
        yield client


def publish(model, folder, server, client):
    version = hotrow.publish_version(model, folder)
    server.send_signal(signal.SIGHUP)
    client.wait_for(version)


@pytest.mark.parametrize("version", [1, 2])
def test_it_uses_the_version_that_has_all_of_its_tables(trained, client, version):
    remote = hotrow.remote(trained[version], client)
    assert versions_of(remote) == (version, version)
    assert_same(remote(IDS), trained[version](IDS))


@pytest.mark.parametrize("dense_only", [False, True], ids=["whole", "dense"])
def test_a_state_moves_every_stand_in_and_the_graphs_made_from_them(trained, client, dense_only):
    remote, counter = on_meta(client), CompileCounter()
    compiled = torch.compile(remote, backend=counter, fullgraph=True)
    graphs = [
        compiled,
        torch.fx.symbolic_trace(remote),
        torch.export.export(remote, (IDS,)).module(),
    ]
    for version in (1, 2, 1):
        source = hotrow.remote(trained[version], client) if dense_only else trained[version]
        remote.load_state_dict(saved(source.state_dict()))
        assert versions_of(remote) == (version, version)
        for each in (remote, *graphs):
            assert_same(each(IDS), trained[version](IDS))
    assert counter.frame_count == 1


def test_a_copy_keeps_its_own_version(trained, client):
    remote = hotrow.remote(trained[1], client)
    torch.export.save(torch.export.export(remote, (IDS,)), file := io.BytesIO())
    twin, traced = copy.deepcopy(remote), copy.deepcopy(torch.fx.symbolic_trace(remote))
    remote.load_state_dict(trained[2].state_dict())
    for each in (twin, traced, torch.export.load(file).module()):
        assert_same(each(IDS), trained[1](IDS))
    twin.load_state_dict(trained[2].state_dict())
    assert versions_of(twin) == (2, 2)


def test_a_table_that_both_versions_have_moves_nothing(trained, client):
    remote = hotrow.remote(trained[1], client)
    remote.frozen.load_state_dict(trained[1].frozen.state_dict())
    assert versions_of(remote) == (1, 1)


def test_a_state_that_no_version_suits_changes_nothing(trained, client):
    remote = hotrow.remote(trained[1], client)
    with pytest.raises(ValueError, match="has the tables of this state dict"):
        remote.load_state_dict(Ranker().state_dict())
    retired = hotrow.remote(trained[2], client).state_dict()
    for name in ("frozen", "item"):
        retired[f"{name}.hotrow_version"][[0, 8]] += 5
    with pytest.raises(ValueError, match="saved with version 7"):
        remote.load_state_dict(retired)
    assert_same(remote(IDS), trained[1](IDS))


def test_the_clients_version_overrides_any_state(trained, client):
    with hotrow.Client(client.target, model_version=1) as pinned:
        remote = on_meta(pinned)
        remote.load_state_dict(hotrow.remote(trained[2], client).state_dict())
        assert versions_of(remote) == (1, 1)


def dense_layers_of(model):
    return {key: each for key, each in model.state_dict().items() if key.startswith("dense.")}


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_there_is_no_answer_until_a_state_names_a_version(trained, client, device):
    remote = hotrow.remote(Ranker().to(device), client).to_empty(device="cpu")
    remote.load_state_dict({}, strict=False)
    with pytest.raises(ValueError, match="does not say"):
        remote.load_state_dict(remote.state_dict() | dense_layers_of(trained[1]))
    for each in (remote, copy.deepcopy(remote)):
        with pytest.raises(ValueError, match="not known which version"):
            each(IDS)
    remote.load_state_dict(hotrow.remote(trained[1], client).state_dict())
    assert_same(remote(IDS), trained[1](IDS))


def test_a_state_that_names_no_version_is_refused_if_there_are_several(trained, client):
    with pytest.raises(ValueError, match=r"which of the server's versions \[1, 2\]"):
        on_meta(client).load_state_dict(dense_layers_of(trained[1]))
    with hotrow.Client(client.target, model_version=1) as pinned:
        (remote := on_meta(pinned)).load_state_dict(dense_layers_of(trained[1]))
        assert_same(remote(IDS), trained[1](IDS))


def test_a_state_keeps_its_version_in_any_type(trained, client):
    state, remote = hotrow.remote(trained[1], client).state_dict(), on_meta(client)
    remote.load_state_dict({key: each.bfloat16() for key, each in state.items()}, assign=True)
    assert versions_of(remote) == (1, 1)
    assert remote(IDS).dtype == torch.bfloat16


def test_a_distributed_checkpoints_state_keeps_its_version(trained, client):
    remote = on_meta(client)
    set_model_state_dict(remote, get_model_state_dict(hotrow.remote(trained[1], client)))
    assert_same(remote(IDS), trained[1](IDS))


def test_loading_a_state_changes_no_other_model(trained, client):
    model = copy.deepcopy(trained[1])
    first, second = hotrow.remote(model, client), hotrow.remote(model, client)
    for loaded in (second, hotrow.remote(first, client, exclude=["dense"])):
        loaded.load_state_dict(trained[2].state_dict())
        assert_same(loaded(IDS), trained[2](IDS))
    for each in (first, model):
        assert_same(each(IDS), trained[1](IDS))


def test_a_table_cannot_be_put_in_a_stand_in(trained, client):
    with pytest.raises(AttributeError, match="takes no weight"):
        torch.func.functional_call(hotrow.remote(trained[1], client), trained[2].state_dict(), IDS)


def test_a_graph_refuses_a_state_that_it_could_not_follow(trained, client):
    state = hotrow.remote(trained[2], client).state_dict()
    remote = hotrow.remote(trained[1], client)
    for graph in (torch.fx.symbolic_trace(remote), torch.export.export(remote, (IDS,)).module()):
        with pytest.raises(RuntimeError, match="hotrow_version"):
            graph.load_state_dict(state)


@pytest.mark.parametrize("mode", ["eager", "compiled", "exported"])
def test_a_call_that_follows_the_latest_version_uses_only_one(mode, tmp_path, monkeypatch):
    def publish_after_lookup(*arguments, **options):
        monkeypatch.undo()
        answer = client.lookup(*arguments, **options)
        publish(second, tmp_path, server, client)
        return answer

    first = Ranker()
    second = copy.deepcopy(first)
    second.frozen.weight += 1
    second.item.weight.data += 1
    hotrow.publish_version(first, tmp_path)
    with start(tmp_path) as (server, client):
        run = remote = hotrow.remote(first, client, follow_latest=True)
        if mode == "compiled":
            run = torch.compile(remote, backend="aot_eager", fullgraph=True)
        elif mode == "exported":
            run = torch.export.export(remote, (IDS,)).module()
        monkeypatch.setattr(client, "lookup", publish_after_lookup)
        assert_same(run(IDS), first(IDS))
        assert_same(remote.item(IDS), second.item(IDS))
        assert_same(run(IDS), second(IDS))
