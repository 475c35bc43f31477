"""Writers and servers that are killed, and disks that are full, never lead to a wrong answer."""

import contextlib
import multiprocessing
import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from serving import BUILD, serve

import hotrow

ROWS, DIM = 200_000, 64
PROBES = np.arange(0, ROWS, 997)
LISTEN = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]
CONFIG = """
poll_interval: 10ms
models:
  - name: m
    checkpoint: versions
    cache: {{size: 50%, state_file: "{state}", save_interval: 1ms}}
    tables: [{{name: t, pooling: none, placement: cached}}]
"""


def write_config(folder, state="state"):
    (folder / "c.yaml").write_text(CONFIG.format(state=state))
    return folder / "c.yaml"


@pytest.fixture
def versions(tmp_path):
    """Version 1, in which every element of a row is the row's number."""
    rows = np.repeat(np.arange(ROWS, dtype=np.float32)[:, None], DIM, axis=1)
    (tmp_path / "versions" / "1").mkdir(parents=True)
    save_file({"t": rows}, tmp_path / "versions" / "1" / "model.safetensors")
    (tmp_path / "versions" / "1" / "READY").touch()
    return tmp_path / "versions"


def add_delta(versions, number):
    """It makes each probe's row `number` more than it was at first."""
    rows = np.repeat((PROBES + number).astype(np.float32)[:, None], DIM, axis=1)
    assert hotrow.publish_delta({"t": (PROBES, rows)}, versions, 1) == number


def count_deltas(versions):
    return len(list((versions / "1" / "deltas").glob("[0-9]*.safetensors")))


def add_deltas(versions):
    for number in range(count_deltas(versions) + 1, 10_000):
        add_delta(versions, number)


def assert_next_start_is_right(config, offset):
    with serve("--config", config) as client:
        rows = client.lookup({"t": [PROBES]})["t"]
    assert (rows == (PROBES + offset)[:, None]).all()


def kill_soon(seconds, *arguments):
    """Returns whether it was still running."""
    command = [BUILD / "hotrow", *arguments]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        time.sleep(seconds)
        process.kill()
    return process.returncode == -signal.SIGKILL


def test_a_server_killed_while_it_loads_replays_or_saves_starts_again(versions):
    config = write_config(versions.parent)
    for number in range(1, 51):
        add_delta(versions, number)
    assert_next_start_is_right(config, 50)
    for seconds in np.geomspace(0.005, 0.5, 12):
        assert kill_soon(seconds, "serve", "--config", config, *LISTEN)
        assert_next_start_is_right(config, 50)


def test_a_killed_pack_publishes_all_of_a_version_or_nothing(versions):
    add_delta(versions, 1)
    killed = 0
    for seconds in np.geomspace(0.01, 0.4, 10):
        killed += kill_soon(seconds, "pack", versions, "--model-version=1", "--output", versions)
        assert_next_start_is_right(write_config(versions.parent), 1)
    assert killed > 0


def test_a_killed_writer_leaves_whole_deltas_with_no_gap(versions):
    pause = random.Random(1)
    for _ in range(5):
        before = count_deltas(versions)
        writer = multiprocessing.get_context("fork").Process(target=add_deltas, args=[versions])
        writer.start()
        while count_deltas(versions) == before and writer.is_alive():
            time.sleep(0.001)
        time.sleep(pause.uniform(0, 0.02))
        writer.kill()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
    assert_next_start_is_right(write_config(versions.parent), count_deltas(versions))


@contextlib.contextmanager
def small_disk(folder, size):
    """A file system in a mount namespace of its own, which is reached through /proc."""
    folder.mkdir()
    script = f'mount -t tmpfs -o size={size} small "$0" && echo mounted && read -r _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"mounted\n":
            pytest.skip("this user cannot make a mount namespace")
        yield Path(f"/proc/{holder.pid}/root{folder}")


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(100 << 20))


def test_a_full_disk_is_named_and_loses_nothing(versions, tmp_path):
    with small_disk(tmp_path / "disk", "60m") as disk:
        assert hotrow.publish_version(versions / "1" / "model.safetensors", disk / "versions") == 1
        add_delta(disk / "versions", 1)
        config = write_config(disk)
        assert_next_start_is_right(config, 1)
        state = (disk / "state").read_bytes()
        fill(disk)

        with pytest.raises(OSError, match="No space"):
            add_delta(disk / "versions", 2)
        with pytest.raises(OSError, match="No space"):
            hotrow.publish_version(versions / "1" / "model.safetensors", disk / "versions")
        pack = [BUILD / "hotrow", "pack", disk / "versions", "--output", disk / "versions"]
        refused = subprocess.run(pack, capture_output=True, text=True, check=False)
        assert refused.returncode == 1
        assert "free" in refused.stderr or "No space" in refused.stderr

        assert_next_start_is_right(config, 1)
        assert (disk / "state").read_bytes() == state
        assert [path.parent.name for path in disk.glob("versions/*/READY")] == ["1"]
        assert not list(disk.rglob("*.partial"))
