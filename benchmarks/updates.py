"""Measures how deltas, folds and new versions affect a server on one core, under a verified load.

Steady periods alternate with ones that have deltas, and either folds or new versions. It fails if a
request fails or an answer is wrong.
"""

import argparse
import os
import shutil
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
DELTAS_PER_SECOND, ROWS_PER_DELTA = 20, 100
# Each kind of period that has deltas, and the seconds between its folds. 0 is for new versions.
FOLD_INTERVALS = {"a fold every 5 s": 5, "a fold every second": 1, "a version every second": 0}
LOAD = ["--rate=1000", "--samples=16", "--warm-up=0", "--max-errors=0", "--verify-samples=200"]


class Publisher:
    """Publishes files that it made beforehand, so as not to slow the load generator."""

    def __init__(self, folder: Path) -> None:
        self.versions = folder / "versions"
        self.config = folder / "updates.yaml"
        self.published = self.deltas = self.last_delta = self.folds = 0
        self.checkpoints = [folder / f"{seed}.safetensors" for seed in (1, 2, 3)]
        for path in self.checkpoints:
            synthesise(folder, "int8", f"--rows={ROWS}", f"--dim={DIM}", f"--seed={path.stem}")
            pack = [HOTROW, "pack", "--config", folder / "hotrow.yaml", "--output", path]
            subprocess.run(list(map(str, pack)), check=True, capture_output=True)
        random = np.random.default_rng(1)
        self.changes = [folder / f"delta{n}" for n in range(DELTAS_PER_SECOND)]
        for path in self.changes:
            ids = random.integers(ROWS, size=ROWS_PER_DELTA)
            rows = random.random((ROWS_PER_DELTA, DIM), np.float32)
            parts: dict[str, Any] = {"ids": ids, "rows": rows}
            save_file({f"{t}.{key}": part for t in PLACEMENTS for key, part in parts.items()}, path)

    def add_version(self) -> None:
        self.published += 1
        self.last_delta = 0
        version = self.versions / str(self.published)
        (version / "deltas").mkdir(parents=True)
        (version / "model.safetensors").hardlink_to(self.checkpoints[self.published % 3])
        (version / "READY").touch()

    def churn(self, seconds: int, fold_interval: int) -> None:
        """Publishes deltas, and folds them when that is due, unless a fold is still running."""
        folding: subprocess.Popen[bytes] | None = None
        for second in range(seconds):
            if not fold_interval:
                self.add_version()
            for change in self.changes:
                time.sleep(1 / DELTAS_PER_SECOND)
                self.deltas += 1
                self.last_delta += 1
                name = f"{self.published}/deltas/{self.last_delta}.safetensors"
                shutil.copy(change, staged := self.versions / ".delta")
                staged.rename(self.versions / name)
            if fold_interval and second % fold_interval == 0:
                folding = self._fold_after(folding)
        if folding and folding.wait() != 0:
            raise SystemExit("a fold failed")

    def _fold_after(self, previous: subprocess.Popen[bytes] | None) -> subprocess.Popen[bytes]:
        if previous and previous.poll() != 0:
            return previous
        self.folds += 1
        fold = [
            HOTROW,
            "pack",
            "--config",
            self.config,
            "--fold",
            f"--model-version={self.published}",
        ]
        return subprocess.Popen(list(map(str, fold)), stdout=subprocess.DEVNULL)


def await_updates(server: Server, publisher: Publisher) -> None:
    server.await_metric("hotrow_model_version", publisher.published)
    server.await_metric("hotrow_last_delta", publisher.last_delta)
    time.sleep(0.5)  # Wait for the retired version to be freed.


def measure(folder: Path, rounds: int, turn_seconds: int) -> None:
    publisher = Publisher(folder)
    publisher.add_version()
    tables = ", ".join(f"{{name: {t}, placement: {place}}}" for t, place in PLACEMENTS.items())
    publisher.config.write_text(
        f"poll_interval: 50ms\nmodels: [{{name: m, checkpoint: versions, tables: [{tables}]}}]"
    )
    os.sync()

    with serving(publisher.config) as server, ThreadPoolExecutor(1) as background:

        def spell(kind: str, seconds: int) -> dict[str, Any]:
            updating = 0 if kind == "steady" else seconds
            churning = background.submit(publisher.churn, updating, FOLD_INTERVALS.get(kind, 0))
            duration = f"--duration={seconds}s"
            report = server.load_test(duration, *LOAD, "--verify", publisher.versions)
            churning.result()
            await_updates(server, publisher)
            return report | {"rss": server.memory("RssAnon")}

        level = spell("a version every second", 3)["rss"]
        versions_before, deltas_before = publisher.published, publisher.deltas
        sides = {kind: partial(spell, kind, turn_seconds) for kind in ("steady", *FOLD_INTERVALS)}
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
    print(f"\n{swapped} new versions, {publisher.folds} folds and {applied} deltas")
    for kind in FOLD_INTERVALS:
        print(f"p99 with deltas and {kind}, over steady: {Ratio.of(p99[kind], p99['steady'])}")
    print(f"RSS less mapped files: {level >> 20} MiB before, {last >> 20} MiB after")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    parser.add_argument("--seconds", type=int, default=10, help="seconds in a turn")
    flags = parser.parse_args()
    os.sched_setaffinity(0, {GENERATOR_CORE})
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), flags.rounds, flags.seconds)


if __name__ == "__main__":
    main()
