"""A stand-in takes what its local module takes, and refuses what that refuses."""

import copy

import cases
import pytest
import torch
import torchrec
from cases import DIM, KEYS, ROWS, assert_same
from serving import serve
from torch import nn

import hotrow

COLLECTIONS = [kind for kind, (_, inputs) in cases.KINDS.items() if inputs is cases.keyed_inputs]


def both(local, remote, kind, *inputs):
    assert_same(remote[kind].sparse(*inputs), local[kind].sparse(*copy.deepcopy(inputs)))


def one_bag(ids):
    """Every key has this bag."""
    return torchrec.KeyedJaggedTensor(
        KEYS, torch.tensor(ids * len(KEYS)), lengths=torch.tensor([len(ids)] * len(KEYS))
    )


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 0), (2, 3, 4)], ids=str)
def test_an_embedding_takes_ids_of_any_shape(local, remote, shape, dtype):
    ids = torch.randint(ROWS, shape, dtype=dtype)
    both(local, remote, "embedding", ids)
    both(local, remote, "embedding", ids.transpose(0, -1))


def test_jagged_nested_tensors(local, remote):
    ids = torch.nested.nested_tensor([torch.tensor([1, 2]), torch.tensor([3])], layout=torch.jagged)
    both(local, remote, "mean_bag", ids)
    ours, theirs = remote["embedding"].sparse(ids), local["embedding"].sparse(ids)
    assert ours.shape == theirs.shape
    assert_same(ours.values(), theirs.values())


@pytest.mark.parametrize("kind", ["mean_bag", "sum_bag"])
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_bags_may_be_empty_or_padded(local, remote, kind, dtype):
    padding = local["mean_bag"].sparse.padding_idx
    for ids, offsets in [([3, padding, padding, 5], [0, 2, 2, 3, 4]), ([], [0, 0]), ([], [])]:
        both(
            local, remote, kind, torch.tensor(ids, dtype=dtype), torch.tensor(offsets, dtype=dtype)
        )
    both(local, remote, kind, torch.zeros(0, 3, dtype=dtype))


def test_a_matrix_of_bags_may_have_weights(local, remote):
    both(local, remote, "sum_bag", torch.randint(ROWS, (3, 4)).T, None, torch.randn(4, 3))


def test_offsets_may_include_the_last(tmp_path):
    bag, ids = nn.EmbeddingBag(ROWS, DIM, include_last_offset=True), torch.arange(6)
    with serve(hotrow.export(bag, tmp_path)) as client:
        stand_in = hotrow.remote(bag, client)
        for inputs in [(ids, torch.tensor([0, 2, 2, 6])), (ids.view(2, 3),)]:
            assert_same(stand_in(*inputs), bag(*inputs))
        # PyTorch's kernels disagree about the ids after the last offset.
        with pytest.raises(ValueError, match="offsets must rise"):
            stand_in(ids, torch.tensor([0, 2, 5]))


@pytest.mark.parametrize(
    ("kind", "inputs", "error"),
    [
        ("embedding", [[1, -1]], IndexError),
        ("embedding", [[ROWS]], IndexError),
        ("embedding", [[1.0]], TypeError),
        ("sum_bag", [[[1, -1]]], IndexError),
        ("mean_bag", [[[ROWS]]], IndexError),
        ("sum_bag", [[1, 2]], ValueError),
        ("sum_bag", [[[1, 2]], [0]], ValueError),
        ("sum_bag", [[1, 2], [1]], ValueError),
        ("sum_bag", [[1, 2], [0, 3]], ValueError),
        ("sum_bag", [[1, 2], [0], [1.0]], ValueError),
        ("mean_bag", [[1, 2], [0], [1.0, 2.0]], NotImplementedError),
    ],
)
def test_what_the_local_module_refuses_is_refused(local, remote, kind, inputs, error):
    inputs = list(map(torch.tensor, inputs))
    with pytest.raises((IndexError, RuntimeError, ValueError)):
        local[kind].sparse(*inputs)
    with pytest.raises(error):
        remote[kind].sparse(*inputs)


@pytest.mark.parametrize("bad", [-1, -2, ROWS, 2**62])
@pytest.mark.parametrize("kind", ["bags", "sequences"])
def test_a_float_collection_refuses_an_id_that_has_no_row(remote, kind, bad):
    with pytest.raises(IndexError, match=f"id {bad} is out of range"):
        remote[kind].sparse(one_bag([1, bad]))


@pytest.mark.parametrize("bad", [-1, -2, ROWS])
@pytest.mark.parametrize("kind", [each for each in COLLECTIONS if "int8" in each or "key" in each])
def test_other_collections_give_such_an_id_the_local_answer(local, remote, kind, bad):
    batch = one_bag([1, bad, 2])
    both(local, remote, kind, batch)
    assert batch.values()[1] == bad


def test_each_feature_has_its_own_tables_range(tmp_path):
    configs = cases.configs()
    configs[1].num_embeddings = 2 * ROWS
    module = torchrec.EmbeddingBagCollection(configs)
    good, bad = one_bag([1]), one_bag([1])
    good["b"].values()[0] = bad["shared"].values()[0] = ROWS
    with serve(hotrow.export(module, tmp_path)) as client:
        stand_in = hotrow.remote(module, client)
        assert_same(stand_in(good), module(good))
        with pytest.raises(IndexError, match="table 'first' has 40 rows"):
            stand_in(bad)


def test_a_servers_lenience_does_not_hide_a_bad_id(tmp_path):
    table = nn.Embedding(ROWS, DIM)
    config = hotrow.export(table, tmp_path).with_name("hotrow.yaml")
    config.write_text(config.read_text().replace('"embedding"', '"embedding", unknown_ids: zero'))
    with serve("--config", config) as client:
        assert not client.lookup({"embedding": [ROWS]})["embedding"].any()
        with pytest.raises(IndexError):
            hotrow.remote(table, client)(torch.tensor([ROWS]))


