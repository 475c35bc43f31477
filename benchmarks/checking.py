"""Times the start of a server that checks a large version, beside another build if one is given.

The first start reads the version from the disk, and a restart from the page cache.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from load import seconds_to_load
from servers import HOTROW, synthesise
from turns import Ratio, print_table, take_turns

DIM = 128
STRIDES = {"fp32": 512, "int8": 144}
CASES = {"fp32": ["resident"], "int8": ["resident", "cached"]}


def publish(folder: Path, precision: str, gibibytes: float) -> Path:
    """Publishes eight tables that have this size together, and returns the version's checkpoint."""
    rows = int(gibibytes * 2**30 / 8 / STRIDES[precision])
    synthesise(folder, precision, "--tables=8", f"--rows={rows}", f"--dim={DIM}")
    (versions := folder / "versions").mkdir()
    pack = [HOTROW, "pack", "--config", folder / "hotrow.yaml", "--output", versions]
    subprocess.run(list(map(str, pack)), check=True, capture_output=True)
    (folder / "model.safetensors").unlink()
    return versions / "1" / "model.safetensors"


def first_start_and_restart(program: Path, config: Path, checkpoint: Path) -> tuple[float, float]:
    with checkpoint.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return seconds_to_load(program, config), seconds_to_load(program, config)


def measure(config: Path, checkpoint: Path, other: Path, rounds: int) -> list[object]:
    programs = {"this": HOTROW, "other": other}
    sides = {
        name: partial(first_start_and_restart, program, config, checkpoint)
        for name, program in programs.items()
    }
    runs = take_turns(sides, rounds)
    cells: list[object] = []
    for start in (0, 1):
        ours, theirs = ([run[start] for run in runs[name]] for name in programs)
        cells += f"{statistics.median(ours):.2f}", Ratio.of(ours, theirs)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, default=HOTROW, help="another build's program")
    parser.add_argument("--gibibytes", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    rows = []
    for precision, placements in CASES.items():
        with tempfile.TemporaryDirectory() as name:
            checkpoint = publish(folder := Path(name), precision, flags.gibibytes)
            for placement in placements:
                (config := folder / "hotrow.yaml").write_text(
                    f"models: [{{name: m, checkpoint: versions, placement: {placement}}}]"
                )
                rows.append(
                    [precision, placement, *measure(config, checkpoint, flags.beside, flags.rounds)]
                )
    over = "Over the other build"
    print_table(["Rows", "Placement", "First start, s", over, "Restart, s", over], rows)


if __name__ == "__main__":
    main()
