"""A client survives being copied, and its private key stays out of graphs and files."""

import asyncio
import copy
import gc
import pickle
import subprocess

import cases
import pytest
import torch
from cases import assert_same
from serving import run_python, serve

import hotrow

INPUTS = {"sparse": [1, 2]}


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_a_copy_has_the_settings_and_a_connection_of_its_own(clients, duplicate):
    target = clients["embedding"].target
    with hotrow.Client(target, model="embedding", timeout=77) as client:
        client.model_version = 1
        expected, twin = client.lookup(INPUTS)["sparse"], duplicate(client)
    with twin:
        assert (twin.model_version, twin.timeout) == (1, 77)
        assert (twin.lookup(INPUTS)["sparse"] == expected).all()


def test_a_copy_of_an_async_client_joins_the_loop_that_uses_it(clients):
    async def pickled():
        async with hotrow.AsyncClient(client.target, model="embedding", timeout=60) as original:
            await original.lookup(INPUTS)
            return pickle.dumps(original)

    async def look_up(twin):
        async with twin:
            return await twin.lookup(INPUTS)

    client = clients["embedding"]
    answer = asyncio.run(look_up(pickle.loads(asyncio.run(pickled()))))
    assert (answer["sparse"] == client.lookup(INPUTS)["sparse"]).all()


def test_a_loaded_program_does_not_need_the_client_that_exported_it(local, clients, tmp_path):
    model, inputs = local["embedding"], cases.inputs_of("embedding")
    with copy.copy(clients["embedding"]) as client:
        remote = hotrow.remote(model, client)
        torch.export.save(torch.export.export(remote, inputs), tmp_path / "model.pt2")
    assert_same(torch.export.load(tmp_path / "model.pt2").module()(*inputs), model(*inputs))


FORK = """
import os, signal, sys, hotrow
client = hotrow.Client(sys.argv[1], model="embedding", timeout=60)
look_up = lambda: client.lookup({"sparse": [1]})["sparse"].tolist()
expected = look_up()
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(look_up() != expected)
print(os.waitpid(child, 0)[1], look_up() == expected)
"""


def test_a_forked_process_reconnects(clients):
    assert run_python("-c", FORK, clients["embedding"].target) == "0 True\n"


LOAD = """
import sys, hotrow, torch
for path in sys.argv[1:]:
    try:
        print(list(torch.export.load(path).module()(torch.tensor([1, 2])).shape))
    except ValueError as error:
        print(error)
"""


def test_a_private_key_is_in_no_graph_or_file(tmp_path):
    key, certificate = tmp_path / "both.key", tmp_path / "both.crt"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=both"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (config := tmp_path / "tls.yaml").write_text(
        "tls: {certificate: both.crt, key: both.key, ca: both.crt, client_auth: required}"
    )
    table, ids = torch.nn.Embedding(cases.ROWS, cases.DIM), torch.tensor([1, 2])
    chain = certificate.read_bytes() + key.read_bytes()
    by_path = hotrow.Tls(certificate, certificate, key, "both")
    as_bytes = hotrow.Tls(certificate, chain, key.read_bytes(), "both")
    secret = key.read_text().splitlines()[5]
    files = [tmp_path / "path.pt2", tmp_path / "bytes.pt2"]
    with serve(hotrow.export(table, tmp_path / "model"), "--config", config, tls=by_path) as client:
        for tls, file in zip((by_path, as_bytes), files, strict=True):
            remote = hotrow.remote(table, hotrow.Client(client.target, tls=tls, timeout=60))
            assert_same(pickle.loads(pickle.dumps(remote))(ids), table(ids))
            program = torch.export.export(remote, (ids,))
            torch.export.save(program, file)
            assert secret not in f"{remote}{program}{tls}"
            assert secret.encode() not in file.read_bytes()
            del remote
            gc.collect()
            assert_same(program.module()(ids), table(ids))
        loaded, refused = run_python("-c", LOAD, *files).splitlines()
    assert loaded == "[2, 8]"
    assert "a client that is given the key's path" in refused
