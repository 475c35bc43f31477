"""Rows that FBGEMM, PyTorch, TorchRec and NumPy wrote are served as their writers read them."""

import json
import os
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
import torchrec
from peers import TORCHREC_PRECISIONS, assert_agree, fbgemm_tbe, quantise
from safetensors.torch import load_file, save_file
from serving import refusal, run_python, serve
from torchrec.quant import embedding_modules as quantised

ROWS = 50
EVERY_ROW = torch.arange(ROWS)
FORMATS = Path(os.environ.get("HOTROW_FORMATS") or os.devnull)
fbgemm, pytorch = torch.ops.fbgemm, torch.ops.quantized


def random_table(dim):
    table = torch.randn(ROWS, dim, generator=torch.Generator().manual_seed(dim))
    table[1] = 0.3  # FBGEMM gives this row a negative scale.
    return table


def serve_tables(checkpoint, tables):
    model = {"name": "stored", "checkpoint": checkpoint.name, "tables": tables}
    (config := checkpoint.with_name("hotrow.yaml")).write_text(json.dumps({"models": [model]}))
    return serve("--config", config, "--device=cpu")


def served_rows(client, feature, rows=ROWS):
    return torch.tensor(client.lookup({feature: np.arange(rows)})[feature])


@pytest.fixture(params=["safetensors", "npy", "fortran"])
def read_back(request, tmp_path):
    """Saves a matrix of bytes, serves it with a table's settings, and gives every row."""

    def read(matrix, **settings):
        if request.param == "safetensors":
            save_file({"t": matrix.contiguous()}, path := tmp_path / "t.safetensors")
        else:
            order = "F" if request.param == "fortran" else "C"
            np.save(path := tmp_path / "t.npy", np.asarray(matrix.numpy(), order=order))
        with serve_tables(path, [{"name": "t", **settings}]) as client:
            return served_rows(client, "t")

    return read


@pytest.mark.parametrize("alignment", [1, 16])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "fp8", "int8", "int4", "int2"])
def test_fbgemms_inference_tbe(read_back, precision, alignment):
    tbe = fbgemm_tbe({"t": random_table(72)}, precision, row_alignment=alignment)
    [(rows, _)] = tbe.split_embedding_weights(split_scale_shifts=False)
    ours = read_back(rows, stored={"layout": "tbe", "precision": precision, "dim": 72})
    assert_agree(ours, tbe(EVERY_ROW.int(), torch.arange(ROWS + 1).int()))


def sbhalf(bits):
    return (
        f"int{bits}",
        lambda table: fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(table, bits),
        lambda rows: fbgemm.FusedNBitRowwiseQuantizedSBHalfToFloat(rows, bits),
    )


FUSED = {
    **{f"SBHalf{bits}": sbhalf(bits) for bits in (8, 4, 2)},
    "4bit_prepack": ("int4", pytorch.embedding_bag_4bit_prepack, pytorch.embedding_bag_4bit_unpack),
    "2bit_prepack": ("int2", pytorch.embedding_bag_2bit_prepack, pytorch.embedding_bag_2bit_unpack),
}
FUSED_FP32 = {
    "Fused8Bit": (fbgemm.FloatToFused8BitRowwiseQuantized, fbgemm.Fused8BitRowwiseQuantizedToFloat),
    "byte_prepack": (pytorch.embedding_bag_byte_prepack, pytorch.embedding_bag_byte_unpack),
}


@pytest.mark.parametrize("writer", FUSED)
def test_rows_that_end_in_two_halves(read_back, writer):
    precision, pack, unpack = FUSED[writer]
    rows = pack(random_table(72))
    assert_agree(read_back(rows, stored={"layout": "fused", "precision": precision}), unpack(rows))


@pytest.mark.parametrize("magnitude", [1, 1.6e-4, 3e-6])
@pytest.mark.parametrize("writer", FUSED_FP32)
def test_rows_that_end_in_two_floats(read_back, writer, magnitude):
    pack, unpack = FUSED_FP32[writer]
    table = magnitude * random_table(13).clamp(-1, 1)
    rows, stored = pack(table), {"layout": "fused_fp32", "precision": "int8"}
    close = partial(torch.testing.assert_close, expected=unpack(rows), rtol=0)
    close(read_back(rows, stored=stored), atol=magnitude * 2**-23)
    close(read_back(rows, stored=stored, precision="int8"), atol=magnitude / 200)


