"""Times the Python client beside the C++ one, each repeating the same DLRM-v2 request."""

import argparse
import asyncio
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import native
import torch
from servers import GENERATOR_CORE, HOTROW, Server, hotrow_serving
from serving import PRECISION, DlrmIds, rows_in
from torchrec import KeyedJaggedTensor
from turns import Ratio, print_table, take_turns

import hotrow

SAMPLES = 200
# At most 100,000 rows, so that a feature's 20,000 ids fit in one argument of `hotrow lookup`.
DLRM = ["--shape=dlrm", "--scale=0.0025"]
CLIENT, FLOOR = "C++ client", "C++ load generator"

# Each feature's ids, with a bag in each row.
Request = Mapping[str, torch.Tensor]


def draw_request(ids: DlrmIds, features: Sequence[str]) -> Request:
    parts = ids.draw(SAMPLES)[0].split_with_sizes([SAMPLES * bag for bag in ids.bags])
    return {name: part.view(SAMPLES, -1) for name, part in zip(features, parts, strict=True)}


def as_text(bags: torch.Tensor, separator: str) -> list[str]:
    return [separator.join(map(str, bag)) for bag in bags.tolist()]


def as_trace(request: Request) -> str:
    columns = ([name, *as_text(bags, " ")] for name, bags in request.items())
    return "\n".join(map(",".join, zip(*columns, strict=True)))


def as_keyed_jagged(request: Request) -> KeyedJaggedTensor:
    ids = torch.cat([bags.flatten() for bags in request.values()])
    lengths = torch.cat([torch.full((len(bags),), bags.shape[1]) for bags in request.values()])
    return KeyedJaggedTensor(list(request), ids, lengths=lengths)


def time_cpp(target: str, request: Request, calls: int) -> float:
    features = [f"{name}={'/'.join(as_text(bags, ','))}" for name, bags in request.items()]
    command = [str(HOTROW), "lookup", f"--target={target}", f"--repeat={calls}", *features]
    last_line = subprocess.check_output(command, text=True).splitlines()[-1]
    [(number, unit)] = re.findall(r"p50 ([0-9.]+) (us|ms|s),", last_line)
    return float(number) * {"us": 1e-6, "ms": 1e-3, "s": 1.0}[unit]


def time_floor(server: Server, trace: Path, calls: int) -> float:
    """Times the load generator, which sends pre-encoded bytes and does not parse the reply."""
    request = [f"--trace={trace}", f"--samples={SAMPLES}", "--reuse=1"]
    load = ["--concurrency=1", "--connections=1", "--warm-up=50ms", f"--duration={3 * calls}ms"]
    return float(server.load_test(*request, *load, "--max-errors=0")["latency_seconds"]["p50"])


def timed(calls: int, times: list[float]) -> Iterator[None]:
    """Yields `calls` times, and appends the duration of each loop iteration to `times`."""
    for _ in range(calls):
        start = time.perf_counter()
        yield
        times.append(time.perf_counter() - start)


def time_blocking(target: str, inputs: hotrow.Inputs, calls: int) -> float:
    times: list[float] = []
    with hotrow.Client(target) as client:
        for _ in timed(calls, times):
            dict(client.lookup(inputs))
    return statistics.median(times)


def time_asyncio(target: str, inputs: hotrow.Inputs, calls: int) -> float:
    times: list[float] = []

    async def send() -> None:
        async with hotrow.AsyncClient(target) as client:
            for _ in timed(calls, times):
                dict(await client.lookup(inputs))

    asyncio.run(send())
    return statistics.median(times)


def compare(server: Server, folder: Path, flags: argparse.Namespace) -> None:
    with hotrow.Client(server.target) as client:
        features = [feature.input for feature in client.describe().model().features]
    ids = DlrmIds(native.Module(), rows_in(folder / "model.safetensors"))
    request = draw_request(ids, features)
    (trace := folder / "trace.csv").write_text(as_trace(request))
    jagged = as_keyed_jagged(request)
    arrays = {name: bags.numpy() for name, bags in request.items()}
    lists = {name: bags.tolist() for name, bags in request.items()}
    os.sync()

    sides: dict[str, Callable[[int], float]] = {
        CLIENT: partial(time_cpp, server.target, request),
        FLOOR: partial(time_floor, server, trace),
        "`Client`, KeyedJaggedTensor": partial(time_blocking, server.target, jagged),
        "`Client`, dict of arrays": partial(time_blocking, server.target, arrays),
        "`Client`, dict of lists": partial(time_blocking, server.target, lists),
        "`AsyncClient`, KeyedJaggedTensor": partial(time_asyncio, server.target, jagged),
    }
    times = take_turns({n: partial(side, flags.calls) for n, side in sides.items()}, flags.rounds)
    rows = (
        [name, f"{1e3 * statistics.median(each):.2f}"]
        + [Ratio.of(each, times[base]) for base in (CLIENT, FLOOR)]
        for name, each in times.items()
    )
    print_table(["", "Median call, ms", "Over the C++ client", "Over the generator"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=18, help="turns for each side")
    parser.add_argument("--calls", type=int, default=100, help="in a turn")
    flags = parser.parse_args()
    os.sched_setaffinity(0, {GENERATOR_CORE})
    torch.set_num_threads(1)
    with (
        tempfile.TemporaryDirectory() as folder,
        hotrow_serving(Path(folder), PRECISION, *DLRM) as server,
    ):
        compare(server, Path(folder), flags)


if __name__ == "__main__":
    main()
