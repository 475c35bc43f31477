"""Measures the peak memory and the time of converting a large Parquet file, and checks each row."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from turns import print_table

from hotrow import _safetensors
from hotrow._arrays import Array

BLOCK = 250_000


def block_at(first: int, rows: int, dim: int) -> tuple[Array, Array]:
    """Returns the ids and the vectors of some rows, which are the same at each call."""
    numbers = np.arange(first, min(first + BLOCK, rows), dtype=np.uint64)
    ids = (numbers * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)
    return ids, np.random.default_rng(first).random((len(ids), dim), np.float32)


def write(path: Path, rows: int, dim: int, is_wide: bool) -> None:
    """Writes one row group, which is the hardest layout to read in little memory."""
    batches = []
    for first in range(0, rows, BLOCK):
        ids, vectors = block_at(first, rows, dim)
        if is_wide:
            columns = {f"e{i}": vectors[:, i].copy() for i in range(dim)}
        else:
            offsets = np.arange(len(ids) + 1, dtype=np.int32) * dim
            columns = {"embedding": pa.ListArray.from_arrays(offsets, vectors.ravel())}
        batches.append(pa.record_batch({"id": ids, **columns}))
    pq.write_table(pa.Table.from_batches(batches), path, row_group_size=rows)


def convert(source: Path, output: Path) -> tuple[float, float]:
    """Returns the command's peak resident memory in MiB, and its seconds."""
    start = time.monotonic()
    report = output.with_suffix(".time")
    command = [sys.executable, "-m", "hotrow.export", str(source), str(output)]
    subprocess.run(["time", "-f%M", "-o", report, *command], check=True, stdout=subprocess.DEVNULL)
    return int(report.read_text()) / 1024, time.monotonic() - start


def check(checkpoint: Path, rows: int, dim: int) -> None:
    header = _safetensors.read_header(checkpoint)
    keys, stored = (_safetensors.map_tensor(checkpoint, header, f"t.{x}") for x in ("ids", "rows"))
    for first in range(0, rows, BLOCK):
        ids, vectors = block_at(first, rows, dim)
        np.testing.assert_array_equal(keys[first : first + BLOCK], ids)
        np.testing.assert_array_equal(stored[first : first + BLOCK].view("f4")[:, :dim], vectors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--dim", type=int, default=64)
    flags = parser.parse_args()
    lines = []
    for name, is_wide in [("A column of lists", False), ("A column for each dimension", True)]:
        with tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder, "t.parquet"), Path(folder, "exported")
            write(source, flags.rows, flags.dim, is_wide)
            peak, seconds = convert(source, output)
            check(output / "model.safetensors", flags.rows, flags.dim)
            size = source.stat().st_size / 2**20
            lines.append([name, f"{size:,.0f} MiB", f"{peak:,.0f} MiB", f"{seconds:.0f} s"])
    print_table(["Vectors", "File", "Peak memory", "Time"], lines)


if __name__ == "__main__":
    main()
