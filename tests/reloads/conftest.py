import contextlib
import itertools

import models
import pytest
import torch
from ports import reserved_address
from reloading import CountingClient, Server

import hotrow


@pytest.fixture(scope="session")
def trained():
    torch.manual_seed(1)
    return {
        "first": models.bags(),
        "second": models.bags(),
        "weighted": models.bags(weighted=True),
        "keyed": models.with_keys(),
        "other_keyed": models.with_keys(),
    }


@pytest.fixture(scope="session")
def entry(trained, tmp_path_factory):
    """Gives a function that returns a model's entry in a config."""
    paths = {name: hotrow.export(trained[name], tmp_path_factory.mktemp(name)) for name in trained}

    def make(checkpoint="first", **settings):
        return {"name": "ranker", "checkpoint": str(paths.get(checkpoint, checkpoint)), **settings}

    return make


@pytest.fixture
def new_server(tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make():
            address = stack.enter_context(reserved_address())
            server = Server(tmp_path / f"{next(numbers)}.yaml", address)
            stack.callback(server.stop)
            return server

        yield make


@pytest.fixture
def server(new_server, entry):
    server = new_server()
    server.start(entry())
    return server


@pytest.fixture
def client(server):
    with CountingClient(server.address, timeout=60) as client:
        yield client
