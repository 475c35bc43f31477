"""Ordinary inputs that are easy to answer wrongly get the model's value, or a useful refusal.

Every element of row i is i.
"""

import shlex
from dataclasses import replace

import models
import numpy as np
import pytest
import torch
import torchrec
from ranks import run_on_ranks
from safetensors.torch import save_file
from serving import refusal, serve
from torch import nn
from torchrec.modules import mc_embedding_modules, mc_modules
from torchrec.modules.feature_processor_ import PositionWeightedModule
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection

import hotrow
from hotrow import RemoteEmbeddingBagCollection
from hotrow.export.__main__ import main

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counting(rows=16):
    return torch.arange(rows, dtype=torch.float32)[:, None].repeat(1, 4)


def collection(pooling="SUM", weighted=False):
    config = torchrec.EmbeddingBagConfig(16, 4, "t", pooling=torchrec.PoolingType[pooling])
    module = torchrec.EmbeddingBagCollection([config], weighted)
    module.embedding_bags["t"].weight.data = counting()
    return module


def managed():
    """Ids 3, 7 and 12 have rows 10, 11 and 12, and any other the last."""
    inner = collection()
    keys = mc_modules.MCHManagedCollisionModule(
        16, torch.device("cpu"), mc_modules.LFU_EvictionPolicy(), 1
    )
    keys._mch_sorted_raw_ids[:3] = torch.tensor([3, 7, 12])
    keys._mch_remapped_ids_mapping[:] = torch.tensor([10, 11, 12, *range(10), 13, 14, 15])
    collisions = mc_modules.ManagedCollisionCollection({"t": keys}, inner.embedding_bag_configs())
    return mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(inner, collisions).eval()


def jagged(bags, weights=None):
    ids = torch.tensor([each for bag in bags for each in bag])
    weights = None if weights is None else torch.tensor(weights)
    return torchrec.KeyedJaggedTensor(
        ["t"], ids, weights, lengths=torch.tensor(list(map(len, bags)))
    )


def saved(module):
    save_file(module.state_dict(), "saved.safetensors")
    return "saved.safetensors"


def column(client, inputs, **options):
    return client.lookup(inputs, **options).tensors[0].values[:, 0].tolist()


RAW_IDS = [[3], [7], [12], [9]]


def test_a_managed_collision_state_dict_is_refused_with_a_command_that_gives_its_rows():
    module = managed()
    assert module(jagged(RAW_IDS))[0].values()[:, 0].tolist() == [10, 11, 12, 15]
    message = refusal(saved(module), "--pooling=sum")
    assert "managed-collision module" in message
    command = shlex.split(message.partition("python -m hotrow.export ")[2])
    assert main([*command, "--pooling=sum"]) == 0
    with serve(command[1]) as client:
        assert column(client, jagged(RAW_IDS)) == [10, 11, 12, 15]


def test_a_remote_collection_takes_a_keyed_table_whose_size_has_changed():
    module = managed()
    hotrow.export(module, "ranker")
    [table] = module._embedding_module.embedding_bag_configs()
    with serve("ranker") as client:
        remote = hotrow.RemoteEmbeddingBagCollection(client, [replace(table, num_embeddings=300)])
        assert remote(jagged(RAW_IDS)).values()[:, 0].tolist() == [10, 11, 12, 15]


def test_a_feature_processed_state_dict_is_refused_with_flags_for_sending_its_weights():
    processor = PositionWeightedModule(3)
    processor.position_weight.data = torch.tensor([1, 0.5, 0.25])
    module = FeatureProcessedEmbeddingBagCollection(collection(weighted=True), {"t": processor})
    assert module(jagged([[1, 2, 4]])).values()[0, 0] == 3
    message = refusal(saved(module), "--pooling=sum")
    assert "feature processor" in message
    with serve(
        saved(module), "--pooling=sum", *shlex.split(message.rpartition(" pass ")[2])
    ) as client:
        assert column(client, jagged([[1, 2, 4]], [1, 0.5, 0.25])) == [3]
        with pytest.raises(hotrow.RpcError, match="requires weights"):
            client.lookup(jagged([[1, 2, 4]]))


def test_a_mean_needs_stating_and_leaves_padding_out():
    path = saved(collection("MEAN"))
    assert "--pooling" in refusal(path)
    with serve(path, "--pooling=mean") as client:
        assert column(client, {"t": [[2, 4], [2, 4, -1, -1]]}) == [3, 3]


