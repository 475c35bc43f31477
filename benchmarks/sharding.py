"""Measures the cost of sharding, with all shards on one core and the load generator on another.

cost: the CPU time of all shards together for a DLRM-v2 request, and the bytes between them.
memory: the most that any of four shards holds, for many large tables and for one huge one.
"""

import argparse
import os
import statistics
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from servers import GENERATOR_CORE, synthesise
from serving import CONCURRENCY, PRECISION, dlrm_requests
from shards import cluster
from turns import Ratio, print_table, take_turns

LAYOUTS = [(1, "auto"), (2, "table"), (2, "auto"), (2, "row"), (2, "column")]
LAYOUTS += [(4, "table"), (4, "auto")]


def cost(folder: Path, flags: argparse.Namespace) -> None:
    synthesise(folder, PRECISION, "--shape=dlrm", "--scale=0.02")
    with ExitStack() as stack:
        clusters = {
            f"{count}, {sharding}": stack.enter_context(cluster(folder, count, sharding))
            for count, sharding in LAYOUTS
        }
        for each in clusters.values():
            each.load_test(0.3, "--workload=dlrm", "--verify", folder / "model.safetensors")
        os.sync()
        rows: list[list[object]] = []
        for samples in flags.samples:
            load = [f"--concurrency={CONCURRENCY}", *dlrm_requests(samples)]
            before = {name: (each.peer_bytes(), each.requests) for name, each in clusters.items()}
            sides = {
                n: partial(each.load_test, flags.seconds, *load) for n, each in clusters.items()
            }
            cpu = {
                n: [f.cpu_us for f in side] for n, side in take_turns(sides, flags.rounds).items()
            }
            for name, each in clusters.items():
                sent = (each.peer_bytes() - before[name][0]) / (each.requests - before[name][1])
                ratio = Ratio.of(cpu[name], next(iter(cpu.values())))
                median = round(statistics.median(cpu[name]))
                rows.append([samples, name, median, ratio, f"{sent / 1000:.0f}"])
    headings = ["Samples", "Shards", "CPU per request, us", "Over unsharded", "kB between shards"]
    print_table(headings, rows)


def memory(folder: Path, _flags: argparse.Namespace) -> None:
    rows, dim = 4_200_000, 128
    model_bytes = rows * dim * 4
    results = []
    for tables in (14, 1):
        synthesise(folder, "fp32", f"--tables={tables}", f"--rows={rows // tables}", f"--dim={dim}")
        with cluster(folder, 4, "auto") as four:
            four.load_test(1, "--verify", folder / "model.safetensors")
            peak = max(shard.memory("VmHWM") for shard in four.shards)
        results.append([tables, model_bytes >> 20, peak >> 20, f"{peak / model_bytes:.1%}"])
    print_table(["Tables", "Model, MiB", "Largest peak RSS, MiB", "Share"], results)


def main() -> None:
    parts = {"cost": cost, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--samples", nargs="+", type=int, default=[1, 16, 200], help="per request")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    parser.add_argument("--seconds", type=float, default=1, help="in a turn")
    flags = parser.parse_args()
    os.sched_setaffinity(0, {GENERATOR_CORE})
    for part in flags.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder), flags)


if __name__ == "__main__":
    main()
