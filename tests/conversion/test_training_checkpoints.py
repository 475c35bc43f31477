"""Checkpoints as training loops save them."""

import argparse
import collections
import dataclasses
import enum
import pickle
import random
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed.checkpoint as dcp
import torchrec
from converting import assert_serves, convert, convert_as_the_server_says, keys, refusal, vectors
from ranks import run_on_ranks
from safetensors.torch import save_file, save_model
from serving import refusal as server_refusal
from torch import nn
from torch.optim.swa_utils import AveragedModel

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def ranker():
    return nn.ModuleDict({"item": nn.Embedding(9, 4), "head": nn.Linear(4, 1)})


def stepped(kind, model):
    optimiser = kind(model.parameters())
    sum(each.sum() for each in model.parameters()).backward()
    optimiser.step()
    return optimiser


@dataclasses.dataclass
class Config:
    stage: enum.Enum
    sizes: set


class Settings(dict):
    pass


Stage = enum.Enum("Stage", ["TRAIN"])

SAVERS = {
    "zip": torch.save,
    "protocol 5": lambda state, path: torch.save(state, path, pickle_protocol=5),
    "legacy": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "distributed": lambda state, path: dcp.save(state, checkpoint_id=path, no_dist=True),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_objects_beside_the_weights_are_passed_over(saver):
    model = ranker()
    state = {
        "state_dict": torch.compile(nn.DataParallel(model)).state_dict(),
        "args": argparse.Namespace(data=Path("data"), device=torch.device("cpu")),
        "config": Settings(inner=Config(Stage.TRAIN, {1, 2})),
        "history": collections.defaultdict(list, loss=[np.float32(1)]),
        "recent": collections.deque([1.0]),
        "confusion": np.eye(3),
        "loss": nn.MSELoss(),
        "seeds": [random.getstate(), np.random.RandomState(1).get_state(), torch.get_rng_state()],
        "optimizer_states": [stepped(torch.optim.Adam, model).state_dict()],
    }
    SAVERS[saver](state, "saved")
    convert_as_the_server_says("saved", "--pooling none")
    assert_serves({"item": model.item.weight})


@pytest.mark.parametrize("saver", ["zip", "distributed"])
@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad, torch.optim.Rprop])
def test_moments_beside_bare_parameters_are_no_tables(kind, saver):
    model = nn.ParameterDict({"user": torch.randn(5, 2), "item": torch.randn(7, 2)})
    SAVERS[saver]({"model": model.state_dict(), "o": stepped(kind, model).state_dict()}, "saved")
    convert("saved")
    assert_serves(dict(model))


def test_a_list_of_states_and_tensors_of_other_kinds():
    rows = torch.randn(6, 9).bfloat16()
    marked = nn.Parameter(torch.randn(2, 3))
    marked.is_shared = True
    state = {"a.weight": rows.T[2:], "b.weight": marked, "graph.edges": torch.eye(2).to_sparse()}
    torch.save([state, stepped(torch.optim.SGD, ranker()).state_dict(), 3], "saved")
    convert("saved --pooling none")
    assert_serves({"a": rows.T[2:], "b": marked})


@pytest.mark.parametrize("saver", ["zip", "distributed"])
def test_an_average_of_the_weights_is_a_choice(saver):
    model, average = ranker(), AveragedModel(ranker())
    SAVERS[saver]({"model": model.state_dict(), "model_ema": average.state_dict()}, "saved")
    message = refusal("saved --pooling none")
    assert "--ignore model_ema for the first, --from model_ema for the second" in message
    convert("saved --pooling none --ignore model_ema")
    assert_serves({"item": model.item.weight})
    convert("saved --pooling none --from model_ema")
    assert_serves({"item": average.module.item.weight})


def test_so_is_an_average_that_has_no_names():
    model = ranker()
    shadows = [each.detach() + 1 for each in model.parameters()]
    torch.save({**model.state_dict(), "ema": {"shadow_params": shadows}}, "saved")
    assert "--ignore ema" in refusal("saved --pooling none")


@pytest.mark.parametrize(
    "name", ["current_model_state", "average_model_state", "model_avg", "teacher", "grads", "a.b"]
)
def test_so_is_any_other_copy_of_the_models_keys(name):
    model, copy = ranker(), ranker()
    torch.save({name: copy.state_dict(), "model_sd": model.state_dict()}, "saved")
    assert f"--ignore {name} for the first, --from {name} for" in refusal("saved --pooling none")
    convert(f"saved --pooling none --ignore {name}")
    assert_serves({"item": model.item.weight})
    convert(f"saved --pooling none --from {name}")
    assert_serves({"item": copy.item.weight})


