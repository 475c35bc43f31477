"""What `hotrow.remote` swaps, what it leaves local, and what it refuses."""

import copy
import functools

import cases
import pytest
import torch
import torchrec
from cases import DIM, ROWS, assert_same
from peers import fbgemm_tbe
from serving import run_python, serve
from torch import nn

import hotrow

IDS = torch.arange(12).view(4, 3)


class Towers(nn.Module):
    """Its tables have one short name, one of them is shared, and one is tied."""

    def __init__(self):
        super().__init__()
        self.item = nn.Embedding(ROWS, DIM)
        self.user = nn.ModuleDict({"item": nn.Embedding(ROWS, DIM), "shared": self.item})
        self.tied = nn.EmbeddingBag(ROWS, DIM, mode="sum", _weight=self.item.weight)
        self.tied.weight = self.item.weight
        self.short = nn.Embedding(ROWS, DIM, max_norm=1.0)
        self.dense = nn.Linear(DIM, 2)

    def forward(self, ids):
        rows = self.item(ids) + 2 * self.user["item"](ids) + self.user["shared"](ids + 1)
        return self.dense((rows + self.short(ids)).sum(1) + self.tied(ids))


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(2)
    return Towers()


@pytest.fixture
def model(original):
    return copy.deepcopy(original)


@pytest.fixture(scope="module")
def client(original, tmp_path_factory):
    with serve(hotrow.export(original, tmp_path_factory.mktemp("towers"))) as client:
        yield client


def local_tables(model):
    modules = dict(model.named_modules())
    kinds = nn.Embedding | nn.EmbeddingBag
    return [
        at for at, each in modules.items() if isinstance(each, kinds) and hasattr(each, "weight")
    ]


def test_the_result_shares_no_state_with_the_model(model, client):
    before = dict(model.named_modules())
    remote, expected = hotrow.remote(model, client).eval(), model(IDS)
    cases.trained(model)
    assert_same(remote(IDS), expected)
    assert [name for name, _ in remote.named_parameters()] == ["dense.weight", "dense.bias"]
    assert remote.item is remote.user["shared"]
    assert dict(model.named_modules()) == before
    assert all(each.training and not each._load_state_dict_pre_hooks for each in model.modules())


def test_lazy_scripted_and_recurrent_layers_are_kept(model, client):
    layers = [nn.LazyLinear(3), torch.jit.script(nn.Linear(3, 3)), nn.GRU(3, 2)]
    model.dense = nn.Sequential(*layers)
    remote = hotrow.remote(model, client)
    for each in (remote, model):
        torch.manual_seed(0)
        each(IDS)
    assert_same(remote(IDS), model(IDS))
    cases.trained(model.dense)
    remote.load_state_dict(model.state_dict())
    assert_same(remote(IDS), model(IDS))


def test_a_model_on_the_meta_device_loads_the_trained_state(model, client):
    with torch.device("meta"):
        remote = hotrow.remote(Towers(), client)
    remote.load_state_dict(model.state_dict(), assign=True)
    assert_same(remote(IDS), model(IDS))


@pytest.mark.parametrize("kind", ["bags", "sequences", "keyed_bags", "processed", "remapping_bags"])
def test_a_collection_on_the_meta_device(local, clients, kind):
    empty = cases.make_model(kind).to("meta")
    remote = hotrow.remote(empty, clients[kind])
    remote.load_state_dict(local[kind].state_dict(), assign=True)
    assert_same(remote(*cases.inputs_of(kind)), local[kind](*cases.inputs_of(kind)))


def test_a_part_of_a_model_and_a_dict_of_modules(local, clients, model, client):
    for kind in ("bags", "keyed_sequences"):
        lone = local[kind].sparse
        assert_same(hotrow.remote(lone, clients[kind])(cases.batch()), lone(cases.batch()))
    remote = hotrow.remote({"user.item": model.user["item"]}, client)
    assert_same(remote["user.item"](IDS), model.user["item"](IDS))


def compile_in_place(model):
    model.compile(backend="eager")
    return model


def compile_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model


def compile_parts(model):
    model.user["item"] = torch.compile(model.user["item"], backend="eager")
    return model


