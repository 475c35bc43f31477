"""Times hotrow's GPU kernel in turns with torch's embedding_bag and a device-to-device copy.

Each side sums bags of uniform ids, fresh in every turn and already on the GPU, from a table far
larger than L2. Bandwidth counts rows read and results written; the copy's counts both directions.
hotrow writes fp32, and torch the table's type.
"""

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

DIM = 128
BAG = 20
LAUNCHES = 100  # As in gpu_kernel.cc.
ROW_BYTES = {"fp32": 512, "fp16": 256, "int8": 132, "int4": 68}
TORCH_TYPES = {"fp32": torch.float32, "fp16": torch.float16}


@dataclass(frozen=True)
class Bench:
    program: Path
    libraries: str
    device: str
    rows: int
    bags: int
    turns: int

    @property
    def torch_device(self) -> str:
        return (
            "cpu" if self.device.startswith("emulator") else "cuda"
        )  # ROCm's torch says cuda too.

    def seconds(self, work: Callable[[], object]) -> float:
        synchronize = getattr(torch, self.torch_device).synchronize
        synchronize()
        start = time.perf_counter()
        for _ in range(LAUNCHES):
            work()
        synchronize()
        return (time.perf_counter() - start) / LAUNCHES

    def time_embedding_bag(self, table: torch.Tensor) -> float:
        ids = torch.randint(self.rows, (self.bags * BAG,), device=self.torch_device)
        offsets = torch.arange(self.bags, device=self.torch_device) * BAG
        return self.seconds(
            lambda: torch.nn.functional.embedding_bag(ids, table, offsets, mode="sum")
        )

    def report(self, precision: str) -> str:
        table = torch.rand(self.rows, DIM, device=self.torch_device)
        table = table.to(TORCH_TYPES.get(precision, torch.float16))
        copy = torch.empty_like(table)
        moved = self.bags * (BAG * ROW_BYTES[precision] + DIM * 4)
        shape = [str(size) for size in (self.rows, DIM, self.bags, BAG)]

        rates, shares, speed_ups = [], [], []
        with subprocess.Popen(
            [str(self.program), self.device, precision, *shape],
            env={**os.environ, "LD_LIBRARY_PATH": self.libraries},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as hotrow:
            assert hotrow.stdin
            assert hotrow.stdout
            for _ in range(self.turns + 1):
                print(file=hotrow.stdin, flush=True)
                ours = float(hotrow.stdout.readline())
                rates.append(moved / ours / 1e9)
                shares.append(
                    moved / ours / (2 * table.nbytes / self.seconds(lambda: copy.copy_(table)))
                )
                speed_ups.append(self.time_embedding_bag(table) / ours)

        def spread(values: list[float], style: str) -> str:
            low, middle, high = statistics.quantiles(values[1:], n=4)  # The first turn warms up.
            return f"{middle:{style}} ({low:{style}} to {high:{style}})"

        speed_up = spread(speed_ups, ".2f") if precision in TORCH_TYPES else ""
        return f"| {precision} | {spread(rates, '.0f')} | {spread(shares, '.0%')} | {speed_up} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the gpu_kernel program")
    parser.add_argument("device")
    parser.add_argument("rows", type=int)
    parser.add_argument("bags", type=int)
    parser.add_argument("--libraries", default="", help="the program's LD_LIBRARY_PATH")
    parser.add_argument("--turns", type=int, default=9)
    bench = Bench(**vars(parser.parse_args()))
    print(f"torch {torch.__version__}; medians, with quartiles")
    print("| Rows | hotrow, GB/s | Share of the copy's | Speed-up over embedding_bag |")
    print("|---|---|---|---|")
    for precision in ROW_BYTES:
        print(bench.report(precision), flush=True)


if __name__ == "__main__":
    main()
