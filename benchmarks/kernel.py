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
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import fbgemm_tbe
import native
import torch
from kernel_cases import BITS, SAMPLES, Bags, Shape, grid, off_the_grid
from safetensors.torch import save_file
from turns import in_turn

IDS_IN_A_TURN = 800_000
DTYPES = {"fp32": "float32", "fp16": "float16"}
HELPERS = ThreadPoolExecutor()

# Bags of this length are also timed as those of users, each repeated for that many candidates.
REPEATED_LENGTH = 20
CANDIDATES = {"one_user": SAMPLES, "eight_users": SAMPLES // 8}


@dataclass(frozen=True)
class Rig:
    module: native.Module
    shape: Shape
    hotrow: native.Lookup
    fbgemm: dict[str, list[fbgemm_tbe.Tbe]]  # One for each thread, with its share of the tables.
    touch: Callable[[torch.Tensor], object]


def random_tables(shape: Shape) -> list[torch.Tensor]:
    """Returns random tables. Rows repeat at a long prime period, so they are quick to generate."""
    blocks = torch.rand(len(shape.rows), 65_537, shape.dim, dtype=torch.float16) * 2 - 1
    return [
        block[torch.arange(rows) % len(block)]
        for block, rows in zip(blocks, shape.rows, strict=True)
    ]


@contextmanager
def rig_for(module: native.Module, shape: Shape, threads: int) -> Iterator[Rig]:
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
                Path(file.name), shape.precision, DTYPES[shape.output], threads
            ) as hotrow,
            module.touch_only(shape.precision, shape.dim, sum(shape.rows), threads) as touch,
        ):
            file.close()  # So that it is not written to disk while the sides are timed.
            yield Rig(module, shape, hotrow, fbgemm, touch)


def shares_of(tensor: torch.Tensor | None, lengths: torch.Tensor, threads: int) -> list[Any]:
    """Splits the last dimension, which has an entry for each id, into each thread's tables."""
    sizes = [int(share.sum()) for share in lengths.chunk(threads)]
    return [None] * threads if tensor is None else list(tensor.split_with_sizes(sizes, dim=-1))


def fbgemm_inputs(
    lookups: torch.Tensor, lengths: torch.Tensor, weights: torch.Tensor | None, threads: int
) -> list[tuple[Any, ...]]:
    """Returns the lookups, offsets and weights of each thread."""
    offsets = (
        torch.ops.fbgemm.asynchronous_complete_cumsum(share.flatten())
        for share in lengths.chunk(threads)
    )
    ids, shared_weights = (shares_of(each, lengths, threads) for each in (lookups.int(), weights))
    return list(zip(ids, offsets, shared_weights, strict=True))


def run_fbgemm(tbes: list[fbgemm_tbe.Tbe], inputs: list[tuple[Any, ...]]) -> None:
    """Runs each TBE on its own thread, because FBGEMM's wheel is built without threading."""

    def run(tbe: fbgemm_tbe.Tbe, own: tuple[Any, ...]) -> None:
        lookups, offsets, weights = own
        with torch.inference_mode():
            for ids in lookups:
                tbe(ids, offsets, weights)

    first, *rest = zip(tbes, inputs, strict=True)
    others = [HELPERS.submit(run, *each) for each in rest]
    run(*first)
    for other in others:
        other.result()


def measure(rig: Rig, bags: Bags, rounds: int) -> dict[str, list[float]]:
    """Returns each side's nanoseconds per id, by round."""
    rows, threads = rig.shape.rows, len(rig.fbgemm["fbgemm"])
    lengths = bags.lengths(len(rows))
    flat_lengths, counts = lengths.flatten(), lengths.sum(dim=1)
    first_rows = torch.tensor([0, *itertools.accumulate(rows[:-1])]).repeat_interleave(counts)
    weights = torch.rand(len(first_rows)) if bags.weighted else None

    def draw(lookups: int) -> torch.Tensor:
        tables = zip(rows, counts.tolist(), strict=True)
        return torch.cat([rig.module.fresh_ids(n, bags.skew, lookups, c) for n, c in tables], dim=1)

    def run_hotrow(lookups: torch.Tensor) -> None:
        for ids in lookups:
            rig.hotrow(flat_lengths, ids, weights, None)

    [ids] = draw(1)
    for tbes in rig.fbgemm.values():
        shares = zip(tbes, fbgemm_inputs(ids, lengths, weights, threads), strict=True)
        theirs = torch.cat([tbe(*own) for tbe, own in shares], dim=1)
        ours = torch.zeros_like(theirs)
        rig.hotrow(flat_lengths, ids, weights, ours)
        rtol = torch.finfo(theirs.dtype).eps
        torch.testing.assert_close(ours, theirs, rtol=rtol, atol=1e-5 * int(lengths.max()))

    times: dict[str, list[float]] = {}
    for round_number in range(rounds):
        ids = draw(-(-IDS_IN_A_TURN // len(first_rows)))
        turns: dict[str, Callable[[], object]] = {
            "hotrow": partial(run_hotrow, ids),
            "touch": partial(rig.touch, ids + first_rows),
            **{
                name: partial(run_fbgemm, tbes, fbgemm_inputs(ids, lengths, weights, threads))
                for name, tbes in rig.fbgemm.items()
            },
        }
        if bags == Bags(REPEATED_LENGTH, bags.skew):
            for name, candidates in CANDIDATES.items():
                users = draw(len(ids)).view(len(ids), -1, candidates, REPEATED_LENGTH)[:, :, :1]
                turns[name] = partial(run_hotrow, users.repeat(1, 1, candidates, 1).flatten(1))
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
    parser.add_argument("--off-grid", action="store_true", help="other dims and bags instead")
    flags = parser.parse_args()
    fbgemm_tbe.prepare()
    torch.manual_seed(1)
    module = native.Module()

    cases = (
        off_the_grid(module) if flags.off_grid else grid(flags.precisions, flags.dims, flags.bags)
    )
    run = f"{'Off the grid' if flags.off_grid else 'The grid'}, threads: {flags.threads}"
    for shape, all_bags in cases.items():
        print(f"{shape.precision} x {shape.dim}", file=sys.stderr)
        with torch.inference_mode(), rig_for(module, shape, flags.threads) as rig:
            for bags in all_bags:
                cell = {
                    "run": run,
                    "precision": shape.precision,
                    "dim": shape.dim,
                    "output": shape.output,
                    "bags": str(bags),
                    "skew": bags.skew,
                    "times": measure(rig, bags, flags.rounds),
                }
                print(json.dumps(cell), flush=True)
        del rig


if __name__ == "__main__":
    main()
