import json

import cases
import pytest
import torch
from serving import serve

import hotrow


@pytest.fixture(scope="session")
def local():
    """A model of each kind. No test may change them."""
    torch.manual_seed(1)
    return {kind: cases.make_model(kind) for kind in cases.KINDS}


@pytest.fixture(scope="session")
def clients(local, tmp_path_factory):
    """A client for each of those models, which one server has."""
    folder = tmp_path_factory.mktemp("kinds")
    entries = [
        {"name": kind, "checkpoint": str(cases.export(model, folder / kind))}
        for kind, model in local.items()
    ]
    (config := folder / "hotrow.yaml").write_text(json.dumps({"models": entries}))
    with serve("--config", config, "--device=cpu") as client:
        yield {kind: hotrow.Client(client.target, model=kind, timeout=120) for kind in local}


@pytest.fixture(scope="session")
def remote(local, clients):
    """Those models with their stand-ins. No test may change them."""
    return {kind: hotrow.remote(model, clients[kind]) for kind, model in local.items()}


@pytest.fixture(autouse=True)
def _no_compiled_code_is_left():
    yield
    torch.compiler.reset()
