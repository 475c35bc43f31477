"""Measures a keyed table of int8 x 128 as it grows tenfold under load, and as its keys change.

It then compares the table's lookups with those by row number, and its key map with four shards'.
It fails if a request fails or a row is wrong.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from native import Lookup, Module
from numpy.typing import NDArray
from safetensors.numpy import save_file
from servers import GENERATOR_CORE, HOTROW, SERVER_CORE, Server, serving
from shards import cluster
from turns import Ratio, in_turn, print_table, take_turns

import hotrow

DIM = 128
STEPS = 10  # The table ends with this many times the keys that it starts with.
DELTAS_PER_STEP = 10
TURN_SECONDS = 4
LOAD = ["--rate=1000", "--samples=16", "--warm-up=0", "--max-errors=0"]
CONFIG = """models:
  - name: m
    checkpoint: {checkpoint}
    tables: [{{name: t, precision: int8, id_map: keys, id_tensor: keys}}]
"""
PATTERNS = np.random.default_rng(1).random((4099, DIM), np.float32)

Keys = NDArray[np.int64]


def keys_numbered(first: int, end: int) -> Keys:
    """Returns distinct keys that are spread over 62 bits."""
    return np.arange(first, end) * 0x1E37_79B9_7F4A_7C15 & (2**62 - 1)


def rows_of(keys: Keys, dtype: str = "f4") -> NDArray[Any]:
    return PATTERNS.astype(dtype)[keys % len(PATTERNS)]


class Table:
    """A version whose deltas are written beforehand, so as not to slow the load generator."""

    def __init__(self, folder: Path, step: int) -> None:
        self.folder, self.step = folder, step
        self.config = folder / "versions.yaml"
        self.last_delta = 0
        self.keys = keys_numbered(0, step)
        self._made = step
        self._staged: list[Path] = []
        (version := folder / "versions/1").mkdir(parents=True)
        (version / "deltas").mkdir()
        save_file({"t": rows_of(self.keys), "keys": self.keys}, version / "model.safetensors")
        (version / "READY").touch()
        self.config.write_text(CONFIG.format(checkpoint="versions"))
        # The load asks for the first keys, which are never deleted.
        bags = np.random.default_rng(2).choice(self.keys, (100_000, 20))
        np.savetxt(folder / "trace.csv", bags, "%d", header="t", comments="")

    def stage_inserts(self) -> None:
        for _ in range(DELTAS_PER_STEP):
            new = self._new_keys(self.step // DELTAS_PER_STEP)
            self.keys = np.concatenate([self.keys, new])
            self._stage({"t.ids": new, "t.rows": rows_of(new)})

    def stage_replacement_of_half(self) -> None:
        random = np.random.default_rng(self._made)
        places = self.step + random.permutation(len(self.keys) - self.step)[: len(self.keys) // 2]
        for some in np.array_split(places, DELTAS_PER_STEP):
            new = self._new_keys(len(some))
            self._stage({"t.deletes": self.keys[some], "t.ids": new, "t.rows": rows_of(new, "f2")})
            self.keys[some] = new

    def publish(self, server: Server) -> float:
        """Returns the seconds until the server has applied what was staged, with its poll."""
        began = time.monotonic()
        for path in self._staged:
            self.last_delta += 1
            path.rename(self.folder / f"versions/1/deltas/{self.last_delta}.safetensors")
        self._staged.clear()
        with hotrow.Client(server.target) as client:  # Reading the metrics would slow the load.
            while client.describe().models[0].delta < self.last_delta:
                if time.monotonic() > began + 120:
                    raise SystemExit("the server did not apply the deltas")
                time.sleep(0.1)
        return time.monotonic() - began

    def check(self, server: Server) -> None:
        keys = np.random.default_rng(3).choice(self.keys, 50_000)
        with hotrow.Client(server.target) as client:
            served = client.lookup({"t": keys[:, None]})["t"]
        if np.abs(served - rows_of(keys)).max() > 0.004:  # Half a step of int8, and rounding.
            raise SystemExit("a row is wrong")
        if server.metric("hotrow_keys") != len(self.keys):
            raise SystemExit("the server has another number of keys")

    def _new_keys(self, count: int) -> Keys:
        self._made += count
        return keys_numbered(self._made - count, self._made)

    def _stage(self, tensors: dict[str, Any]) -> None:
        self._staged.append(self.folder / f"staged{len(self._staged)}")
        save_file(tensors, self._staged[-1])


def p99_of(server: Server, table: Table) -> float:
    trace = f"--trace={table.folder / 'trace.csv'}"
    report = server.load_test(f"--duration={TURN_SECONDS}s", trace, *LOAD)
    return float(report["latency_seconds"]["p99"])


def measure_changes(server: Server, table: Table, kind: str, rounds: int) -> list[object]:
    """Alternates steady turns with ones in which deltas arrive. Returns a row of the report."""
    grows = kind == "Growing"
    p99: dict[str, list[float]] = {"steady": [], "changing": []}
    seconds, memory = [], []
    for round_number in range(rounds):
        table.stage_inserts() if grows else table.stage_replacement_of_half()
        os.sync()
        for side in in_turn(p99, round_number):
            with ThreadPoolExecutor(1) as background:
                load = background.submit(p99_of, server, table)
                if side == "changing":
                    time.sleep(0.5)  # The load generator is reading its trace.
                    seconds.append(table.publish(server))
                p99[side].append(load.result())
        memory.append(server.memory() >> 20)
    table.check(server)
    inserts = table.step if grows else len(table.keys) // 2
    return [
        kind,
        f"{inserts * rounds / sum(seconds):,.0f}",
        f"{inserts / max(seconds):,.0f}",
        f"{1e3 * statistics.median(p99['changing']):.2f}",
        Ratio.of(p99["changing"], p99["steady"]),
        " ".join(map(str, memory)),
    ]


def pack(config: Path, output: Path) -> Path:
    command = [HOTROW, "pack", f"--config={config}", f"--output={output}"]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return output


def measure_growth(table: Table, rounds: int, cores: list[int]) -> Path:
    """Returns a packed file with the keys that the table ends with."""
    with serving(table.config, cores=cores) as server:
        rows = [measure_changes(server, table, "Growing", STEPS - 1)]
        grown = server.memory()
        rows.append(measure_changes(server, table, "Replacing half", rounds))
        replaced, peak = server.memory(), server.memory("VmHWM")
    print_table(["", "Inserts/s", "Slowest round", "p99, ms", "Over steady", "RSS, MiB"], rows)

    packed = pack(table.config, table.folder / "keyed.safetensors")
    (config := table.folder / "hotrow.yaml").write_text(CONFIG.format(checkpoint=packed.name))
    with serving(config, cores=cores) as server:
        p99_of(server, table)
        table.check(server)
        fresh, key_map = server.memory(), server.metric("hotrow_key_map_bytes")
    print(f"\nA fresh load of {len(table.keys):,} keys has an RSS of {fresh >> 20} MiB")
    print(f"Over that: grown {grown / fresh:.2f}, replaced {replaced / fresh:.2f}, ", end="")
    print(f"peak {peak / fresh:.2f}")

    with cluster(table.folder, 4, "auto") as four:
        shares = [shard.metric("hotrow_key_map_bytes") / key_map for shard in four.shards]
    print(f"The key map takes {key_map / len(table.keys):.1f} bytes a key")
    print(f"Four shards hold {', '.join(f'{share:.1%}' for share in shares)} of it")
    return packed


def seconds_for(lookup: Lookup, ids_of_rows: Keys, bag: int, ids: int) -> float:
    """Times lookups of about a million uniformly random ids, `ids` at a time."""
    rows = np.random.default_rng().integers(len(ids_of_rows), size=(2**20 // ids, ids))
    batches = list(torch.from_numpy(ids_of_rows[rows]))
    lengths = torch.full((ids // bag,), bag, dtype=torch.int32)
    began = time.perf_counter()
    for batch in batches:
        lookup(lengths, batch, None, None)
    return (time.perf_counter() - began) / rows.size


def measure_lookups(table: Table, keyed: Path) -> None:
    """Calls the engine directly, since gRPC's cost would hide most of the difference."""
    config = table.folder / "by_row.yaml"
    config.write_text(
        f"models: [{{name: m, checkpoint: {keyed.name}, tables: [{{name: t, id_map: none}}]}}]"
    )
    files = {"key": keyed, "row": pack(config, table.folder / "by_row.safetensors")}
    ids = {"key": table.keys, "row": np.arange(len(table.keys))}
    os.sync()
    rows = []
    for cores in ({SERVER_CORE}, {SERVER_CORE, GENERATOR_CORE}):
        os.sched_setaffinity(0, cores)
        with ExitStack() as stack:
            lookups = {
                side: stack.enter_context(Module().hotrow(file, "int8", "float32", len(cores)))
                for side, file in files.items()
            }
            for bag, bags in [(1, 4096), (20, 16), (20, 2048), (100, 512)]:
                sides = {
                    side: partial(seconds_for, lookup, ids[side], bag, bag * bags)
                    for side, lookup in lookups.items()
                }
                times = take_turns(sides, 21)
                each = [f"{1e9 * statistics.median(times[side]):.1f}" for side in sides]
                rows.append([len(cores), bags, bag, *each, Ratio.of(times["key"], times["row"])])
    print_table(["Threads", "Bags", "Ids in each", "By key, ns", "By row, ns", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=1_000_000, help="keys at the start")
    parser.add_argument("--rounds", type=int, default=10, help="times that half are replaced")
    parser.add_argument("--one-core", action="store_true", help="keep the server to one core")
    flags = parser.parse_args()
    os.sched_setaffinity(0, {GENERATOR_CORE})
    with tempfile.TemporaryDirectory() as folder:
        table = Table(Path(folder), flags.keys)
        cores = [SERVER_CORE] if flags.one_core else [SERVER_CORE, GENERATOR_CORE]
        measure_lookups(table, measure_growth(table, flags.rounds, cores))


if __name__ == "__main__":
    main()
