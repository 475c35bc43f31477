"""Paths, and running and awaiting things."""

import os
import subprocess
import time
from pathlib import Path

import pytest

if "HOTROW_SCRATCH" not in os.environ:
    pytest.exit("Run these with scripts/check-deploy, which gives them a network of their own.")

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["HOTROW_BUILD"])
CHART = ROOT / "k8s/hotrow"


def attempt(*command, **options):
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, timeout=180, **options)


def run(*command, **options):
    """Returns the output of a command that must succeed."""
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{result.args}\n{result.stdout}{result.stderr}"
    return result.stdout


def refusal(*command, **options):
    """Returns the complaint of a command that must fail."""
    result = attempt(*command, **options)
    assert result.returncode != 0, f"{result.args} succeeded"
    return result.stderr


def wait_for(what, condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.2)
    return value


def slow_build(name):
    folder = Path(os.environ["HOTROW_SCRATCH"]) / name
    if not folder.exists():
        pytest.skip(f"needs --slow={name}")
    return folder


def version():
    return run(BUILD / "hotrow", "--version").split()[-1]


def add_dense_half(folder):
    """Gives a model that `hotrow synth` wrote a graph that returns the rows of t0."""

    def field(number, *parts):  # By onnx.proto's numbers. Each is under 128 bytes.
        payload = b"".join(parts)
        return bytes([number << 3 | 2, len(payload)]) + payload

    shape = field(2, field(1, field(2, b"samples")), field(1, field(2, b"dim")))
    floats = field(2, field(1, b"\x08\x01", shape))
    node = field(1, field(1, b"t0"), field(2, b"output"), field(4, b"Identity"))
    ends = field(11, field(1, b"t0"), floats), field(12, field(1, b"output"), floats)
    ir_version, opset = b"\x08\x0a", field(8, b"\x10\x14")
    (folder / "dense.onnx").write_bytes(ir_version + field(7, node, *ends) + opset)
    config = folder / "hotrow.yaml"
    config.write_text(
        config.read_text().replace("    tables:", "    dense: dense.onnx\n    tables:")
    )


SCORE_LOAD = ["--score", "--verify-scores", "--duration=300ms", "--warm-up=0s", "--max-errors=0"]
