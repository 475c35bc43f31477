"""Runs every kind of misbehaving client at once against a server with few descriptors, a cap on its
memory and a log that nobody reads.

It fails if the server dies or does not stop, if its RSS passes what the manual allows, or if a good
client's call is neither answered rightly nor refused within its deadline.
"""

import argparse
import json
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from http.client import IncompleteRead
from multiprocessing.synchronize import Event
from pathlib import Path
from urllib.error import URLError

from servers import HOTROW
from turns import print_table

import hotrow
from faults import misbehaviour as bad
from faults.http2 import DESCRIBE, WATCH
from faults.model import Outcomes, calling, open_channel, own_client, repeating, write_costly_config
from faults.process import running, wait_until

MIB = 1 << 20
IN_FLIGHT_BYTES = 64 * MIB
FIXED_BYTES = 512 * MIB  # What docs/operations.md adds to that limit.
# The cap is on writable mappings, so it also counts whole stacks and the heap's free pages.
CAP_BYTES = 2048 * MIB
DESCRIPTORS = 256
REFUSALS = ("UNAVAILABLE", "RESOURCE_EXHAUSTED", "CANCELLED")


def misbehave(target: str, metrics: str, stop: Event) -> None:
    def holding(begin: Callable[[], AbstractContextManager[None]]) -> Callable[[], None]:
        def deed() -> None:
            with suppress(OSError), begin():
                stop.wait(5)

        return deed

    def sending(lookup: Callable[[hotrow.Client], object]) -> Callable[[], None]:
        def deed() -> None:
            with suppress(hotrow.RpcError), hotrow.Client(target, timeout=20) as client:
                lookup(client)
            stop.wait(1)

        return deed

    holds: list[Callable[[], AbstractContextManager[None]]] = [
        partial(bad.idle_grpc_connections, target, 300),
        partial(bad.idle_connections, metrics, 100, b"GET /metr"),
        partial(bad.calls_without_requests, target, 50_000),
        partial(bad.unread_replies, target, 2_000, DESCRIBE),
        partial(bad.unread_replies, target, 5_000, WATCH),
        partial(bad.stalled_reader, target),
        partial(bad.unfinished_requests, target, 8, 60 * MIB),
        partial(bad.unfinished_requests, target, 30, 4 * MIB),
    ]
    lookups = [bad.lookup_in_thirty_tables, bad.lookup_of_two_long_bags]
    with open_channel(target) as channel:
        asking = [partial(bad.ask_about_the_model, channel)] * 3
        with repeating(*map(holding, holds), *map(sending, lookups), *asking, pause=0.005):
            stop.wait()


@dataclass(frozen=True)
class Report:
    good: Outcomes
    seconds: Counter[bool]  # By whether any of the good client's calls was answered in them.
    scrapes: Counter[str]
    table_bytes: int
    peak_bytes: int

    @property
    def allowed_bytes(self) -> int:
        return self.table_bytes + IN_FLIGHT_BYTES + FIXED_BYTES

    def faults(self) -> list[str]:
        faults = [
            f"{count} x {failure}"
            for failure, count in self.good.failures.items()
            if not failure.startswith(REFUSALS)
        ]
        if self.seconds[False] > self.seconds[True] / 2:
            faults.append("the good client went without answers for a third of the time")
        if self.scrapes["dropped"] > self.scrapes["answered"]:
            faults.append("most scrapes were dropped")
        if self.peak_bytes > self.allowed_bytes:
            faults.append(f"RSS reached {self.peak_bytes // MIB} MiB")
        return faults


def predicted_bytes(config: Path) -> int:
    report = subprocess.check_output([HOTROW, "inspect", f"--config={config}"], text=True)
    [mebibytes] = re.findall(r"([\d.]+) MiB in memory", report)
    return int(float(mebibytes) * MIB)


def abuse(folder: Path, seconds: float, deadline: float) -> Report:
    limits = {"max_in_flight_size": IN_FLIGHT_BYTES}
    config = write_costly_config(folder, limits=limits, slow_request_log="1us", threads=2)
    tables = predicted_bytes(config)
    launcher = ["prlimit", f"--nofile={DESCRIPTORS}", f"--data={CAP_BYTES}"]
    # The misbehaviour has a process of its own, so that its threads do not slow the good client's.
    spawn = multiprocessing.get_context("spawn")
    stop = spawn.Event()
    with running(config, launcher=launcher, reads_log=False) as server:
        server.fill_log()
        others = spawn.Process(target=misbehave, args=(server.target, server.metrics_address, stop))
        scrapes: Counter[str] = Counter()
        answering: Counter[bool] = Counter()
        with ExitStack() as stack:
            client = stack.enter_context(own_client(server.target, timeout=deadline))
            others.start()
            stack.callback(others.join)
            stack.callback(stop.set)
            wait_until(lambda: server.descriptors() > DESCRIPTORS // 2)
            outcomes = stack.enter_context(calling({"good": client}, bags=(1, 8), pause=0.01))
            end = time.monotonic() + seconds
            while time.monotonic() < end and server.process.poll() is None:
                try:
                    server.metric("hotrow_in_flight_bytes")
                    scrapes["answered"] += 1
                except (ConnectionError, IncompleteRead, URLError):  # It lost its place.
                    scrapes["dropped"] += 1
                before = outcomes["good"].right
                time.sleep(1)
                answering[outcomes["good"].right > before] += 1
        if server.process.poll() is not None:
            raise RuntimeError("the server has died")
        if others.exitcode != 0:
            raise RuntimeError("the misbehaving clients failed")
        report = Report(outcomes["good"], answering, scrapes, tables, server.memory("VmHWM"))
        server.stop()
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="in all")
    parser.add_argument("--deadline", type=float, default=5, help="of the good client's calls")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report = abuse(Path(folder), flags.seconds, flags.deadline)
    good = report.good
    calls = [good.right, good.failures.total(), f"{1000 * good.slowest:.0f}", dict(report.scrapes)]
    memory = [report.peak_bytes // MIB, report.allowed_bytes // MIB]
    headings = ["Answered", "Not answered", "Slowest, ms", "Scrapes", "Peak RSS, MiB", "Allowed"]
    print_table(headings, [calls + memory])
    print(f"\nSeconds with no answer: {report.seconds[False]} of {report.seconds.total()}")
    print(f"Refusals: {dict(good.failures)}")
    if faults := report.faults():
        sys.exit(json.dumps(faults, indent=1))


if __name__ == "__main__":
    main()