@pytest.mark.parametrize("kind", COLLECTIONS)
def test_a_collection_takes_int32_ids_offsets_and_empty_bags(local, remote, kind):
    full = cases.batch()
    # TorchRec's managed collisions take only int64.
    dtype = torch.int64 if "keyed" in kind or "remapping" in kind else torch.int32
    for ids, offsets in [(full.values().int(), full.offsets().int()), ([], [0] * 9)]:
        ids, offsets = (torch.as_tensor(each, dtype=dtype) for each in (ids, offsets))
        batch = torchrec.KeyedJaggedTensor(KEYS, ids, torch.ones(len(ids)), offsets=offsets)
        both(local, remote, kind, batch)


@pytest.mark.parametrize("kind", ["bags", "weighted_bags", "sequences"])
def test_a_batch_may_have_no_samples(local, remote, kind):
    both(local, remote, kind, cases.batch(0))


def test_a_feature_may_not_be_given_twice(remote):
    batch = cases.batch()
    with pytest.raises(ValueError, match=r"features \['b'\] more than once"):
        remote["bags"].sparse(batch.permute([0, 2, 3, 0]))


def deduplicated(weights=None):
    return torchrec.KeyedJaggedTensor(
        KEYS,
        torch.arange(10),
        weights,
        lengths=torch.tensor([2, 1, 0, 3, 1, 2, 1]),
        stride_per_key_per_rank=[[1], [2], [1], [3]],
        inverse_indices=(KEYS, torch.tensor([[0, 0, 0], [1, 0, 1], [0, 0, 0], [2, 0, 2]])),
    )


@pytest.mark.parametrize("kind", ["bags", "sequences"])
def test_inverse_indices(local, remote, kind):
    both(local, remote, kind, deduplicated())


def test_inverse_indices_with_managed_collisions(local, remote):
    batch = deduplicated().permute([KEYS.index(key) for key in ("a", "shared", "b")])
    batch._inverse_indices = deduplicated().inverse_indices()
    module = copy.deepcopy(local["remapping_bags"].sparse)
    # It assumes the order of the keys that it was trained with, and cannot permute this batch.
    module._managed_collision_collection._features_order.clear()
    assert_same(remote["remapping_bags"].sparse(batch), module(batch))


def test_inverse_indices_compiled_and_with_gradients(local, remote):
    def run(module):
        weights = torch.linspace(-1, 1, 10, requires_grad=True)
        rows = module(deduplicated(weights)).values()
        return rows, *torch.autograd.grad(rows.square().sum(), weights)

    compiled = torch.compile(remote["weighted_bags"].sparse, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(run(compiled), run(local["weighted_bags"].sparse))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("kind", ["embedding", "mean_bag", "bags", "sequences"])
def test_a_converted_model_gives_the_local_modules_type(local, remote, clients, kind, dtype):
    converted = copy.deepcopy(local[kind]).to(dtype)
    inputs = [cases.batch()] if kind in COLLECTIONS else cases.inputs_of(kind)
    expected = cases.tensors_in(converted.sparse(*inputs))
    for model in (copy.deepcopy(remote[kind]).to(dtype), hotrow.remote(converted, clients[kind])):
        actual = cases.tensors_in(model.sparse(*inputs))
        torch.testing.assert_close(actual, expected, rtol=2**-6, atol=2**-5)


@pytest.mark.parametrize("kind", ["embedding", "mean_bag", "processed"])
def test_autocast_and_inference_mode(local, clients, kind):
    with torch.inference_mode(), torch.autocast("cpu"):
        model, inputs = hotrow.remote(local[kind], clients[kind]), cases.inputs_of(kind)
        torch.testing.assert_close(model(*inputs), local[kind](*inputs), rtol=2**-6, atol=2**-5)


def test_ids_on_the_meta_device_give_only_a_shape(remote):
    rows = copy.deepcopy(remote["embedding"]).to("meta")(torch.zeros(2, 3, device="meta").long())
    assert (rows.is_meta, rows.shape) == (True, (2, 3, 2))


def test_training_mode_changes_no_answer(local, clients):
    model = hotrow.remote(local["remapping_bags"], clients["remapping_bags"]).train()
    for seed in range(2):
        batch = cases.batch(ids=1000, seed=seed)
        assert_same(model.sparse(batch), local["remapping_bags"].sparse(batch))
    assert not any(each.training for each in local["remapping_bags"].modules())


def test_it_has_the_attributes_that_models_read(local, remote):
    for kind, names in {
        "embedding": ["num_embeddings", "embedding_dim", "padding_idx", "training"],
        "mean_bag": ["mode", "include_last_offset", "padding_idx"],
        "bags": ["embedding_bag_configs", "is_weighted", "device"],
        "int8_bags": ["embedding_bag_configs", "output_dtype"],
        "sequences": ["embedding_configs", "embedding_dim", "embedding_names_by_table"],
        "int8_keyed_sequences": ["embedding_configs", "need_indices"],
    }.items():
        for name in names:
            ours, theirs = (getattr(each[kind].sparse, name) for each in (remote, local))
            assert ours() == theirs() if callable(theirs) else ours == theirs
    ours, theirs = (each["keyed_bags"].sparse._embedding_module for each in (remote, local))
    assert ours.embedding_bag_configs() == theirs.embedding_bag_configs()
    with pytest.raises(AttributeError, match="no weight, because its rows are on the server"):
        remote["embedding"].sparse.weight  # noqa: B018