@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
@pytest.mark.parametrize("precision", TORCHREC_PRECISIONS)
def test_torchrecs_quantised_state_dict(precision, split, tmp_path):
    dims = {"narrow": 8, "odd": 72, "wide": 128}
    module = torchrec.EmbeddingBagCollection(
        [
            torchrec.EmbeddingBagConfig(ROWS, dim, name, feature_names=[name])
            for name, dim in dims.items()
        ]
    )
    if split:
        quantised.quant_prep_enable_quant_state_dict_split_scale_bias(module)
    module = quantise(module, quantised.EmbeddingBagCollection, precision)
    # TorchRec wraps 4-bit and 2-bit weights, and its tensors are views of one buffer.
    state = {
        key: getattr(tensor, "elem", tensor).clone(memory_format=torch.contiguous_format)
        for key, tensor in module.state_dict().items()
    }
    save_file(state, path := tmp_path / "state.safetensors")
    layout = "split" if split and precision.startswith("int") else "tbe"
    tables = [
        {
            "name": name,
            "pooling": "sum",
            "stored": {"layout": layout, "precision": precision, "dim": dim},
        }
        for name, dim in dims.items()
    ]
    batch = torchrec.KeyedJaggedTensor(list(dims), EVERY_ROW.repeat(3), lengths=torch.full([30], 5))
    with serve_tables(path, tables) as client:
        assert_agree(torch.tensor(client.lookup(batch).tensors[0].values), module(batch).values())


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8", ">f2", ">f4", ">f8"])
def test_numpys_files(dtype, order, tmp_path):
    table = np.random.default_rng(1).normal(size=(ROWS, 13)).astype(dtype, order)
    np.save(tmp_path / "t.npy", table)
    with serve(tmp_path / "t.npy", "--device=cpu") as client:
        np.testing.assert_array_equal(served_rows(client, "t"), table.astype("f4"))


def test_numpys_keys_beside_its_rows(tmp_path):
    keys = np.random.default_rng(1).integers(2**64 - 1, size=ROWS, dtype=np.uint64)
    np.save(tmp_path / "keys.npy", keys)
    np.save(tmp_path / "t.npy", table := random_table(5).numpy())
    settings = {"name": "t", "id_map": "keys", "id_tensor": "keys.npy"}
    with serve_tables(tmp_path / "t.npy", [settings]) as client:
        np.testing.assert_array_equal(client.lookup({"t": keys[::-1]})["t"], table[::-1])


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("distributed", [False, True], ids=["file", "folder"])
def test_a_pickle_is_answered_with_a_command_that_converts_it(distributed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state, path = {"embeddings.item.weight": random_table(8)}, "Ann's model.pt"
    if distributed:
        dcp.save(state, checkpoint_id=path, no_dist=True)
    else:
        torch.save(state, path)
    *arguments, output = shlex.split(refusal(path).partition("convert it with: python ")[2])
    run_python(*arguments, output)
    with serve("--config", f"{output}/hotrow.yaml", "--device=cpu") as client:
        assert torch.equal(served_rows(client, "item"), random_table(8))


@pytest.mark.skipif(not FORMATS.is_dir(), reason="HOTROW_FORMATS names no folder of others' files")
def test_other_programs_files_load_or_are_refused_with_the_reason():
    paths = [path for path in FORMATS.rglob("*") if path.suffix in (".npy", ".safetensors")]
    assert paths
    for path in paths:
        if path.suffix == ".npy":
            tensors = {path.stem: torch.from_numpy(np.load(path))}
            if (rank := tensors[path.stem].ndim) != 2:
                assert f"has {rank} dimension" in refusal(path)
                continue
        else:
            tensors = load_file(path)
        # One file has a linear layer alone, which is no table unless a flag makes it one.
        flags = ["--pooling=fc1=none"] if "fc1.weight" in tensors else []
        with serve(path, *flags, "--device=cpu") as client:
            names = [feature.name for feature in client.describe().model().features]
            assert names
            for name in names:
                [key] = [
                    key for key in tensors if f".{name}." in f".{key}." and tensors[key].ndim == 2
                ]
                table = tensors[key].float()
                assert torch.equal(served_rows(client, name, len(table)), table), key
