"""Measures how new versions and deltas affect a server on one core, under a verified load.

Periods with and without updates alternate. It fails if a request fails or an answer is wrong.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file
from servers import GENERATOR_CORE, HOTROW, Server, serving, synthesise
from turns import Ratio, print_table, take_turns

ROWS, DIM = 200_000, 128
PLACEMENTS = {"t0": "resident", "t1": "mapped", "t2": "cached", "t3": "cached"}
DELTAS_PER_VERSION, ROWS_PER_DELTA = 20, 100
SECONDS_PER_VERSION = 1.0
LOAD = ["--rate=1000", "--samples=16", "--warm-up=0", "--max-errors=0", "--verify-samples=200"]


class Publisher:
    """Publishes by linking files that it made beforehand, so as not to slow the load generator."""

    def __init__(self, folder: Path) -> None:
        self.versions = folder / "versions"
        self.published = self.deltas = 0
        self.checkpoints = [folder / f"{seed}.safetensors" for seed in (1, 2, 3)]
        for path in self.checkpoints:
            synthesise(folder, "int8", f"--rows={ROWS}", f"--dim={DIM}", f"--seed={path.stem}")
            pack = [HOTROW, "pack", "--config", folder / "hotrow.yaml", "--output", path]
            subprocess.run(list(map(str, pack)), check=True, capture_output=True)
        random = np.random.default_rng(1)
        self.changes = [folder / f"delta{n}" for n in range(DELTAS_PER_VERSION)]
        for path in self.changes:
            ids = random.integers(ROWS, size=ROWS_PER_DELTA)
            rows = random.random((ROWS_PER_DELTA, DIM), np.float32)
            parts: dict[str, Any] = {"ids": ids, "rows": rows}
            save_file({f"{t}.{key}": part for t in PLACEMENTS for key, part in parts.items()}, path)

    def add_version(self) -> Path:
        self.published += 1
        version = self.versions / str(self.published)
        (version / "deltas").mkdir(parents=True)
        (version / "model.safetensors").hardlink_to(self.checkpoints[self.published % 3])
        (version / "READY").touch()
        return version

    def churn(self, versions: int) -> None:
        for _ in range(versions):
            version = self.add_version()
            for number, change in enumerate(self.changes, 1):
                time.sleep(SECONDS_PER_VERSION / DELTAS_PER_VERSION)
                (version / "deltas" / f"{number}.safetensors").hardlink_to(change)
                self.deltas += 1


def await_updates(server: Server, publisher: Publisher) -> None:
    server.await_metric("hotrow_model_version", publisher.published)
    server.await_metric("hotrow_last_delta", DELTAS_PER_VERSION)
    time.sleep(0.5)  # Wait for the retired version to be freed.


def measure(folder: Path, rounds: int, swaps: int) -> None:
    publisher = Publisher(folder)
    publisher.add_version()
    tables = ", ".join(f"{{name: {t}, placement: {place}}}" for t, place in PLACEMENTS.items())
    config = folder / "updates.yaml"
    config.write_text(
        f"poll_interval: 50ms\nmodels: [{{name: m, checkpoint: versions, tables: [{tables}]}}]"
    )
    os.sync()

    with serving(config) as server, ThreadPoolExecutor(1) as background:

        def spell(updating: bool, versions: int) -> dict[str, Any]:
            churning = background.submit(publisher.churn, versions if updating else 0)
            duration = f"--duration={versions * SECONDS_PER_VERSION}s"
            report = server.load_test(duration, *LOAD, "--verify", publisher.versions)
            churning.result()
            await_updates(server, publisher)
            return report | {"rss": server.memory("RssAnon")}

        level = spell(True, 3)["rss"]
        versions_before, deltas_before = publisher.published, publisher.deltas
        sides = {"steady": partial(spell, False, swaps), "updating": partial(spell, True, swaps)}
        runs = take_turns(sides, rounds)
        last = server.memory("RssAnon")

    p99 = {name: [run["latency_seconds"]["p99"] for run in each] for name, each in runs.items()}
    rows = (
        [
            name,
            sum(run["requests"] for run in each),
            sum(run["errors"] for run in each),
            sum(run["verified"]["checked"] for run in each),
            sum(run["verified"]["wrong"] for run in each),
            f"{1e3 * statistics.median(p99[name]):.2f}",
            f"{statistics.mean(run['server']['hit_ratio'] for run in each):.1%}",
        ]
        for name, each in runs.items()
    )
    print_table(["", "Requests", "Failed", "Verified", "Wrong", "p99, ms", "Hit ratio"], rows)
    swapped, applied = publisher.published - versions_before, publisher.deltas - deltas_before
    print(f"\n{swapped} swaps and {applied} deltas")
    print(f"p99 while updating, over steady: {Ratio.of(p99['updating'], p99['steady'])}")
    print(f"RSS less mapped files: {level >> 20} MiB before, {last >> 20} MiB after")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    parser.add_argument("--swaps", type=int, default=10, help="in a turn")
    flags = parser.parse_args()
    os.sched_setaffinity(0, {GENERATOR_CORE})
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), flags.rounds, flags.swaps)


if __name__ == "__main__":
    main()
