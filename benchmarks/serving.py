"""Times the whole server on one core, with the load generator on another.

peers: DLRM-v2 requests beside an echo server and FBGEMM behind Python or Triton, and then latency.
scaling: what an id costs with ten times the ids in a request, the tables or the connections.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import native
import torch
import triton_peer
from safetensors import safe_open
from servers import BUILD, GENERATOR_CORE, Figures, Server, hotrow_serving, serving, started
from turns import Ratio, print_table, take_turns

PRECISION = "int8"
DIM = 128
SKEW = 1.05
DLRM = ["--shape=dlrm", "--scale=0.04"]  # 1.1 GiB.
DLRM_IDS = 214  # In a sample.
CONCURRENCY = 16
OTHER = "other build"
# Requests are made beforehand, so that the generator keeps up. Their rows are far more than a
# CPU's caches hold.
REUSED_IDS = 6_000_000

Rounds = dict[str, list[Figures]]


def requests_of(ids: int, *flags: object) -> list[object]:
    return [f"--reuse={REUSED_IDS // ids}", *flags]


def dlrm_requests(samples: int) -> list[object]:
    return requests_of(samples * DLRM_IDS, "--workload=dlrm", f"--samples={samples}")


def rows_in(checkpoint: Path) -> list[int]:
    with safe_open(checkpoint, "pt") as file:
        return [file.get_slice(key).get_shape()[0] for key in sorted(file.keys())]


class DlrmIds:
    """Generates the load test's DLRM-v2 requests, for the baselines that it cannot send to."""

    def __init__(self, module: native.Module, rows: list[int]) -> None:
        self.module = module
        self.rows = rows
        self.bags = [module.dlrm_bag(table) for table in range(len(self.rows))]

    def lengths(self, samples: int) -> torch.Tensor:
        return torch.tensor(self.bags, dtype=torch.int32).repeat_interleave(samples)

    def draw(self, samples: int, as_one_table: bool = False) -> torch.Tensor:
        """Returns a matrix that has the ids of one request in each row."""
        count = REUSED_IDS // (samples * DLRM_IDS)
        firsts = itertools.accumulate(self.rows, initial=0)
        parts = [
            self.module.fresh_ids(rows, SKEW, count, samples * bag) + first * as_one_table
            for rows, bag, first in zip(self.rows, self.bags, firsts, strict=False)
        ]
        return torch.cat(parts, dim=1)


def time_touching(touch: Callable[[torch.Tensor], object], requests: torch.Tensor) -> Figures:
    start = time.perf_counter()
    touch(requests)
    seconds = (time.perf_counter() - start) / len(requests)
    return Figures(1 / seconds, 1e6 * seconds)


def print_peers(results: Mapping[int, Rounds]) -> None:
    def column(rounds: Rounds) -> dict[str, object]:
        cpu = {name: [each.cpu_us for each in side] for name, side in rounds.items()}
        rate = {name: [each.per_second for each in side] for name, side in rounds.items()}
        limit = [sum(pair) for pair in zip(cpu["echo"], cpu["touch-only"], strict=True)]
        busy = {
            n: statistics.median(f.per_second * f.cpu_us / 1e6 for f in rounds[n]) for n in rounds
        }
        idlest = min(busy, key=lambda name: busy[name])
        peers = [name for name in (OTHER, "Python", "Triton") if name in rounds]
        return {
            **{
                f"Requests a second: {n}": round(statistics.median(rate[n]))
                for n in ["hotrow", *peers]
            },
            **{f"hotrow's over {n}'s": Ratio.of(rate["hotrow"], rate[n]) for n in peers},
            **{f"CPU per request, us: {n}": f"{statistics.median(cpu[n]):.1f}" for n in cpu},
            "hotrow's over echo and touch-only": Ratio.of(cpu["hotrow"], limit),
            # Well under 100% would mean that the generator was the limit.
            "The least busy server": f"{busy[idlest]:.0%} ({idlest})",
        }

    columns = [column(rounds) for rounds in results.values()]
    rows = ([name, *(each[name] for each in columns)] for name in columns[0])
    print_table(["Samples in a request", *map(str, results)], rows)


def latency_rows(
    server: Server, peaks: Mapping[int, float], flags: argparse.Namespace
) -> Iterator[list[object]]:
    """Yields latencies at half of each peak rate, and at a quarter if the generator lags."""
    for samples, peak in peaks.items():
        for share in (0.5, 0.25):
            rate = round(peak * share)
            load = [f"--rate={rate}", f"--duration={2 * flags.seconds}s", "--warm-up=0.5s"]
            runs = [server.load_test(*load, *dlrm_requests(samples)) for _ in range(flags.rounds)]
            p50, p99 = ([run["latency_seconds"][key] for run in runs] for key in ("p50", "p99"))
            medians = (f"{1e3 * statistics.median(each):.2f}" for each in (p50, p99))
            errors = sum(run["errors"] for run in runs)
            warned = sum(run["bottleneck"] is not None for run in runs)
            yield [samples, f"{rate} ({share:.0%})", *medians, Ratio.of(p99, p50), errors, warned]
            if warned <= len(runs) / 2:
                break


