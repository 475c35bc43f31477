"""Loads a server on one core at three times its capacity, with short and with long deadlines.

It fails if the server exceeds its limit of bytes in flight, or if a request fails for any reason
other than load shedding.
"""

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from servers import GENERATOR_CORE, Server, hotrow_serving
from turns import Ratio, print_table, take_turns

LIMIT = 64 << 20
# Wide rows make a request heavy for the server and light for the generator.
MODEL = ["--tables=2", "--rows=20000", "--dim=4096"]
REQUESTS = ["--samples=2", "--workload=uniform", "--reuse=500", "--warm-up=1s"]
NO_HOLDING_BACK = ["--concurrency=50000", "--connections=16"]
OFFERED = 3
TIMEOUTS = {"deadlines of 100 ms": "100ms", "deadlines of a minute": "60s"}
SHED = {"UNAVAILABLE", "DEADLINE_EXCEEDED"}


def load_and_watch(server: Server, *flags: object) -> dict[str, Any]:
    """Runs a load test, and returns its report with the peak of the bytes in flight added."""
    most = 0.0
    with ThreadPoolExecutor(1) as background:
        running = background.submit(server.load_test, *REQUESTS, *flags)
        while not running.done():
            most = max(most, server.metric("hotrow_in_flight_bytes"))
            time.sleep(0.25)
    report = running.result()
    # A generator that is short of CPU reports NOT_SENT, which is not the server's fault.
    statuses = {status for status in report["errors_by_status"] if status != "NOT_SENT"}
    if most > LIMIT or not statuses <= SHED:
        raise RuntimeError(f"{most} bytes in flight, and errors {report['errors_by_status']}")
    return report | {"in_flight": most}


def measure(server: Server, rounds: int, seconds: float, bag: int) -> None:
    run_with = partial(load_and_watch, server, f"--duration={seconds}s", f"--bag={bag}")
    loads = {"peak": ["--concurrency=16"]}
    trials = [run_with(*loads["peak"]) for _ in range(rounds)]
    # Take the best trial, so that a slow period on the machine does not reduce the overload.
    peak = max(trial["requests_per_second"] for trial in trials)
    for name, timeout in TIMEOUTS.items():
        loads[name] = [f"--rate={OFFERED * peak}", f"--timeout={timeout}", *NO_HOLDING_BACK]
    sides = {name: partial(run_with, *load) for name, load in loads.items()}
    runs = take_turns(sides, rounds)

    goodput = {name: [run["requests_per_second"] for run in each] for name, each in runs.items()}
    rows = (
        [
            name,
            round(statistics.median(run["requests"] / run["duration_seconds"] for run in each)),
            round(statistics.median(goodput[name])),
            Ratio.of(goodput[name], goodput["peak"]),
            *(
                sum(run["errors_by_status"].get(status, 0) for run in each)
                for status in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "NOT_SENT")
            ),
            f"{max(run['in_flight'] for run in each) / 2**20:.0f}",
        ]
        for name, each in runs.items()
    )
    headings = ["", "Offered a second", "Answered", "Over peak", "Refused", "Late", "Not sent"]
    print_table([*headings, "In flight, MiB"], rows)
    tables, peak_rss = server.metric("hotrow_memory_bytes"), server.memory("VmHWM")
    print(f"\nPeak RSS beyond the tables: {(peak_rss - tables) / 2**20:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    parser.add_argument("--seconds", type=float, default=4, help="in a turn")
    parser.add_argument("--bag", type=int, default=400, help="ids in each of a request's 4 bags")
    flags = parser.parse_args()
    os.sched_setaffinity(0, {GENERATOR_CORE})
    settings = f"limits: {{max_in_flight_size: {LIMIT}}}\nslow_request_log: off"
    with (
        tempfile.TemporaryDirectory() as folder,
        hotrow_serving(Path(folder), "int8", *MODEL, settings=settings) as server,
    ):
        measure(server, flags.rounds, flags.seconds, flags.bag)


if __name__ == "__main__":
    main()
