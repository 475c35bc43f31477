"""An exported module gets its own answers from the server, or is refused."""

import os
import pkgutil
import subprocess
import tracemalloc

import models
import pytest
import torch
import torchrec
from fbgemm_gpu.batched_unary_embeddings_ops import BatchedUnaryEmbeddingBag
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
from peers import TORCHREC_PRECISIONS, assert_agree, fbgemm_tbe, quantise
from safetensors.torch import save_file
from serving import BUILD, serve
from torch import nn
from torchrec.modules.hash_mc_modules import HashZchManagedCollisionModule
from torchrec.quant import embedding_modules as quantised

import hotrow
from hotrow.export import _modules

PRECISIONS = [*TORCHREC_PRECISIONS, "fp8"]


def served(module, folder):
    return serve(hotrow.export(module, folder), "--device=cpu")


def assert_answers(answer, expected):
    assert sorted(answer) == sorted(expected)
    for name, values in expected.items():
        assert_agree(torch.tensor(answer[name]), values.detach().float())


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("precision", [None, *TORCHREC_PRECISIONS])
def test_bag_collections(precision, weighted, tmp_path):
    module = models.bags(weighted)
    if precision:
        module = quantise(module, quantised.EmbeddingBagCollection, precision)
    batch = models.batch(weighted=True)  # Which an unweighted collection disregards.
    with served(module, tmp_path) as client:
        assert_answers(client.lookup(batch), module(batch).to_dict())
        assert {(f.precision, f.weights) for f in client.describe().model().features} == {
            (precision or "fp32", "required" if weighted else "ignored")
        }


@pytest.mark.parametrize("precision", [None, "int8", "int4"])
def test_sequence_collections(precision, tmp_path):
    module = models.sequences()
    if precision:
        module = quantise(module, quantised.EmbeddingCollection, precision)
    batch = models.batch(["b", "a"])
    with served(module, tmp_path) as client:
        assert_answers(client.lookup(batch), {k: v.values() for k, v in module(batch).items()})


@pytest.mark.parametrize("precision", PRECISIONS)
def test_rows_are_those_that_hotrow_pack_writes(precision, tmp_path):
    tables = {f"d{dim}": torch.randn(30, dim) for dim in [8, 24, 40, 128]}
    save_file(tables, tmp_path / "float.safetensors")
    pack = ["pack", tmp_path / "float.safetensors", "--precision", precision]
    subprocess.run([BUILD / "hotrow", *pack, "--output", tmp_path / "packed"], check=True)
    _, theirs = models.read_packed(tmp_path / "packed")
    path = hotrow.export(fbgemm_tbe(tables, precision), tmp_path)
    _, ours = models.read_packed(path)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)

    contents = path.read_bytes()
    for rows in ours.values():
        stride = rows.shape[1]
        assert contents.index(rows.numpy().tobytes()) % (stride & -stride) == 0


@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
def test_a_tbe_with_a_shared_table_and_unknown_ids(pooling, tmp_path):
    tables = {"user": torch.randn(30, 16), "": torch.randn(30, 16)}
    tbe = fbgemm_tbe(tables, "int4", pooling, feature_table_map=[0, 1, 0], row_alignment=16)
    batch = models.batch(["user_0", "t1", "user_1"], weighted=True, ids=35)
    expected = tbe(batch.values().int(), batch.offsets().int(), batch.weights())
    with served(tbe, tmp_path) as client:
        tensors = [torch.tensor(tensor.values) for tensor in client.lookup(batch).tensors]
    assert_agree(torch.cat(tensors), expected)


def test_a_tbes_own_feature_names_and_strictness_are_kept(tmp_path):
    options = {"feature_names_per_table": [["x"]], "bounds_check_mode": BoundsCheckMode.FATAL}
    tbe = fbgemm_tbe({"t": torch.randn(3, 8)}, "int8", **options)
    entries, _ = models.read_packed(hotrow.export(tbe, tmp_path))
    assert (entries["t"]["features"], entries["t"]["unknown_ids"]) == (["x"], "error")


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_torchs_own_modules_in_a_model(dtype, tmp_path):
    weights = torch.randint(-8, 8, (3, models.ROWS)).to(dtype).T  # Exact, and not contiguous.
    model = nn.ModuleDict(
        {
            "word": nn.Embedding.from_pretrained(weights, padding_idx=2),
            "mean": nn.EmbeddingBag.from_pretrained(weights),
            "sum": nn.EmbeddingBag.from_pretrained(weights, mode="sum", padding_idx=2),
            "dense": nn.Linear(3, 3),
        }
    )
    model["tied"] = model["word"]
    ids = torch.arange(models.ROWS).view(-1, 2)
    expected = {name: model[name](ids).view(-1, 3) for name in ["word", "tied", "mean", "sum"]}
    with served(model, tmp_path) as client:
        tables = {each.name: each.table for each in client.describe().model().features}
        assert tables == {"word": "word", "tied": "word", "mean": "mean", "sum": "sum"}
        assert_answers(client.lookup(dict.fromkeys(expected, ids)), expected)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (5, 1), (2, 8192)])
def test_extreme_shapes(shape, tmp_path):
    module = nn.Embedding.from_pretrained(torch.randn(shape[::-1]).half().T)
    with served(module, tmp_path) as client:
        assert_answers(client.lookup({"embedding": range(shape[0])}), {"embedding": module.weight})


def test_tables_whose_names_collide_keep_their_prefixes(tmp_path):
    path = hotrow.export({"user": models.sequences(), "item": models.sequences()}, tmp_path)
    assert list(models.read_packed(path)[0]) == ["user.embeddings.word", "item.embeddings.word"]


