"""The package installs in a fresh environment, and works there with only what it asks for."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ports import reserved_address
from safetensors.numpy import save_file
from serving import BUILD, ROOT

import hotrow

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
hotrow.export({"item": hotrow.Table([[1.0, 2.0]], ids=[7], pooling="none")}, "items")
print(json.dumps({
    "rows": [answer["genre"].tolist() for answer in answers],
    "delta": hotrow.publish_delta({"t": ([0], [[1.0]])}, "versions", version),
    "typed": importlib.resources.files("hotrow").joinpath("py.typed").is_file(),
    "installed": sorted(each.name for each in importlib.metadata.distributions()),
}))
"""


def run(*command, cwd=None):
    return subprocess.check_output(command, cwd=cwd, text=True, timeout=600)


def with_extra(package, extra):
    return f"{package}[{extra}]" if extra else package


def from_wheel(folder, extra=None):
    """With the oldest dependencies that it claims to work with, if they run on this Python."""
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, PACKAGE)
    needed = PROJECT["dependencies"] + PROJECT["optional-dependencies"].get(extra, [])
    oldest = [each.replace(">=", "==") for each in needed]
    [wheel] = folder.glob("*.whl")
    return [with_extra(wheel, extra), *(oldest if sys.version_info < (3, 12) else [])]


def from_git(folder, extra=None):
    """Of a repository that holds the package as it is now, committed or not."""
    shutil.copytree(PACKAGE, folder / "client" / "python", symlinks=True)
    for name in ["LICENSE", ".gitignore"]:
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in [["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Test"]]:
        run("git", *command, cwd=folder)
    return [
        f"{with_extra('hotrow', extra)} @ git+file://localhost{folder}#subdirectory=client/python"
    ]


def install(source, folder, extra=None):
    """Returns the Python of a fresh environment."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv" / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--quiet", "--no-compile", *source(folder / "source", extra))
    return python


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_a_fresh_environment(source, client, tables, tmp_path):
    python = install(source, tmp_path)
    save_file({"t": np.zeros((1, 1), "f4")}, checkpoint := tmp_path / "t.safetensors")

    found = json.loads(run(python, "-I", "-c", USE, client.target, checkpoint, cwd=tmp_path))
    assert set(found.pop("installed")) - {"typing_extensions"} == {
        "grpcio",
        "hotrow",
        "numpy",
        "xxhash",
    }
    assert found == {"rows": 2 * [tables["genre"][1:3].tolist()], "delta": 1, "typed": True}

    assert (tmp_path / "items" / "model.safetensors").exists()

    for start, extra in [(b"\x80\x02", "export"), (b"PAR1", "parquet"), (b"\x89HDF", "keras")]:
        (tmp_path / "saved").write_bytes(start)
        export = [python, "-I", "-m", "hotrow.export", "saved", "out"]
        refused = subprocess.run(export, capture_output=True, text=True, cwd=tmp_path)
        assert refused.stderr.endswith(f"install hotrow[{extra}]\n")
    (tmp_path / "saved").write_text("7 0.5 2\n")
    assert run(*export, cwd=tmp_path).startswith("saved: 1 x 2 fp32")


@pytest.fixture(scope="module")
def packaged_programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "DEB", "-B", folder)
    run("dpkg", "--extract", *folder.glob("hotrow_*.deb"), folder / "root")
    return folder / "root" / "usr" / "bin"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_the_readmes_three_commands(source, packaged_programs, tmp_path):
    """They run as they are written, but for the addresses, which the test must choose."""
    section = (ROOT / "README.md").read_text().partition("\n## Serving embeddings from a file")[2]
    extra = re.search(r"pip install '\./client/python\[(\w+)\]'", section)[1]
    block = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    convert, serve, look_up = (shlex.split(line, comments=True) for line in block.splitlines())
    python = install(source, tmp_path, extra)
    columns = {"item_id": [7, 42], "embedding": [[1.0, 2.0], [0.25, -3.5]]}
    pq.write_table(pa.table(columns), tmp_path / "items.parquet")

    path = os.pathsep.join(map(str, [python.parent, packaged_programs]))
    clean = {"cwd": tmp_path, "env": {"PATH": path}, "text": True}
    subprocess.run(convert, check=True, **clean)
    with reserved_address() as address:
        ports = [f"--listen={address}", "--metrics-listen=127.0.0.1:0"]
        with subprocess.Popen([*serve, *ports], **clean) as server:
            try:
                with hotrow.Client(address) as client:
                    client.wait_until_ready()
                printed = subprocess.check_output([*look_up, f"--target={address}"], **clean)
            finally:
                server.terminate()
    assert [float(each) for each in printed.split()[-2:]] == [0.25, -3.5]


def test_its_version_is_the_servers():
    cmake = (ROOT / "CMakeLists.txt").read_text()
    assert PROJECT["version"] == re.search(r"project\(hotrow VERSION (\S+)", cmake)[1]
