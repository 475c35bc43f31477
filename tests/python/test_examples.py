"""The examples run as their pages say."""

import os
import re
from pathlib import Path

import pytest
from ports import reserved_address
from serving import ROOT, run_python, serve

EXAMPLES = ROOT / "examples"
RATINGS = Path(os.environ.get("HOTROW_RATINGS", ""))


def test_a_dlrm_gives_the_same_scores_float_and_quantised():
    with reserved_address() as address:
        lines = run_python(EXAMPLES / "dlrm.py", address).splitlines()
    assert [line.partition(":")[0] for line in lines] == ["float", "torch.qint8", "torch.quint4x2"]
    assert len((EXAMPLES / "dlrm.py").read_text().splitlines()) < 40


@pytest.mark.skipif(not RATINGS.is_file(), reason="HOTROW_RATINGS names no ratings file")
def test_a_model_trained_on_real_ratings_gets_torchrecs_answers(tmp_path):
    files = RATINGS, tmp_path / "movies"
    lines = run_python(EXAMPLES / "movies" / "train.py", *files).splitlines()
    losses = [float(line.split()[-1]) for line in lines]
    assert losses[-1] < 0.8 * losses[0]
    for device in ["cpu", "emulator32", "emulator64"]:
        with serve(files[1], f"--device={device}") as client:
            query = EXAMPLES / "movies" / "query.py"
            print(output := run_python(query, *files, "--target", client.target), end="")
        assert "users get the model's rows" in output
        served, own = map(float, re.search(r"AUC (\S+) by Score, (\S+) by torch", output).groups())
        assert own > 0.8
        assert served == pytest.approx(own, abs=5e-5)
        assert float(re.search(r"differ by at most (\S+)", output)[1]) < 1e-5


def test_the_movie_rankers_scores_drift_as_its_tables_shrink(tmp_path):
    ratings = [f"{user}::{user * i % 211}::5::{i}" for user in range(1, 50) for i in range(1, 6)]
    (file := tmp_path / "ratings.dat").write_text("\n".join(ratings))
    output = run_python(EXAMPLES / "movies" / "precisions.py", file)
    cells = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")]
    table = {row[0]: dict(zip(cells[0], row, strict=True)) for row in cells[1:]}
    assert list(table) == ["fp32", "fp16", "bf16", "fp8", "int8", "int4", "int2"]
    assert table["fp32"]["Top 10 kept"] == "100.00%"
    assert table["fp16"]["Size"].endswith("(50%)")
    worst = [float(table[name]["Worst score"]) for name in ["fp32", "fp16", "int8", "int4", "int2"]]
    assert worst[0] == 0
    assert worst == sorted(set(worst))
