"""Every kind of model, by every route to the server, gets its own answers or is refused.

Run with -s to see the counts. HOTROW_SEEDS sets how many models of each kind are made.
"""

import json
import os
import random
import subprocess
from collections import Counter

import pytest
import torch
import torch.distributed.checkpoint as dcp
from peers import assert_agree
from random_models import KINDS, batch_for
from safetensors.torch import save_file
from serving import BUILD, serve
from torch import nn

import hotrow
from hotrow.export.__main__ import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDS = int(os.environ.get("HOTROW_SEEDS", 4))


def is_plain_tensor(value):
    return torch.is_tensor(value) and not value.is_quantized


def state_of(model):
    """TorchRec's quantised tensors are views of one buffer, and some are wrapped."""
    return {
        key: getattr(value, "elem", value).clone() if is_plain_tensor(value) else value
        for key, value in model.state_dict().items()
    }


def exported(source, sample, folder):
    flags = []
    for name, table in sample.tables.items():
        for key, value in table.items():
            text = ",".join(value) if key == "features" else value
            text = "{}:{}".format(*value) if key == "stored" else text
            flags.append(f"--{key.replace('_', '-')}={name}={text}")
    try:
        return main([str(source), str(folder / "out"), *flags]) == 0 and [folder / "out"]
    except SystemExit:  # There is no way to state it.
        return None


def by_module(model, sample, folder):
    try:
        return [hotrow.export(model, folder / "out")]
    except hotrow.ExportError:
        return None


def by_pickle(model, sample, folder):
    torch.save(state_of(model), folder / "saved.pt")
    return exported(folder / "saved.pt", sample, folder)


def by_distributed(model, sample, folder):
    dcp.save(state_of(model), checkpoint_id=folder / "saved", no_dist=True)
    return exported(folder / "saved", sample, folder)


def save_tensors(model, folder):
    state = {
        key: each.contiguous() for key, each in state_of(model).items() if is_plain_tensor(each)
    }
    save_file(state, folder / "saved.safetensors")
    return folder / "saved.safetensors"


def by_exported_safetensors(model, sample, folder):
    return exported(save_tensors(model, folder), sample, folder)


def by_served_safetensors(model, sample, folder):
    path = save_tensors(model, folder)
    split = any(key.endswith("_qscale") for key in model.state_dict())
    tables = [{"name": name, **table} for name, table in sample.tables.items()]
    for table in tables:
        if stored := table.get("stored"):
            layout = "split" if split and stored[0] != "fp16" else "tbe"
            table["stored"] = {"layout": layout, "precision": stored[0], "dim": stored[1]}
    config = folder / "hotrow.yaml"
    config.write_text(
        json.dumps({"models": [{"name": "m", "checkpoint": str(path), "tables": tables}]})
    )
    inspected = subprocess.run(
        [BUILD / "hotrow", "inspect", "--config", config], capture_output=True
    )
    assert inspected.returncode in (0, 1)
    return inspected.returncode == 0 and ["--config", config]


# The module comes last, because with max_norm, running it changes its state dict.
ROUTES = {
    ".pt": by_pickle,
    "safetensors, served": by_served_safetensors,
    "safetensors, exported": by_exported_safetensors,
    "distributed": by_distributed,
    "module": by_module,
}


@pytest.fixture(scope="module")
def counts():
    counts = {route: Counter() for route in ROUTES}
    yield counts
    print(f"\n{len(KINDS)} kinds of model, {SEEDS} of each:")
    for route, outcomes in counts.items():
        print(f"{route}: {dict(outcomes)}")


def outcome(route, model, sample, folder):
    arguments = ROUTES[route](model, sample, folder)
    must_export = sample.exportable and route == "module"
    if not arguments:
        assert not sample.plain
        assert not must_export
        return "refused"
    with serve(*arguments, "--device=cpu") as client:
        # Only the live model can show that the file is not all there is to it.
        if sample.hidden and not must_export:
            assert route != "module"
            with pytest.raises(hotrow.VerificationError):
                hotrow.verify(model, client)
            return "refused by verify"
        batch = batch_for(sample)
        answer, expected = client.lookup(batch), sample.run(batch)
        assert sorted(answer) == sorted(expected)
        for name, values in expected.items():
            assert_agree(torch.tensor(answer[name]), values.detach().float())
        if route == "module" or sample.plain:
            hotrow.verify(model, client)
    return "equal"


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_ends_equal_or_refused(kind, seed, counts, tmp_path):
    torch.manual_seed(seed)
    sample = KINDS[kind](random.Random(f"{kind} {seed}"))
    dense = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.GRU(4, 4))
    model = nn.ModuleDict({"t": sample.module, "dense": dense})
    for number, route in enumerate(ROUTES):
        (folder := tmp_path / str(number)).mkdir()
        counts[route][outcome(route, model, sample, folder)] += 1