def test_a_table_is_streamed(tmp_path):
    module = nn.EmbeddingBag(130_001, 128, mode="sum", padding_idx=100_000)
    nn.init.normal_(module.weight)
    tracemalloc.start()
    path = hotrow.export(module, tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < module.weight.nbytes / 4
    rows = models.read_packed(path)[1]["embedding.rows"].view(torch.float32)
    assert torch.equal(rows, module.weight)


def test_the_config_serves_the_model_and_can_quantise_it(tmp_path):
    checkpoint = hotrow.export({'it"em: é': nn.Embedding(4, 8)}, tmp_path / "new" / "ranker")
    config = checkpoint.with_name("hotrow.yaml")
    config.write_text(config.read_text().replace("fp32", "int4"))
    with serve("--config", config, "--device=cpu") as client:
        [feature] = client.describe().model("ranker").features
    assert (feature.name, feature.precision, feature.pooling) == ('it"em: é', "int4", "none")


def test_only_the_exporters_own_config_is_replaced(tmp_path):
    config = tmp_path / "hotrow.yaml"
    hotrow.export(nn.Embedding(1, 1), tmp_path / "a.safetensors")
    hotrow.export(nn.Embedding(1, 1), tmp_path / "a.safetensors", name="renamed")
    assert '"renamed"' in config.read_text()
    config.write_text(edited := config.read_text().partition("\n")[2])
    hotrow.export(nn.Embedding(1, 1), tmp_path / "b.safetensors")
    assert config.read_text() == edited


def test_a_failed_write_leaves_the_old_files(tmp_path, monkeypatch):
    hotrow.export(nn.Embedding(2, 2), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        hotrow.export(nn.Embedding(3, 3), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


class Scaled(nn.Embedding):
    def forward(self, ids):
        return 2 * super().forward(ids)


def small_tbe(precision="int8", **options):
    return fbgemm_tbe({"t": torch.randn(3, 8)}, precision, **options)


def with_padding_key():
    module = models.with_keys().train()
    module(torchrec.KeyedJaggedTensor(["a"], torch.tensor([-1]), lengths=torch.tensor([1])))
    return module


REFUSED = {
    "no embedding tables": lambda: nn.Linear(2, 2),
    "no max pooling": lambda: nn.EmbeddingBag(2, 2, mode="max"),
    "row 1 holds a NaN": lambda: nn.Embedding.from_pretrained(torch.tensor([[0], [torch.nan]])),
    "TorchScript": lambda: nn.Sequential(nn.Embedding(2, 2), torch.jit.script(nn.Embedding(2, 2))),
    "BatchedUnaryEmbeddingBag: it may hold tables": lambda: nn.Sequential(
        nn.Embedding(2, 2), BatchedUnaryEmbeddingBag(1, [2])
    ),
    "maps ids outside": lambda: nn.Sequential(*models.with_keys().children()),
    "0: Scaled: its forward is not Embedding's": lambda: nn.Sequential(Scaled(2, 2)),
    "meta device": lambda: nn.Embedding(2, 2, device="meta"),
    "not 0 x 2": lambda: nn.Embedding(0, 2),
    "not 1 x 8193": lambda: nn.Embedding(1, 8193),
    "complex64 cannot be served": lambda: nn.Embedding(1, 1, dtype=torch.complex64),
    "prepacked": lambda: torch.ao.nn.quantized.EmbeddingBag(2, 4),
    "cannot run feature processors": models.with_processors,
    "FeatureProcessedEmbeddingBagCollection: the server cannot": lambda: quantise(
        models.with_processors(), quantised.FeatureProcessedEmbeddingBagCollection, "int8"
    ),
    "input_hash_func": lambda: models.with_keys(input_hash_func=lambda ids, size: ids % 7),
    "only the sorted": lambda: models.with_keys(
        keys=HashZchManagedCollisionModule(models.ROWS, torch.device("cpu"), 1)
    ),
    "the key -1": with_padding_key,
    "4 exponent bits": lambda: small_tbe("fp8", fp8_exponent_bits=5),
    "rows outside": lambda: small_tbe(index_remapping=[torch.tensor([0, 3])]),
    "misapplies": lambda: small_tbe(index_remapping=[torch.arange(3)], feature_table_map=[0, 0]),
    "each feature needs a name of its own": lambda: small_tbe(feature_names_per_table=[["a", "a"]]),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_the_server_cannot_reproduce_is_refused(reason, tmp_path):
    module = REFUSED[reason]()
    with pytest.raises(hotrow.ExportError, match=reason):
        hotrow.export(module, tmp_path / "model")
    assert not list(tmp_path.glob("*/*"))


def test_the_classes_that_are_known_by_name_still_have_those_names():
    for name in _modules._READERS | _modules._REASONS | _modules._PROCESSORS:
        kind = pkgutil.resolve_name(name)
        assert f"{kind.__module__}.{kind.__name__}" == name


def test_a_matrix_outside_any_embedding_module_is_not_left_out_in_silence(tmp_path):
    model = nn.ModuleDict({"a": nn.Embedding(2, 2), "b": nn.Module(), "c": nn.Linear(2, 2)})
    model["b"].table = nn.Parameter(torch.ones(2, 2))
    with pytest.warns(UserWarning, match=r"b\.table is a matrix in no embedding module") as caught:
        hotrow.export(model, tmp_path)
    assert len(caught) == 1


def test_a_state_dict_is_pointed_to_the_command(tmp_path):
    with pytest.raises(TypeError, match=r"python -m hotrow\.export"):
        hotrow.export(models.bags().state_dict(), tmp_path)