@pytest.mark.parametrize(
    "wrap",
    [
        functools.partial(torch.compile, backend="eager"),
        nn.DataParallel,
        compile_in_place,
        compile_forward,
        compile_parts,
    ],
)
def test_a_wrapped_model(model, client, wrap):
    expected, wrapped = model(IDS), wrap(model)
    remote = hotrow.remote(wrapped, client)
    remote.load_state_dict(wrapped.state_dict())
    model.user["item"].weight.data.zero_()
    assert_same(remote(IDS), expected)


def test_a_distributed_model(model, client, tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(model)
        remote = hotrow.remote(wrapped, client, exclude=["module.short"])
    finally:
        torch.distributed.destroy_process_group()
    remote.load_state_dict(wrapped.state_dict())
    assert local_tables(remote) == ["module.short"]
    assert_same(copy.deepcopy(remote)(IDS), model(IDS))
    remote._ranks = 2
    with pytest.raises(RuntimeError, match="no longer averaged"):
        remote(IDS)


def test_excluded_modules_stay_local_at_all_of_their_paths(model, client):
    remote = hotrow.remote(model, client, exclude=["user"])
    assert local_tables(remote) == ["item", "user.item"]
    assert_same(remote(IDS), model(IDS))
    assert_same(hotrow.remote(remote, client)(IDS), model(IDS))
    with pytest.raises(ValueError, match="no module 'users'"):
        hotrow.remote(model, client, exclude=["users"])


def test_a_part_of_a_collection_cannot_be_excluded(local, clients):
    with pytest.raises(ValueError, match="whole or not at all"):
        hotrow.remote(local["bags"], clients["bags"], exclude=["sparse.embedding_bags.first"])


class Doubled(nn.Embedding):
    def forward(self, ids):
        return 2 * super().forward(ids)


def hooked():
    module = nn.Embedding(ROWS, DIM)
    module.register_forward_hook(lambda _module, _ids, rows: 2 * rows)
    return module


def with_a_bias():
    module = nn.Embedding(ROWS, DIM)
    module.bias = nn.Parameter(torch.ones(DIM))
    return module


def hashed_keys():
    module = cases.with_keys().to("meta")
    key_maps = module._managed_collision_collection._managed_collision_modules
    key_maps["first"]._input_hash_func = torch.remainder
    return module


def fused():
    kind = torchrec.modules.fused_embedding_modules.FusedEmbeddingBagCollection
    return kind(cases.configs(), torch.optim.SGD, {"lr": 0.1})


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Doubled(ROWS, DIM), "its forward is not Embedding's"),
        (hooked, "a hook"),
        (with_a_bias, "'bias' besides its weight"),
        (lambda: nn.EmbeddingBag(ROWS, DIM, mode="max"), "no max pooling"),
        (lambda: nn.Embedding(ROWS, DIM), "must look up one table 'extra'"),
        (cases.bags, "must look up one table 'first'"),
        (hashed_keys, "hashes its ids"),
        (lambda: fbgemm_tbe({"t": torch.ones(4, 8)}, "int8"), "it has no stand-in"),
        (fused, "FusedEmbeddingBagCollection"),
    ],
)
def test_a_module_that_cannot_be_served_is_named(model, client, make, reason):
    model.extra = make()
    with pytest.raises(ValueError, match=rf"^extra: .*{reason}.*exclude=\['extra'\]"):
        hotrow.remote(model, client)
    assert_same(hotrow.remote(model, client, exclude=["extra"])(IDS), model(IDS))


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (nn.EmbeddingBag(ROWS, DIM, mode="mean"), "the server's has pooling sum"),
        (nn.Embedding(ROWS, DIM), "the server's has pooling sum"),
        (nn.EmbeddingBag(ROWS, DIM, mode="sum", padding_idx=0), "leaves out no id as padding"),
        (nn.EmbeddingBag(ROWS + 1, DIM, mode="sum"), "41 rows"),
    ],
)
def test_other_settings_than_the_servers_are_refused(model, client, module, reason):
    model.tied = module
    with pytest.raises(ValueError, match=f"^tied: .*{reason}"):
        hotrow.remote(model.to("meta"), client)