def test_an_unweighted_collection_in_a_weighted_batch():
    module, batch = collection(), jagged([[2, 4]], [0.5, 0.5])
    assert module(batch).values()[0, 0] == 6
    with (
        serve(saved(module), "--pooling=sum") as client,
        pytest.raises(hotrow.RpcError, match="--weights ignored"),
    ):
        client.lookup(batch)
    with serve(saved(module), "--pooling=sum", "--weights=ignored") as client:
        assert column(client, batch) == [6]


def test_a_sequence_models_embedding_gives_a_row_for_each_id():
    path = saved(
        nn.ModuleDict({"t": nn.Embedding.from_pretrained(counting()), "out": nn.Linear(4, 1)})
    )
    assert "none for a row per id" in refusal(path)
    with serve(path, "--pooling=none") as client:
        assert column(client, {"t": [[1, 5]]}) == [1, 5]


def test_unsigned_ids_in_lookups_and_deltas(tmp_path):
    save_file({"t": counting(1000)}, "t.safetensors")
    hotrow.publish_version("t.safetensors", "versions")
    config = tmp_path / "hotrow.yaml"
    config.write_text(
        "models: [{name: m, checkpoint: versions, tables: [{name: t, id_map: modulo}]}]"
    )
    large = np.array([2**63 + 5, 2**64 - 1], np.uint64)
    with serve("--config", config) as client:
        for ids in [large, large.tolist(), torch.from_numpy(large), [large[:1], large[1:]]]:
            assert column(client, {"t": ids}) == [813, 615]
        assert column(client, hotrow.Batch(["t"], [1, 1], large)) == [813, 615]
        assert column(client, {"t": large.view(np.int64)}) == [197, 0]
    hotrow.publish_delta({"t": (large, np.full((2, 4), -1.0))}, "versions", 1, check=False)
    with serve("--config", config) as client:
        assert column(client, {"t": [813, 615, 197]}) == [-1, -1, 197]


# Two ranks each take half of a table and of its managed-collision module, as TorchRec shards them.
IN_HALVES = """
state = {
    key: distribute_tensor(tensor, mesh, [Shard(0)]) if len(tensor) == 16 else tensor
    for key, tensor in torch.load("whole.pt").items()
}
"""
AS_SAFETENSORS = """
writer = dcp.HuggingFaceStorageWriter("shards", save_distributed=True, enable_consolidation=True)
dcp.save(state, storage_writer=writer)
"""


def test_managed_collisions_from_two_ranks_need_a_rule_for_unseen_ids(capsys):
    state = managed().state_dict()
    prefix = "_managed_collision_collection._managed_collision_modules.t."
    free = 2**63 - 1
    state[prefix + "_mch_sorted_raw_ids"][:] = torch.tensor([4, 6, *[free] * 6, 3, *[free] * 7])
    state[prefix + "_mch_remapped_ids_mapping"][:] = torch.arange(16)
    state[prefix + "_output_segments_tensor"][:3] = torch.tensor([0, 8, 16])
    torch.save(state, "whole.pt")
    run_on_ranks(2, IN_HALVES + "dcp.save(state, checkpoint_id='saved')")
    assert main(["saved", "out", "--pooling=sum"]) == 1
    assert "several ranks" in capsys.readouterr().err
    assert main(["saved", "out", "--pooling=sum", "--unknown-ids=error"]) == 0
    with serve("out") as client:
        assert column(client, {"t": [4, 6, 3]}) == [0, 1, 8]
        with pytest.raises(hotrow.RpcError, match="id 2"):
            client.lookup({"t": [2]})


def test_one_shard_of_a_distributed_safetensors_checkpoint(tmp_path, capsys):
    torch.save({"t": counting()}, "whole.pt")
    run_on_ranks(2, IN_HALVES + AS_SAFETENSORS)
    shards = sorted(tmp_path.glob("shards/**/shard-*.safetensors"))
    assert len(shards) == 2
    for shard in shards:
        assert f"hotrow.export {shard.parent} exported" in refusal(shard)
        assert main([str(shard), "out"]) == 1
        assert f"name the whole folder, {shard.parent}" in capsys.readouterr().err
    with serve("shards/model.safetensors.index.json") as client:
        assert column(client, {"t": [3, 15]}) == [3, 15]


def doubled(module, inputs, output):
    return 2 * output


def one_id_masked(module, inputs, output):
    return output * (inputs[0] != 31_337)[..., None]


@pytest.mark.parametrize("hook", [doubled, one_id_masked])
@pytest.mark.parametrize("write", [hotrow.export, hotrow.publish_version])
def test_a_hook_that_changes_answers_stops_the_export(hook, write, tmp_path):
    module = nn.Embedding.from_pretrained(counting(50_000))
    module.register_forward_hook(hook)
    with pytest.raises(hotrow.ExportError, match=r"for the ids \[(1|31337)\].*it has a hook"):
        write(module, "out")
    assert not list(tmp_path.glob("out/*"))


