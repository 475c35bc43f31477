"""Keyed tables that grow in real servers: on shards, for scores, and when memory runs out."""

import contextlib
import json
import re
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from ports import reserved_address
from processes import Server, eventually, pack
from safetensors.numpy import save_file
from serving import BUILD

import hotrow

DIM = 128
CONFIG = """
poll_interval: 10ms
models:
  - name: m
    checkpoint: versions
    tables: [{{name: t, id_map: keys, id_tensor: keys, {settings}}}]
"""


def rows_of(keys):
    return np.repeat(np.asarray(keys, "f4")[:, None], DIM, axis=1)


def publish(folder, keys, settings="unknown_ids: zero"):
    (version := folder / "versions/1").mkdir(parents=True)
    save_file({"t": rows_of(keys), "keys": np.asarray(keys)}, version / "model.safetensors")
    (version / "READY").touch()
    (config := folder / "hotrow.yaml").write_text(CONFIG.format(settings=settings))
    return config


def change(folder, keys, deletes=()):
    deletes = {"t": np.asarray(deletes, "i8")}
    return hotrow.publish_delta(
        {"t": (keys, rows_of(keys))}, folder / "versions", 1, deletes=deletes
    )


def inspect(config):
    command = [BUILD / "hotrow", "inspect", f"--config={config}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@contextlib.contextmanager
def shards(config, count, device="cpu"):
    with contextlib.ExitStack() as stack:
        addresses = [stack.enter_context(reserved_address()) for _ in range(count)]
        config.write_text(f"{config.read_text()}shards: {addresses}\n")
        servers = [
            stack.enter_context(Server(config, f"--shard={i}", address=address, device=device))
            for i, address in enumerate(addresses)
        ]
        for server in servers:
            eventually(server.is_ready)
        for server in servers:
            server.client.wait_for(1, 0)
        yield servers, addresses


def test_each_of_four_shards_holds_a_quarter_of_the_keys_as_inspect_says(tmp_path):
    keys = np.arange(40_000) * 4
    config = publish(tmp_path, keys, "unknown_ids: error")
    with shards(config, 4) as (servers, _):
        report = inspect(config)
        assert re.search(r"t +row, by key +0, 1, 2, 3", report)
        whole = 1024 * float(re.search(r"id maps: (\S+) KiB", report)[1])
        counted = [1024 * float(size) for size in re.findall(r"% +(\S+) KiB\n", report)]
        held = [server.metric("key_map_bytes") for server in servers]
        assert held == pytest.approx(counted, rel=0.05)
        assert max(held) < 0.3 * whole

        servers[0].client.wait_for(1, change(tmp_path, keys + 1, deletes=keys[::2]))
        assert sum(server.metric("keys") for server in servers) == 60_000
        left = np.concatenate([keys + 1, keys[1::2]])
        assert (servers[1].client.lookup({"t": left[:, None]})["t"] == rows_of(left)).all()
        with pytest.raises(hotrow.RpcError, match="id 8, at position 1, is not a key of table 't'"):
            servers[2].client.lookup({"t": [[1, 8, 16, 24, 32, 40]]})
        assert [server.metric("unknown_ids_total") for server in servers] == [0, 0, 5, 0]

        assert "deltas from 1 on" in inspect(config)
        assert pack("--config", config, "--fold").returncode == 0
        assert re.search(r"t +60001 +128 ", inspect(config))  # Its first row stays, with no key.


@pytest.mark.parametrize(("device", "count"), [("cpu", 2), ("emulator32", 1), ("emulator64", 2)])
def test_scores_use_new_keys_and_not_deleted_ones(tmp_path, device, count):
    config = publish(tmp_path, [5, 6])
    rows = helper.make_tensor_value_info("t", TensorProto.FLOAT, ["n", DIM])
    total = helper.make_tensor_value_info("output", TensorProto.FLOAT, ["n", 1])
    node = helper.make_node("ReduceMax", ["t"], ["output"], axes=[1])
    graph = helper.make_graph([node], "largest", [rows], [total])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    onnx.save(model, tmp_path / "versions/1/dense.onnx")
    with shards(config, count, device) as (servers, _):
        client, bags = servers[0].client, {"t": [[5], [6], [7, 8], [900]]}
        assert client.score(bags)["output"].ravel().tolist() == [5, 6, 0, 0]
        client.wait_for(1, change(tmp_path, range(7, 1000), deletes=[5]))
        assert client.score(bags)["output"].ravel().tolist() == [0, 6, 15, 900]


@pytest.mark.parametrize("policy", ["zero", "last_row"])
def test_the_load_test_verifies_keys_that_come_and_go_and_catches_a_lost_delete(tmp_path, policy):
    config = publish(tmp_path, range(1, 21), f"unknown_ids: {policy}, precision: int8")
    random = np.random.default_rng(1)
    bags = random.integers(1, 60, (200, 3))
    np.savetxt(trace := tmp_path / "trace.csv", bags, "%d", header="t", comments="")
    with shards(config, 2) as (servers, addresses):
        command = [BUILD / "hotrow", "loadtest", f"--target={addresses[0]}", f"--trace={trace}"]
        command += ["--duration=1s", "--warm-up=0", "--rate=300", "--max-errors=0", "--json=-"]
        with subprocess.Popen([*command, f"--verify={config}"], stdout=subprocess.PIPE) as load:
            for _ in range(40):
                keys = random.permutation(np.arange(1, 60))
                change(tmp_path, keys[:10], deletes=keys[10:25])
                time.sleep(0.02)
            report = json.loads(load.communicate()[0])
        assert (load.returncode, report["verified"]["wrong"]) == (0, 0)
        assert report["verified"]["checked"] > 0

        for key in (70, 71):
            servers[0].client.wait_for(1, change(tmp_path, [key]))
            assert pack("--config", config, "--fold", "--prune").returncode == 0
        assert not (tmp_path / "versions/1/deltas/1.safetensors").exists()
        subprocess.run([*command, f"--verify={config}"], check=True)

        # The verifier's folder has deletes that the servers' lacks.
        subprocess.run(["cp", "-r", tmp_path, other := tmp_path.with_suffix(".other")], check=True)
        change(other, [100], deletes=range(1, 60))
        servers[0].client.wait_for(1, change(tmp_path, [100]))
        verify = f"--verify={other / config.name}"
        wrong = subprocess.run([*command, verify], capture_output=True)
        assert json.loads(wrong.stdout)["verified"]["wrong"] > 0


def test_a_delta_that_the_system_has_no_memory_for_waits_and_loses_nothing(tmp_path):
    with Server(publish(tmp_path, [1, 2]), "--threads=1") as server:
        eventually(server.is_ready)
        server.client.wait_for(1, change(tmp_path, [3]))
        assert server.metric("waiting_delta_bytes") == 0
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        limit = 1024 * int(re.search(r"VmData:\s+(\d+)", status)[1]) + (64 << 20)
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit, resource.RLIM_INFINITY))
        change(tmp_path, np.arange(10, 300_010), deletes=[1])
        last = change(tmp_path, [4])
        assert eventually(lambda: server.metric("waiting_delta_bytes")) > 300_000 * DIM * 4
        bags = {"t": [[1], [4], [299_999]]}
        assert server.client.lookup(bags)["t"][:, 0].tolist() == [1, 0, 0]

        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
        server.client.wait_for(1, last)
        assert server.client.lookup(bags)["t"][:, 0].tolist() == [0, 4, 299_999]
        assert eventually(lambda: server.metric("waiting_delta_bytes") == 0)
        assert server.log().count("delta refused") == 1
