"""The package installs in a fresh environment, and works there with only what it asks for."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from safetensors.numpy import save_file
from serving import ROOT

PACKAGE = ROOT / "client" / "python"
PROJECT = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]

USE = """
import asyncio, importlib.metadata, importlib.resources, json, sys
import hotrow
target, checkpoint = sys.argv[1:]
async def look_up():
    async with hotrow.AsyncClient(target, model="ranker") as client:
        return await client.lookup({"genre": [[1], [2]]})
with hotrow.Client(target, model="ranker", model_version=1) as client:
    client.wait_until_ready()
    answers = [client.lookup({"genre": [1, 2]}), asyncio.run(look_up())]
version = hotrow.publish_version(checkpoint, "versions")
print(json.dumps({
    "rows": [answer["genre"].tolist() for answer in answers],
    "delta": hotrow.publish_delta({"t": ([0], [[1.0]])}, "versions", version),
    "typed": importlib.resources.files("hotrow").joinpath("py.typed").is_file(),
    "installed": sorted(each.name for each in importlib.metadata.distributions()),
}))
"""


def run(*command, cwd=None):
    return subprocess.check_output(command, cwd=cwd, text=True, timeout=600)


def from_wheel(folder):
    """With the oldest dependencies that it claims to work with, if they run on this Python."""
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, PACKAGE)
    oldest = [each.replace(">=", "==") for each in PROJECT["dependencies"]]
    return [*folder.glob("*.whl"), *(oldest if sys.version_info < (3, 12) else [])]


def from_git(folder):
    """Of a repository that holds the package as it is now, committed or not."""
    shutil.copytree(PACKAGE, folder / "client" / "python", symlinks=True)
    for name in ["LICENSE", ".gitignore"]:
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in [["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Test"]]:
        run("git", *command, cwd=folder)
    return [f"git+{folder.as_uri()}#subdirectory=client/python"]


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_a_fresh_environment(source, client, tables, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--quiet", "--no-compile", *source(tmp_path / "source"))
    save_file({"t": np.zeros((1, 1), "f4")}, checkpoint := tmp_path / "t.safetensors")

    found = json.loads(run(python, "-I", "-c", USE, client.target, checkpoint, cwd=tmp_path))
    assert set(found.pop("installed")) - {"typing_extensions"} == {
        "grpcio",
        "hotrow",
        "numpy",
        "xxhash",
    }
    assert found == {"rows": 2 * [tables["genre"][1:3].tolist()], "delta": 1, "typed": True}

    export = [python, "-I", "-m", "hotrow.export", "model.pt", "out"]
    without_torch = subprocess.run(export, capture_output=True, text=True, cwd=tmp_path)
    assert without_torch.stderr.endswith("install hotrow[export]\n")


def test_its_version_is_the_servers():
    cmake = (ROOT / "CMakeLists.txt").read_text()
    assert PROJECT["version"] == re.search(r"project\(hotrow VERSION (\S+)", cmake)[1]
