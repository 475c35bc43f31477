"""`python -m hotrow.export` writes from a saved state what `hotrow.export` does from its module."""

import json
import pickle
import shlex
from pathlib import Path

import models
import pytest
import torch
import torch.distributed.checkpoint as dcp
from peers import quantise
from ranks import run_on_ranks
from safetensors.torch import save_file
from serving import ROOT, run_python
from torch import nn
from torchrec.quant import embedding_modules as quantised

import hotrow
from hotrow.export.__main__ import main

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

BAG_FLAGS = (
    "--features narrow=a,shared --features odd=b,shared --features wide=c --pooling odd=mean "
    "--pooling sum --weights ignored"
)
SAVERS = {
    "zip": torch.save,
    "legacy": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "distributed": lambda state, path: dcp.save(state, checkpoint_id=path, no_dist=True),
}

# Two ranks save one table by rows and another by columns, in uneven shards.
SHARDED_SAVE = """
whole = torch.load("whole.pt").items()
state = {key: distribute_tensor(t, mesh, [Shard(axis)]) for axis, (key, t) in enumerate(whole)}
dcp.save(state, checkpoint_id="saved")
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(flags=""):
    assert main(["saved", "out", *shlex.split(flags)]) == 0
    return models.read_packed("out/model.safetensors")


def refusal(capsys, flags=""):
    assert main(["saved", "out", *shlex.split(flags)]) == 1
    assert not Path("out/model.safetensors").exists()
    [line] = capsys.readouterr().err.splitlines()
    return line


def assert_same_as_module(packed, module, but=()):
    entries, tensors = models.read_packed(hotrow.export(module, "expected"))
    for name, entry in entries.items():
        assert packed[0][name] | {key: entry[key] for key in but} == entry
    torch.testing.assert_close(packed[1], tensors, rtol=0, atol=0)


@pytest.mark.parametrize("saver", SAVERS)
def test_a_training_checkpoint(saver):
    model = nn.ModuleDict({"sparse": models.bags(), "dense": nn.Linear(4, 4)})
    state = {"model": model.state_dict(), "epoch": 3, "optimiser": {"step": torch.tensor(1)}}
    SAVERS[saver](state, "saved")
    assert_same_as_module(exported(BAG_FLAGS), {"model": model})


def test_a_checkpoint_in_shards(tmp_path):
    model = {"rows": nn.Embedding(20_001, 128), "columns": nn.Embedding(9_000, 131)}
    torch.save({f"{name}.weight": each.weight.data for name, each in model.items()}, "whole.pt")
    run_on_ranks(2, SHARDED_SAVE)
    assert len(list(Path("saved").glob("*.distcp"))) == 2
    assert_same_as_module(exported("--pooling none --weights optional"), model)


@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
@pytest.mark.parametrize("precision", ["fp16", "int8", "int4", "int2"])
def test_a_quantised_state(precision, split, capsys):
    module = models.bags()
    if split:
        quantised.quant_prep_enable_quant_state_dict_split_scale_bias(module)
    module = quantise(module, quantised.EmbeddingBagCollection, precision)
    state = module.state_dict()
    if split:  # torch cannot save views of one buffer that differ in type.
        state = {key: tensor.clone() for key, tensor in state.items()}
    torch.save(state, "saved")
    assert "--stored narrow=" in refusal(capsys, BAG_FLAGS)
    assert f"are not 1024 of {precision}" in refusal(
        capsys, f"{BAG_FLAGS} --stored {precision}:1024"
    )
    stored = f"--stored {precision}:8 --stored odd={precision}:24 --stored wide={precision}:128"
    assert_same_as_module(exported(f"{BAG_FLAGS} {stored}"), module, but=["unknown_ids"])


@pytest.mark.parametrize("saver", ["zip", "distributed"])
def test_managed_collision_keys(saver):
    model = nn.ModuleDict({"sparse": models.with_keys(pooled=False)})
    SAVERS[saver](model.state_dict(), "saved")
    assert_same_as_module(exported("--features a --weights ignored"), model)


def test_choosing_tables_and_publishing(capsys):
    torch.save(nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 2)).state_dict(), "saved")
    assert list(exported("--pooling none")[0]) == ["0"]
    assert "Not exported: '1'" in capsys.readouterr().out
    assert main(["saved", "versions", "--tables=1", "--pooling=none", "--publish"]) == 0
    assert "Published version 1" in capsys.readouterr().out
    assert list(models.read_packed("versions/1/model.safetensors")[0]) == ["1"]


def test_the_command_runs_as_a_module():
    torch.save({"item": torch.ones(3, 2)}, "saved")
    assert run_python("-W", "error::RuntimeWarning", "-m", "hotrow.export", "saved", "out") == (
        "item: 3 x 2 fp32, pooling sum, features item\nWrote out/model.safetensors\n"
    )


@pytest.mark.parametrize(
    ("make", "flags", "message"),
    [
        (lambda: None, "", "No such file"),
        (lambda: Path("saved").mkdir(), "", "no .metadata"),
        (lambda: Path("saved").write_text("user,item"), "", "not written by torch.save"),
        (lambda: Path("saved").touch(), "", "not written by torch.save"),
        (lambda: torch.save(Path(), "saved"), "", "Path, not a state dict"),
        (lambda: torch.save(nn.Embedding(2, 2), "saved"), "", "save `model.state_dict()`"),
        (lambda: torch.save({"bias": torch.ones(2)}, "saved"), "", "no embedding tables"),
        (
            lambda: torch.save(models.with_processors().state_dict(), "saved"),
            "",
            "feature processors",
        ),
        (
            lambda: torch.save(models.bags().state_dict(), "saved"),
            "--pooling x=sum",
            "no table 'x'",
        ),
        (
            lambda: torch.save({"a.weight": torch.ones(2, 2), "a._extra_state": {"k": 2}}, "saved"),
            "--pooling sum",
            "--ignore a._extra_state",
        ),
        (lambda: torch.save(models.bags().state_dict(), "saved"), "--tables y", "no table 'y'"),
    ],
)
def test_bad_input_gets_one_line(make, flags, message, capsys):
    make()
    assert message in refusal(capsys, flags)


DISCOVERY_CASES = json.loads((ROOT / "tests/tables/discovery_cases.json").read_text())
DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I16": torch.int16,
}


@pytest.mark.parametrize("case", DISCOVERY_CASES, ids=lambda case: case["name"])
def test_tables_are_found_as_the_server_finds_them(case, capsys):
    forms = {key: form.split() for key, form in case["tensors"].items()}
    state = {
        key: torch.zeros(list(map(int, shape)), dtype=DTYPES[dtype])
        for key, (dtype, *shape) in forms.items()
    }
    save_file(state, "saved.safetensors", case.get("metadata"))
    flags = [f"--pooling={name}={mode}" for name, mode in case.get("pooling", {}).items()]
    flags += [f"--ignore={key}" for key in case.get("ignore", [])]
    flags += [f"--tables={name}" for name in case.get("only", [])]
    assert main(["saved.safetensors", "out", *flags]) == ("refusal" in case)
    if "refusal" in case:
        assert case["refusal"] in capsys.readouterr().err
    else:
        entries, _ = models.read_packed("out/model.safetensors")
        assert {name: entry["pooling"] for name, entry in entries.items()} == case["tables"]


def test_safetensors_in_several_files(capsys):
    tensors = {"a": torch.ones(2, 2), "b": torch.ones(3, 2)}
    for name, tensor in tensors.items():
        save_file({name: tensor}, f"{name}.safetensors")
    weight_map = {name: f"{name}.safetensors" for name in tensors}
    Path("index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert main(["index.json", "out"]) == 0
    assert list(models.read_packed("out/model.safetensors")[0]) == ["a", "b"]
    Path("b.safetensors").write_bytes(Path("b.safetensors").read_bytes()[:-1])
    assert main(["index.json", "out"]) == 1
    assert "b.safetensors has" in capsys.readouterr().err


def test_a_truncated_shard_leaves_nothing(capsys):
    SAVERS["distributed"](models.bags().state_dict(), "saved")
    [shard] = Path("saved").glob("*.distcp")
    shard.write_bytes(shard.read_bytes()[:-100])
    assert "is damaged" in refusal(capsys, BAG_FLAGS)
    assert not list(Path("out").iterdir())


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize("saver", SAVERS)
def test_a_files_code_is_never_run(saver, capsys):
    if saver == "distributed":
        Path("saved").mkdir()
        Path("saved/.metadata").write_bytes(pickle.dumps(Trap()))
        assert "io.open" in refusal(capsys)
    else:
        SAVERS[saver]({"trap": Trap(), "item": torch.ones(2, 2)}, "saved")
        assert list(exported()[0]) == ["item"]
        assert "Passed over: 'trap'" in capsys.readouterr().out
    assert not Path("sprung").exists()