def test_so_does_code_that_is_harder_to_notice():
    class Remapped(nn.Embedding):
        def __call__(self, ids):
            return super().__call__(ids.masked_fill(ids == 7777, 0))

    pooling = nn.Embedding(9, 2)
    pooling.register_forward_hook(lambda _, __, rows: rows.mean(1) if rows.ndim == 3 else rows)
    slight = nn.Embedding(9, 2, dtype=torch.bfloat16)
    slight.register_forward_hook(lambda _, __, rows: 1.02 * rows)
    for module in [Remapped(50_000, 2), pooling, slight]:
        with pytest.raises(hotrow.ExportError, match="it has a hook"):
            hotrow.export(module, "out")


def test_a_hook_that_only_looks_does_not():
    module = collection()
    module.embedding_bags["t"].register_forward_hook(lambda *arguments: None)
    with serve(hotrow.export(module, "out")) as client:
        assert column(client, {"t": [1]}) == [1]


def test_exporting_leaves_a_model_in_training_as_it_was():
    module = models.with_keys().train()
    batch = models.batch(["stray", "a"])
    untouched = models.with_keys().train()
    untouched.load_state_dict(module.state_dict())
    for each in (module, untouched):  # It keeps the order of its first batch's keys.
        collisions = each._managed_collision_collection
        collisions._created_feature_order, collisions._features_order = [False], []
    hotrow.export(module, "out")
    assert all(each.training for each in module.modules())
    torch.testing.assert_close(module.state_dict(), untouched.state_dict())
    torch.testing.assert_close(
        module.eval()(batch)[0].values(), untouched.eval()(batch)[0].values()
    )


def test_the_stand_in_never_maps_ids_twice():
    module = managed()
    inner = module._embedding_module
    with serve(hotrow.export(module, "whole")) as client:
        with pytest.raises(ValueError, match="in place of the whole"):
            RemoteEmbeddingBagCollection.like(inner, client)
        remote = RemoteEmbeddingBagCollection(client, inner.embedding_bag_configs())
        with pytest.raises(ValueError, match="in place of the whole"):
            module._embedding_module = remote
        assert remote(jagged(RAW_IDS)).values()[:, 0].tolist() == [10, 11, 12, 15]
    with serve(hotrow.export(inner, "inner")) as client:
        module._embedding_module = RemoteEmbeddingBagCollection.like(inner, client)
        assert module(jagged(RAW_IDS))[0].values()[:, 0].tolist() == [10, 11, 12, 15]


def test_inverse_indices_do_not_swap_samples():
    module = collection()
    batch = torchrec.KeyedJaggedTensor(
        ["t"],
        torch.tensor([2, 5]),
        lengths=torch.tensor([1, 1]),
        stride_per_key_per_rank=[[2]],
        inverse_indices=(["t"], torch.tensor([[1, 0]])),
    )
    with serve(hotrow.export(module, "out")) as client:
        assert column(client, batch) == module(batch).values()[:, 0].tolist() == [5, 2]


def test_weights_for_one_feature_do_not_stand_for_anothers():
    save_file({"a": counting(), "b": counting()}, "t.safetensors")
    with (
        serve("t.safetensors", "--weights=required") as client,
        pytest.raises(hotrow.RpcError, match="'b' requires weights"),
    ):
        client.lookup({"a": [1], "b": [1]}, weights={"a": [2]})


@pytest.mark.parametrize(
    ("precision", "magnitude", "error"),
    [("fp8", 1.6e-4, 1 / 16), ("fp8", 1e5, 1 / 16), ("int8", 1e-5, 1 / 200)],
)
def test_small_and_large_values_convert_as_well_as_any(precision, magnitude, error):
    table = magnitude * (2 * torch.rand(1000, 32, generator=torch.Generator().manual_seed(1)) - 1)
    module = nn.Embedding.from_pretrained(table)
    with serve(hotrow.export(module, "out"), f"--precision={precision}") as client:
        rows = client.lookup({"embedding": range(1000)})["embedding"]
        np.testing.assert_allclose(rows, table, rtol=0, atol=error * magnitude)


def test_a_version_that_is_all_nan_is_refused():
    for value in (1, torch.nan):
        save_file({"t": torch.full((16, 4), float(value))}, "t.safetensors")
        hotrow.publish_version("t.safetensors", "versions")
    assert "row 0: column 0 is NaN" in refusal("t.safetensors")
    with serve("versions") as client:
        assert (client.lookup({"t": [3]}).model_version, column(client, {"t": [3]})) == (1, [1])