@pytest.mark.parametrize(
    ("trained", "average", "flags"),
    [
        ("user.weight", "user_ema.weight", "--ignore user_ema for the first, --ignore user for"),
        ("emb", "emb_ema", "--ignore emb_ema for the first, --ignore emb for"),
        ("model.weight", "ema.weight", "--ignore ema for the first, --ignore model for"),
    ],
)
def test_so_is_the_average_of_one_table(trained, average, flags):
    torch.save({trained: torch.ones(3, 2), average: torch.ones(3, 2)}, "saved")
    assert flags in refusal("saved --pooling none")


def test_tables_that_only_resemble_copies_are_kept():
    user, item, price = (nn.Embedding(3, 2) for _ in range(3))
    towers = {"user": {"emb.weight": user.weight}, "item": {"emb.weight": item.weight}}
    torch.save({"model": towers | {"avg_price.weight": price.weight}}, "saved")
    convert("saved --pooling none")
    assert_serves({"user.emb": user.weight, "item.emb": item.weight, "avg_price": price.weight})


def test_a_table_is_ignored_by_its_own_name():
    model = nn.ModuleDict({"item": nn.Embedding(9, 4), "user": nn.Embedding(3, 4)})
    torch.save({"model": torch.compile(model).state_dict()}, "saved")
    convert("saved --pooling none --ignore item")
    assert_serves({"user": model.user.weight})


def test_a_lone_matrix_and_numpys_matrices():
    ids, rows = keys(), vectors()
    torch.save(torch.tensor(rows), "items.pt")
    convert("items.pt")
    assert_serves({"items": rows})
    torch.save({"v": np.asfortranarray(rows), "ids": ids, "weight": np.float64(0.5)}, "saved")
    convert("saved --ids ids")
    assert_serves({"v": (ids, rows)})


def test_the_name_that_a_key_gives_can_be_kept():
    model = ranker()
    torch.save({"model": model.state_dict()}, "saved")
    convert("saved --pooling model.item=none --tables model.item")
    assert_serves({"model.item": model.item.weight})


def test_an_embedding_beside_a_collection():
    config = torchrec.EmbeddingBagConfig(4, 4, "item", feature_names=["item"])
    bags = torchrec.EmbeddingBagCollection([config])
    model = nn.ModuleDict({"sparse": bags, "place": nn.Embedding(3, 2)})
    torch.save({"model": torch.compile(model).state_dict()}, "saved")
    assert "as in --pooling place=none" in convert("saved --pooling sum")
    for flags in ["", "--tables item,place"]:
        convert(f"saved --pooling sum --pooling place=none {flags}")
        expected = {"item": bags.embedding_bags.item.weight, "place": model.place.weight}
        assert assert_serves(expected)["place"].pooling == "none"


@pytest.mark.parametrize("path", ["saved.pt", "saved.safetensors"])
def test_a_tied_weight_keeps_each_of_its_names(path):
    model = ranker()
    model["history"] = model.item
    save_model(model, path) if "safe" in path else torch.save(model.state_dict(), path)
    convert(f"{path} --pooling none")
    assert_serves({"item": model.item.weight, "history": model.item.weight})


def test_max_norm_is_a_flag():
    module = nn.Embedding(9, 4, max_norm=1.5)
    torch.save({"item.weight": module.weight}, "saved")
    convert("saved --pooling none --max-norm 1.5")
    assert_serves({"item": module(torch.arange(9))})


LISTS_OF_IDS = {
    "tensor": torch.tensor,
    "array": np.array,
    "column": lambda ids: ids[:, None],
    "list": np.ndarray.tolist,
    "numpy's numbers": list,
    "by row": lambda ids: dict(enumerate(ids)),
    "by id": lambda ids: dict(sorted(zip(ids, range(len(ids)), strict=True))),
}
OTHER_IDS = {
    "floats": lambda ids: ids.astype(float),
    "after padding": lambda ids: [None, *ids[1:]],
    "from row 1": lambda ids: {int(each): row for row, each in enumerate(ids[1:], 1)},
    "pairs": lambda ids: [(each, "title") for each in ids],
    "set": set,
    "index": pd.Index,
    "range index": lambda ids: pd.RangeIndex(1, len(ids) + 1),
    "series": pd.Series,
    "frame": lambda ids: pd.DataFrame({"id": ids}),
    "attribute": lambda ids: argparse.Namespace(classes_=ids),
}


@pytest.mark.parametrize("kind", OTHER_IDS)
@pytest.mark.parametrize("saver", ["zip", "distributed"])
def test_what_may_hold_a_bare_matrixs_ids_is_asked_about(kind, saver):
    SAVERS[saver]({"vectors": torch.tensor(vectors()), "movies": OTHER_IDS[kind](keys())}, "saved")
    assert "--ids vectors=movies" in refusal("saved")
    assert "with --ids 'movies'" in refusal("saved --ids movies")
    convert("saved --ignore movies")