def test_a_servers_own_id_map_or_ignored_weights_are_refused(tmp_path):
    bag = nn.EmbeddingBag(ROWS, DIM, mode="sum")
    config = hotrow.export(bag, tmp_path).with_name("hotrow.yaml")
    text = config.read_text()
    config.write_text(text.replace('"embedding"', '"embedding", id_map: modulo'))
    with serve("--config", config) as client, pytest.raises(ValueError, match="id_map modulo"):
        hotrow.remote(bag, client)
    config.write_text(text.replace('"embedding"', '"embedding", weights: ignored'))
    with serve("--config", config) as client:
        remote = hotrow.remote(bag, client)
        assert_same(remote(IDS), bag(IDS))
        with pytest.raises(ValueError, match="weights: ignored"):
            remote(IDS, per_sample_weights=torch.ones(IDS.shape))


def test_a_table_is_not_taken_for_its_namesake(tmp_path):
    def make():
        inner = nn.ModuleDict({"item": nn.Embedding(ROWS, DIM)})
        return nn.ModuleDict({"item": nn.Embedding(ROWS, DIM), "user": inner})

    with (
        serve(hotrow.export(make(), tmp_path, exclude=["item"])) as client,
        pytest.raises(ValueError, match=r"^item: .*has user.item.weight, but not item.weight"),
    ):
        hotrow.remote(make().to("meta"), client)


def test_a_part_of_a_model_is_not_taken_for_the_whole(model, client):
    tower = nn.ModuleDict({"item": model.user["item"]})
    empty = copy.deepcopy(tower).to("meta")
    with pytest.raises(ValueError, match=r"both item.weight and user.item.weight.*\{'user': model"):
        hotrow.remote(empty, client)
    assert_same(hotrow.remote({"user": empty}, client)["user"]["item"](IDS), tower["item"](IDS))
    assert_same(hotrow.remote({"": empty}, client)[""]["item"](IDS), model.item(IDS))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("exported", [torch.float32, None], ids=["before", "after"])
def test_a_narrow_table_with_max_norm_is_matched(dtype, exported, tmp_path):
    torch.manual_seed(4)
    table, ids = nn.Embedding(500, DIM, max_norm=1.0).to(exported or dtype), torch.arange(500)
    with serve(hotrow.export(table, tmp_path)) as client:
        expected = table.to(dtype)(ids)
        torch.testing.assert_close(hotrow.remote(table, client)(ids), expected, rtol=0, atol=2**-6)


class WithPositions(nn.Module):
    def __init__(self):
        super().__init__()
        self.item, self.position = nn.Embedding(ROWS, DIM), nn.Embedding(3, DIM)
        self.doubled = Doubled(ROWS, DIM)

    def forward(self, history):
        rows = self.item(history) + self.position(torch.arange(3)) + self.doubled(history)
        return rows.sum((1, 2))


def test_tables_within_the_dense_graph_stay_local(tmp_path):
    model = WithPositions().eval()
    with serve(hotrow.export(model, tmp_path, example=IDS).parent) as client:
        remote = hotrow.remote(model, client)
        assert local_tables(remote) == ["position", "doubled"]
        assert_same(remote(IDS), model(IDS))


def test_fx_may_not_store_rows_as_constants(tmp_path):
    model = WithPositions()
    with serve(hotrow.export(model, tmp_path, exclude=["doubled"])) as client:
        with pytest.raises(ValueError, match=r"'position'.*constant"):
            torch.fx.symbolic_trace(hotrow.remote(model, client, exclude=["doubled"]))
        remote = hotrow.remote(model, client, exclude=["doubled", "position"])
        assert_same(torch.fx.symbolic_trace(remote)(IDS), model(IDS))


def test_wrong_arguments(model, client):
    with pytest.raises(ValueError, match="no embedding module"):
        hotrow.remote(model.dense, client)
    with pytest.raises(TypeError, match="a module"):
        hotrow.remote(model.state_dict(), client)
    with pytest.raises(TypeError, match=r"needs a hotrow\.Client"):
        hotrow.remote(model, client.target)


WITHOUT_TORCHREC = """
import sys
sys.modules["torchrec"] = sys.modules["fbgemm_gpu"] = None
from hotrow import *
assert "torch" not in sys.modules
import torch
table = torch.nn.Embedding(40, 8, device="meta")
print(list(remote({"item": table}, Client(sys.argv[1]))["item"](torch.tensor([1])).shape))
"""


def test_it_needs_no_torchrec(client):
    assert run_python("-c", WITHOUT_TORCHREC, client.target) == "[1, 8]\n"
