"""Times hotrow's CPU lookup beside FBGEMM's inference TBE and a loop that only touches the rows.

The implementations alternate in one process. They get the same tables and the same ids, which are
new in every round. hotrow and FBGEMM both check those ids, and their answers are compared before
anything is timed. Each configuration prints a line of JSON, for kernel_report.py.
"""

import argparse
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import fbgemm_tbe
import native
import torch
from safetensors.torch import save_file
from turns import in_turn

SAMPLES = 512  # The samples in one lookup.
IDS_IN_A_TURN = 800_000
BITS = {"fp32": 32, "fp16": 16, "int8": 8, "int4": 4}
DTYPES = {"fp32": "float32", "fp16": "float16"}
HELPERS = ThreadPoolExecutor()


@dataclass(frozen=True)
class Shape:
    precision: str
    dim: int
    tables: int
    rows: int
    output: str = "fp32"

    @staticmethod
    def of_one_gib(precision: str, dim: int) -> "Shape":
        """Returns a shape that takes 1 GiB in FBGEMM, whose rows are never larger than hotrow's."""
        row_bytes = dim * BITS[precision] // 8 + (4 if precision.startswith("int") else 0)
        return Shape(precision, dim, 16, 2**30 // 16 // row_bytes + 1)


FBGEMM_DEFAULT = Shape("int4", 128, 32, 100_000, "fp16")


@dataclass(frozen=True)
class Rig:
    module: native.Module
    shape: Shape
    hotrow: native.Lookup
    fbgemm: dict[str, list[fbgemm_tbe.Tbe]]  # One for each thread, with its share of the tables.
    touch: Callable[[torch.Tensor], object]


def random_tables(shape: Shape) -> list[torch.Tensor]:
    """Returns random tables. Rows repeat at a long prime period, so they are quick to generate."""
    blocks = torch.rand(shape.tables, 65_537, shape.dim, dtype=torch.float16) * 2 - 1
    return [block[torch.arange(shape.rows) % len(block)] for block in blocks]


@contextmanager
def rig_for(module: native.Module, shape: Shape, threads: int, max_ids: int) -> Iterator[Rig]:
    tables = random_tables(shape)
    share = len(tables) // threads
    fbgemm = {
        name: [
            fbgemm_tbe.new_tbe(tables[first : first + share], shape.precision, shape.output, huge)
            for first in range(0, len(tables), share)
        ]
        for name, huge in {"fbgemm": False, "fbgemm_huge": True}.items()
    }
    with tempfile.NamedTemporaryFile() as file:
        save_file({f"t{i:02}": table for i, table in enumerate(tables)}, file.name)
        del tables
        with (
            module.hotrow(
                Path(file.name), shape.precision, DTYPES[shape.output], threads, max_ids
            ) as hotrow,
            module.touch_only(
                shape.precision, shape.dim, shape.tables * shape.rows, threads
            ) as touch,
        ):
            file.close()  # So that it is not written to disk while the sides are timed.
            yield Rig(module, shape, hotrow, fbgemm, touch)


def run_fbgemm(tbes: list[fbgemm_tbe.Tbe], lookups: torch.Tensor, offsets: torch.Tensor) -> None:
    """Runs each TBE on its own thread, because FBGEMM's wheel is built without threading."""

    def run(tbe: fbgemm_tbe.Tbe, own: torch.Tensor) -> None:
        with torch.inference_mode():
            for ids in own:
                tbe(ids, offsets)

    first, *rest = zip(tbes, lookups.chunk(len(tbes), dim=1), strict=True)
    others = [HELPERS.submit(run, *each) for each in rest]
    run(*first)
    for other in others:
        other.result()


def run_hotrow(hotrow: native.Lookup, lookups: torch.Tensor, lengths: torch.Tensor) -> None:
    for ids in lookups:
        hotrow(lengths, ids, None)


def measure(rig: Rig, bag: int, skew: float, rounds: int) -> dict[str, list[float]]:
    """Returns each side's nanoseconds per id, by round."""
    shape = rig.shape
    lengths = torch.full((shape.tables * SAMPLES,), bag, dtype=torch.int32)
    threads = len(rig.fbgemm["fbgemm"])
    offsets = torch.arange(len(lengths) // threads + 1, dtype=torch.int32) * bag
    per_lookup = len(lengths) * bag
    first_rows = (torch.arange(shape.tables) * shape.rows).repeat_interleave(SAMPLES * bag)

    ids = rig.module.fresh_ids(shape.rows, skew, per_lookup)
    for tbes in rig.fbgemm.values():
        shares = zip(tbes, ids.int().chunk(threads), strict=True)
        theirs = torch.cat([tbe(own, offsets) for tbe, own in shares], dim=1)
        ours = torch.zeros_like(theirs)
        rig.hotrow(lengths, ids, ours)
        rtol = torch.finfo(theirs.dtype).eps
        torch.testing.assert_close(ours, theirs, rtol=rtol, atol=1e-5 * bag)

    times: dict[str, list[float]] = {}
    for round_number in range(rounds):
        ids = rig.module.fresh_ids(shape.rows, skew, -(-IDS_IN_A_TURN // per_lookup), per_lookup)
        turns: dict[str, Callable[[], object]] = {
            "hotrow": partial(run_hotrow, rig.hotrow, ids, lengths),
            "touch": partial(rig.touch, ids + first_rows),
            **{n: partial(run_fbgemm, tbes, ids.int(), offsets) for n, tbes in rig.fbgemm.items()},
        }
        for name in in_turn(turns, round_number):
            start = time.perf_counter_ns()
            turns[name]()
            times.setdefault(name, []).append((time.perf_counter_ns() - start) / ids.numel())
    return times


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "--threads", type=int, choices=[1, 2, 4, 8, 16], default=1, help="on each side"
    )
    parser.add_argument("--precisions", nargs="+", choices=BITS, default=list(BITS), help=" ")
    parser.add_argument("--dims", nargs="+", type=int, default=[32, 128], help="multiples of 8")
    parser.add_argument("--bags", nargs="+", type=int, default=[1, 20, 100], help="ids in a bag")
    parser.add_argument("--rounds", type=int, default=8, help="turns for each side in each cell")
    parser.add_argument("--max-ids", type=int, default=65_536, help="hotrow's batching.max_ids")
    flags = parser.parse_args()
    fbgemm_tbe.prepare()
    torch.manual_seed(1)
    module = native.Module()

    grid = {
        Shape.of_one_gib(precision, dim): list(itertools.product(flags.bags, [0, 1.05]))
        for precision, dim in itertools.product(flags.precisions, flags.dims)
    }
    for shape, cells in (grid | {FBGEMM_DEFAULT: [(20, 0)]}).items():
        print(shape, file=sys.stderr)
        with torch.inference_mode(), rig_for(module, shape, flags.threads, flags.max_ids) as rig:
            for bag, skew in cells:
                cell = {
                    "threads": flags.threads,
                    "max_ids": flags.max_ids,
                    "bag": bag,
                    "skew": skew,
                    **asdict(shape),
                }
                print(
                    json.dumps(cell | {"times": measure(rig, bag, skew, flags.rounds)}), flush=True
                )
        del rig


if __name__ == "__main__":
    main()