def peers(folder: Path, flags: argparse.Namespace) -> None:
    checkpoint = folder / "model.safetensors"
    with ExitStack() as stack:
        hotrow = stack.enter_context(hotrow_serving(folder, PRECISION, *DLRM))
        commands: dict[str, list[object]] = {
            "echo": [BUILD / "benchmarks/echo_server"],
            "Python": [
                sys.executable,
                Path(__file__).with_name("python_server.py"),
                checkpoint,
                PRECISION,
            ],
        }
        servers = {"hotrow": hotrow}
        if flags.beside:
            servers[OTHER] = stack.enter_context(serving(folder / "hotrow.yaml", flags.beside))
        for name, command in commands.items():
            servers[name] = stack.enter_context(started([*command, hotrow.target]))
        for name in ("hotrow", "Python"):
            servers[name].load_test("--workload=dlrm", "--duration=0.3s", "--verify", checkpoint)
        if flags.triton:
            settings = {"CHECKPOINT": str(checkpoint), "PRECISION": PRECISION}
            triton = stack.enter_context(
                triton_peer.triton_serving(
                    flags.triton, folder, "triton_model", triton_peer.POOLED, settings
                )
            )
        module = native.Module()
        ids = DlrmIds(module, rows_in(checkpoint))
        touch = stack.enter_context(module.touch_only(PRECISION, DIM, sum(ids.rows), threads=1))
        os.sync()

        results = {}
        for samples in flags.samples:
            load = [f"--concurrency={CONCURRENCY}", *dlrm_requests(samples)]
            sides = {
                name: partial(server.saturate, flags.seconds, *load)
                for name, server in servers.items()
            }
            sides["touch-only"] = partial(
                time_touching, touch, ids.draw(samples, as_one_table=True)
            )
            if flags.triton:
                lengths = ids.lengths(samples)
                requests = [
                    triton_peer.infer_request(lengths=lengths, ids=each)
                    for each in ids.draw(samples)
                ]
                reply_bytes = 4 * DIM * len(lengths)
                sides["Triton"] = partial(
                    triton_peer.saturate, triton, requests, reply_bytes, flags.seconds, CONCURRENCY
                )
            results[samples] = take_turns(sides, flags.rounds)
        print_peers(results)

        peaks = {
            n: statistics.median(f.per_second for f in r["hotrow"]) for n, r in results.items()
        }
        headings = ["Samples", "Rate (of peak)", "p50, ms", "p99, ms", "p99 over p50", "Errors"]
        print_table([*headings, "Generator warnings"], latency_rows(hotrow, peaks, flags))


def scaling(folder: Path, flags: argparse.Namespace) -> None:
    def even(tables: int) -> Server:
        shape = [f"--tables={tables}", f"--rows={8_000_000 // tables}", f"--dim={DIM}"]
        return stack.enter_context(hotrow_serving(folder / str(tables), PRECISION, *shape))

    def side(tables: int = 10, samples: int = 40, connections: int = 8) -> Callable[[], Figures]:
        ids = tables * samples * 20
        load = requests_of(
            ids, f"--samples={samples}", f"--connections={connections}", "--concurrency=80"
        )

        def per_thousand_ids() -> Figures:
            figures = servers[tables].saturate(flags.seconds, *load)
            return Figures(figures.per_second, figures.cpu_us * 1000 / ids)

        return per_thousand_ids

    with ExitStack() as stack:
        servers = {tables: even(tables) for tables in (10, 100)}
        os.sync()
        sides = {
            "10 tables, 8,000 ids a request, 8 connections": side(),
            "80,000 ids a request": side(samples=400),
            "100 tables": side(tables=100, samples=4),
            "80 connections": side(connections=80),
        }
        cpu = {n: [f.cpu_us for f in each] for n, each in take_turns(sides, flags.rounds).items()}
    first = next(iter(cpu.values()))
    rows = ([n, f"{statistics.median(each):.1f}", Ratio.of(each, first)] for n, each in cpu.items())
    print_table(["", "CPU per id, ns", "Over the first"], rows)


def main() -> None:
    parts = {"peers": peers, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--samples", nargs="+", type=int, default=[1, 16, 200], help="per request")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each side")
    parser.add_argument("--seconds", type=float, default=1.5, help="in a turn")
    parser.add_argument("--triton", type=Path, help="where nvidia-pytriton is installed")
    parser.add_argument("--beside", type=Path, help="another hotrow program to compare with")
    flags = parser.parse_args()
    os.sched_setaffinity(0, {GENERATOR_CORE})
    torch.set_num_threads(1)
    for part in flags.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder), flags)


if __name__ == "__main__":
    main()