@pytest.mark.parametrize(
    ("kind", "saver"),
    [*product(LISTS_OF_IDS, ["zip", "protocol 5"]), *product(["list", "array"], ["distributed"])],
)
def test_ids_beside_a_bare_matrix_are_never_ignored(kind, saver):
    ids, rows = keys(), vectors()
    SAVERS[saver]({"vectors": torch.tensor(rows), "movies": LISTS_OF_IDS[kind](ids)}, "saved")
    assert "--ids vectors=movies" in refusal("saved")
    convert("saved --ids vectors=movies")
    assert_serves({"vectors": (ids, rows)})


def test_the_server_gives_the_command_for_ids_in_a_safetensors_file():
    ids, rows = keys(), vectors()
    save_file({"vectors": torch.tensor(rows), "ids": torch.tensor(ids)}, "saved.safetensors")
    command = "python -m hotrow.export saved.safetensors exported --ids vectors=ids"
    assert command in server_refusal("saved.safetensors")
    convert("saved.safetensors --ids vectors=ids")
    assert_serves({"vectors": (ids, rows)})


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda path: torch.save({"model": ranker()}, path), "holds a whole torch.nn"),
        (lambda path: torch.jit.script(nn.Embedding(2, 2)).save(path), "is TorchScript"),
        (lambda path: Path(path).write_bytes(pickle.dumps({"a": 1})), "not written by torch.save"),
        (lambda path: Path(path).write_bytes(b"\x80\x04\xff"), "not written by torch.save"),
        (lambda path: torch.save(ranker().to("meta").state_dict(), path), "of plain values"),
        (lambda path: torch.save({"v": torch.ones(2, 2), "w": ["a", "b"]}, path), "--ids v=w"),
        (lambda path: Path(path).write_text("version https://git-lfs.github.com"), "Git LFS"),
    ],
)
def test_a_file_is_named_for_what_it_is(save, message):
    save("saved")
    line = refusal("saved --pooling none")
    assert message in line
    assert "damaged" not in line


# Three ranks save one table by rows, another by columns, and each has a copy of the third.
SAVE_IN_SHARDS = """
from torch.distributed.checkpoint.filesystem import SerializationFormat
state = torch.load("whole.pt")
for axis, key in enumerate(["rows.weight", "columns.weight"]):
    state[key] = distribute_tensor(state[key], mesh, [Shard(axis)])
in_blobs = {"serialization_format": SerializationFormat.SAFETENSORS}
Writer = dcp.HuggingFaceStorageWriter
dcp.save({"model": state, "step": 1}, storage_writer=dcp.FileSystemWriter("blobs", **in_blobs))
dcp.save({"model": state}, checkpoint_id="alone", use_collectives=False)
dcp.save({"a.weight": torch.full([2, 2], float(rank))}, checkpoint_id="own", use_collectives=False)
dcp.save(state, storage_writer=Writer("shards", save_distributed=True))
dcp.save(state, storage_writer=Writer("joined", save_distributed=True, enable_consolidation=True))
torch.save(state, f"rank{rank}.pt")
"""


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    whole = {name: torch.randn(11, 7) for name in ["rows", "columns", "copied"]}
    state = {f"{name}.weight": rows for name, rows in whole.items()}
    torch.save(state, folder / "whole.pt")
    run_on_ranks(3, SAVE_IN_SHARDS, folder)
    dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter(folder / "indexed"), no_dist=True)
    return folder, whole


@pytest.mark.parametrize("form", ["blobs", "alone", "shards", "joined", "indexed"])
def test_each_form_of_distributed_checkpoint(form, sharded):
    folder, whole = sharded
    convert_as_the_server_says(folder / form, "--pooling none")
    assert_serves(whole)


@pytest.mark.parametrize(
    "file",
    ["rank1.pt", "alone/__1_0.distcp", "shards/shard-00001-model-00001-of-00001.safetensors"],
)
def test_one_ranks_file_is_named_as_that(file, sharded):
    path = sharded[0] / file
    assert "one rank's file" in refusal(f"{path} --pooling none")
    if file != "rank1.pt":  # The server does not look inside a pickle.
        message = server_refusal(path, "--pooling=none")
        assert "one rank's file" in message
        assert f"hotrow.export {path.parent} exported" in message


@pytest.mark.parametrize(
    ("form", "lost", "message"),
    [
        ("alone", "__1.metadata", "lacks the index of rank 1"),
        ("alone", "__2.metadata", "do not cover rows"),
        ("blobs", "__1_0.distcp", "No such file"),
        ("shards", "shard-00002-model-00001-of-00001.safetensors", "lacks the files of shard 2"),
    ],
)
def test_a_missing_rank_is_noticed(form, lost, message, sharded):
    shutil.copytree(sharded[0] / form, "saved", ignore=lambda *_: [lost])
    assert message in refusal("saved --pooling none")


def test_ranks_that_disagree_are_refused(sharded):
    assert "with different values" in refusal(f"{sharded[0] / 'own'} --pooling none")
