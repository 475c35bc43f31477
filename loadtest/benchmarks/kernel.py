"""Times hotrow's CPU lookup beside FBGEMM's inference TBE, taking turns in one process.

Both get the same tables and the same ids, which are fresh in every pass, both check those ids, and
both return fp32. Their answers are compared before anything is timed.
"""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import fbgemm_gpu
import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
    IntNBitTableBatchedEmbeddingBagsCodegen,
)
from safetensors.torch import load_file

BUILD = Path(__file__).resolve().parents[2] / "build" / "release"


@dataclass(frozen=True)
class Batch:
    """One set of bags, in the types that each side likes best."""

    lengths: torch.Tensor
    ids: torch.Tensor
    offsets32: torch.Tensor
    ids32: torch.Tensor


# Copies the answer to its second argument, unless that is None.
Lookup = Callable[[Batch, torch.Tensor | None], None]


@contextmanager
def hotrow_lookup(checkpoint: Path, precision: str, threads: int) -> Iterator[Lookup]:
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    module = ctypes.CDLL(str(BUILD / "loadtest" / "libhotrow_benchmark.so"))
    module.HotrowOpen.restype = pointer
    module.HotrowLookup.restype = ctypes.c_bool
    module.HotrowLookup.argtypes = [pointer, pointer, size, pointer, size, pointer]
    engine = pointer(module.HotrowOpen(bytes(checkpoint), precision.encode(), size(threads)))
    if not engine:
        raise RuntimeError("hotrow could not load the tables")

    def lookup(batch: Batch, out: torch.Tensor | None) -> None:
        lengths = batch.lengths.data_ptr(), len(batch.lengths)
        ids = batch.ids.data_ptr(), len(batch.ids)
        if not module.HotrowLookup(engine, *lengths, *ids, None if out is None else out.data_ptr()):
            raise RuntimeError("hotrow refused the lookup")

    try:
        yield lookup
    finally:
        module.HotrowClose(engine)


def check_fbgemm_is_optimised() -> None:
    """Beating its reference kernels would prove nothing."""
    library = ctypes.CDLL(str(Path(fbgemm_gpu.__file__).with_name("fbgemm.so")))
    has_avx2 = library["_ZN6fbgemm20fbgemmHasAvx2SupportEv"]
    has_avx2.restype = ctypes.c_bool
    library.cpuinfo_initialize()
    if torch.backends.cpu.get_cpu_capability().startswith("AVX") and not has_avx2():
        raise SystemExit("FBGEMM does not see this CPU's AVX2; set TORCH_USE_RTLD_GLOBAL=1")


def fbgemm_lookup(checkpoint: Path, precision: str) -> Lookup:
    tables = [table for _, table in sorted(load_file(checkpoint).items())]
    tbe = IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", *table.shape, SparseType(precision), EmbeddingLocation.HOST) for table in tables],
        output_dtype=SparseType.FP32,
        device="cpu",
    )
    tbe.initialize_weights()
    bits = int(precision.removeprefix("int"))
    for table, (codes, scale_bias) in zip(tables, tbe.split_embedding_weights(), strict=True):
        fused = torch.ops.fbgemm.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(table, bits)
        codes.copy_(fused[:, :-4])
        scale_bias.copy_(fused[:, -4:])

    def lookup(batch: Batch, out: torch.Tensor | None) -> None:
        answer = tbe(batch.ids32, batch.offsets32)
        if out is not None:
            out.copy_(answer)

    return lookup


def batches(shape: argparse.Namespace, skew: float) -> Iterator[Batch]:
    """Ids follow Zipf's law with exponent `skew` (0 is uniform), the hot ones scattered."""
    random = np.random.default_rng(1)
    cumulative = np.cumsum(np.arange(1, shape.rows + 1, dtype=np.float64) ** -skew)
    scatter = random.permutation(shape.rows)
    bags = shape.tables * shape.batch
    lengths = torch.full((bags,), shape.bag, dtype=torch.int32)
    offsets = torch.arange(bags + 1, dtype=torch.int32) * shape.bag
    while True:
        ranks = np.searchsorted(cumulative, random.random(bags * shape.bag) * cumulative[-1])
        ids = torch.from_numpy(scatter[ranks])
        yield Batch(lengths, ids, offsets, ids.int())


def compare(ours: Lookup, theirs: Lookup, shape: argparse.Namespace, skew: float) -> str:
    source = batches(shape, skew)
    batch = next(source)
    answers = torch.zeros(2, shape.batch, shape.tables * shape.dim)
    ours(batch, answers[0])
    theirs(batch, answers[1])
    torch.testing.assert_close(answers[0], answers[1], rtol=0, atol=1e-5 * shape.bag)

    times: dict[Lookup, list[float]] = {ours: [], theirs: []}
    for turn in range(shape.passes):
        fresh = [next(source) for _ in range(10)]
        for lookup in (ours, theirs) if turn % 2 else (theirs, ours):
            start = time.perf_counter_ns()
            for batch in fresh:
                lookup(batch, None)
            times[lookup].append((time.perf_counter_ns() - start) / len(fresh) / len(batch.ids))
    ratios = [slow / fast for fast, slow in zip(times[ours], times[theirs], strict=True)]
    low, middle, high = statistics.quantiles(ratios, n=4)
    medians = " | ".join(f"{statistics.median(each):.1f}" for each in times.values())
    return f"{medians} | {middle:.2f}x ({low:.2f} to {high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--tables", type=int, default=8, choices=range(1, 11), help="tables")
    parser.add_argument("--rows", type=int, default=2_000_000, help="rows in each table")
    parser.add_argument("--dim", type=int, default=128, help="columns, a multiple of 8")
    parser.add_argument("--batch", type=int, default=256, help="samples in a lookup")
    parser.add_argument("--bag", type=int, default=20, help="ids in a bag")
    parser.add_argument("--threads", type=int, default=1, help="threads on each side")
    parser.add_argument("--passes", type=int, default=30, help="turns of 10 lookups each")
    shape = parser.parse_args()
    check_fbgemm_is_optimised()

    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        size = [f"--tables={shape.tables}", f"--rows={shape.rows}", f"--dim={shape.dim}"]
        synth = [str(BUILD / "hotrow"), "synth", folder, "--stored=fp16", *size]
        subprocess.run(synth, check=True, stdout=subprocess.DEVNULL)
        checkpoint = Path(folder) / "model.safetensors"
        torch.set_num_threads(shape.threads)
        print("| Rows | Ids | hotrow, ns per id | FBGEMM, ns per id | Speed-up (quartiles) |")
        print("|---|---|---|---|---|")
        for precision in ("int8", "int4"):
            theirs = fbgemm_lookup(checkpoint, precision)
            with hotrow_lookup(checkpoint, precision, shape.threads) as ours:
                for name, skew in {"uniform": 0.0, "Zipf 1.05": 1.05}.items():
                    print(f"| {precision} | {name} | {compare(ours, theirs, shape, skew)} |")


if __name__ == "__main__":
    main()
