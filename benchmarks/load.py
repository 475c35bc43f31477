"""Times the loading of a resident model, and compares it with another build if one is given."""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from servers import HOTROW
from turns import Ratio, print_table, take_turns

TABLES, ROWS, DIM = 4, 500_000, 128

# The checkpoint's type, its values' magnitude, whether it is packed first, and what is served.
# 1.6e-4 is how TorchRec starts a table of 40 million rows.
CASES = [
    ("f4", 1, False, "fp32"),
    ("f2", 1, False, "fp16"),
    ("f4", 1, True, "int8"),
    ("f4", 1, True, "int4"),
    ("f4", 1, False, "fp16"),
    ("f4", 1, False, "fp8"),
    ("f4", 1, False, "int8"),
    ("f2", 1, False, "int4"),
    ("f4", 1.6e-4, False, "int8"),
    ("f4", 1.6e-4, False, "fp8"),
]


def seconds_to_load(program: Path, config: Path) -> float:
    """Returns the time from when the server listens until it is ready, according to its log."""
    listen = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", "--device=cpu"]
    command = [str(program), "serve", f"--config={config}", *listen]
    times = {}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        for line in server.stderr:
            if match := re.match(r"time=(\S+) .*msg=(listening|ready)", line):
                times[match[2]] = datetime.fromisoformat(match[1])
            if "ready" in times:
                server.terminate()
    return (times["ready"] - times["listening"]).total_seconds()


def write_model(folder: Path, dtype: str, magnitude: float, packed: bool, precision: str) -> Path:
    random = np.random.default_rng(1)
    table = (magnitude * (2 * random.random((ROWS, DIM), np.float32) - 1)).astype(dtype)
    names = [f"t{number}" for number in range(TABLES)]
    save_file(dict.fromkeys(names, table), checkpoint := folder / "model.safetensors")
    if packed:
        pack = [HOTROW, "pack", checkpoint, f"--precision={precision}", "--force", "--output"]
        subprocess.run(
            [*map(str, pack), checkpoint := folder / "packed"], check=True, capture_output=True
        )
    tables = ", ".join(f"{{name: {name}, precision: {precision}}}" for name in names)
    config = folder / "hotrow.yaml"
    config.write_text(f"models: [{{name: m, checkpoint: {checkpoint.name}, tables: [{tables}]}}]")
    os.sync()
    return config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, default=HOTROW, help="another build's program")
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    rows = []
    for dtype, magnitude, packed, precision in CASES:
        with tempfile.TemporaryDirectory() as folder:
            config = write_model(Path(folder), dtype, magnitude, packed, precision)
            programs = {"this": HOTROW, "other": arguments.beside}
            sides = {
                name: partial(seconds_to_load, each, config) for name, each in programs.items()
            }
            times = take_turns(sides, arguments.rounds)
        stored = f"packed {precision}" if packed else np.dtype(dtype).name
        median = f"{statistics.median(times['this']):.2f}"
        rows.append([stored, magnitude, precision, median, Ratio.of(times["this"], times["other"])])
    print_table(["Stored", "Magnitude", "Served", "Seconds", "Over the other build"], rows)


if __name__ == "__main__":
    main()
