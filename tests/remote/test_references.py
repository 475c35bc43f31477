"""What a model keeps beside its modules is the same in the copy, and leads to no local table."""

import copy
import dataclasses
import functools
import gc
import pickle
import threading
import weakref

import pytest
import torch
from cases import DIM, ROWS, assert_same, batch, trained
from serving import serve
from torch import nn

import hotrow

IDS = torch.arange(12).view(4, 3)


class Scaled(nn.Embedding):
    def __init__(self):
        super().__init__(ROWS, DIM)
        self._scale = 3

    def get_extra_state(self):
        return self._scale

    def set_extra_state(self, state):
        self._scale = state

    def scaled(self, ids):
        return self._scale * self(ids)


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.item, self.dense = Scaled(), nn.Linear(DIM, 2)

    def forward(self, ids):
        return self.dense(self.item.scaled(ids) if isinstance(self.item, Scaled) else ids)


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(5)
    return Ranker()


@pytest.fixture
def model(original):
    return copy.deepcopy(original)


@pytest.fixture(scope="module")
def client(original, tmp_path_factory):
    with serve(hotrow.export(original, tmp_path_factory.mktemp("references"))) as client:
        yield client


def test_a_stand_in_has_its_modules_class_and_methods(model, client):
    remote = hotrow.remote(model, client)
    compiled = torch.compile(remote, backend="eager", fullgraph=True)
    for each in (remote, pickle.loads(pickle.dumps(remote)), compiled):
        assert_same(each(IDS), model(IDS))


def test_a_stand_in_loads_its_modules_extra_state(model, client):
    remote = hotrow.remote(model, client)
    model.item._scale = 5
    remote.load_state_dict(model.state_dict())
    assert_same(remote(IDS), model(IDS))


def test_a_model_may_have_traced_and_exported_parts(model, client):
    exported = torch.export.export(nn.Linear(2, 2), (torch.ones(4, 3, 2),)).module()
    model.dense = nn.Sequential(torch.fx.symbolic_trace(model.dense), exported)
    remote, expected = hotrow.remote(model, client), model(IDS)
    trained(model)
    assert_same(remote(IDS), expected)


def test_whatever_referred_to_a_table_refers_to_its_stand_in(original, client):
    def with_references(model):
        model.lock = threading.Lock()
        model.look_ups = {
            "module": [(model.item,)],
            "method": [(model.item.forward,)],
            "closure": [(lambda ids: model.item(ids),)],
            "default": [(lambda ids, *, table=model.item: table(ids),)],
            "partial": [(functools.partial(model.item),)],
            "proxy": [(weakref.proxy(model.item),)],
            "weak": [(lambda ids, table=weakref.ref(model.item): table()(ids),)],  # noqa: B008
        }
        model.dense.register_forward_hook(
            lambda _module, _inputs, rows: rows + model.item(IDS).sum()
        )
        return model

    model = with_references(copy.deepcopy(original))
    remote, expected = hotrow.remote(model, client), model(IDS).detach()
    rows, table = model.item(IDS).detach(), weakref.ref(model.item.weight)
    del model
    gc.collect()
    assert table() is None
    assert_same(remote(IDS), expected)
    for [(look_up,)] in remote.look_ups.values():
        assert_same(look_up(IDS), rows)


class Settings(dict):
    __getattr__ = dict.get


def test_plain_data_keeps_its_type_and_only_a_modules_own_is_copied(model, client):
    model.settings, model.parts = Settings(top=3), Settings(item=model.item)
    model.cache, outputs = {}, []
    model.dense.register_forward_hook(lambda _module, _inputs, rows: outputs.append(rows))
    remote = hotrow.remote(model, client)
    remote(IDS)
    assert (remote.settings.top, remote.parts.item, len(outputs)) == (3, remote.item, 1)
    assert remote.cache is not model.cache


@dataclasses.dataclass
class Holder:
    held: object


def cycle(model):
    parts = {"item": model.item}
    parts["all"] = parts
    return parts


@pytest.mark.parametrize(
    "reference",
    [
        lambda model: Holder(model.item),
        lambda model: Holder(model.dense),
        lambda model: Holder(model),
        lambda model: functools.partial(nn.functional.embedding, weight=model.item.weight),
        lambda model: [model.item.weight],
        lambda model: model.item.weight.detach()[1:],
        cycle,
    ],
)
def test_a_reference_that_cannot_be_redirected_is_named(model, client, reference):
    model.dense.extra = reference(model)
    with pytest.raises(ValueError, match=r"^dense\.extra would still refer to the local model"):
        hotrow.remote(model, client)


def test_a_view_of_a_dense_weight_follows_the_copys(model, client):
    model.transposed = model.dense.weight.data.t()
    remote = trained(hotrow.remote(model, client))
    assert_same(remote.transposed, remote.dense.weight.data.t())
    assert not remote.transposed.equal(model.transposed)


@pytest.mark.parametrize("kind", ["int8_bags", "int8_keyed_bags", "processed_together"])
def test_an_excluded_collection_gives_its_answers(model, client, local, kind):
    model.extra = local[kind].sparse
    remote = hotrow.remote(model, client, exclude=["extra"])
    assert_same(remote.extra(batch()), model.extra(batch()))


def test_a_model_may_keep_its_optimiser(model, client):
    model.optimiser = torch.optim.SGD(model.parameters())
    assert_same(hotrow.remote(model, client)(IDS), model(IDS))


def test_a_tied_layer_loads_from_its_tables_key(model, client):
    state, rows = model.state_dict(), torch.ones(DIM)
    model.output = nn.Linear(DIM, ROWS, bias=False)
    model.output.weight = model.item.weight
    remote = trained(hotrow.remote(model, client))
    remote.load_state_dict(state)
    assert_same(remote.output(rows), model.output(rows))


@pytest.mark.parametrize("tie", [lambda weight: weight, nn.Parameter])
def test_a_local_copy_of_a_table_cannot_follow_the_latest(model, client, local, clients, tie):
    model.output = nn.Linear(DIM, ROWS, bias=False)
    model.output.weight = tie(model.item.weight)
    rows = torch.ones(DIM)
    assert_same(hotrow.remote(model, client).output(rows), model.output(rows))
    with pytest.raises(ValueError, match=r"^item: .*a local layer shares its weight"):
        hotrow.remote(model, client, follow_latest=True)
    with pytest.raises(ValueError, match=r"^sparse: .*remapped ids"):
        hotrow.remote(local["remapping_bags"], clients["remapping_bags"], follow_latest=True)
