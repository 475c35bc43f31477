"""The images that the Dockerfile builds, run as a container engine would run them."""

import json
import os
import re
from pathlib import Path

import pytest
from containers import Container, Image, Mount
from support import SCORE_LOAD, add_dense_half, slow_build, wait_for


class Built:
    def __init__(self, name):
        folder = slow_build(name)
        settings = json.loads((folder / "image.json").read_text())["OCIv1"]["config"]
        path = dict(entry.split("=", 1) for entry in settings["Env"])["PATH"]
        self.image = Image(folder / "root", settings["Entrypoint"], settings["User"], path)
        self.default_arguments = settings["Cmd"]

    def start(self, host, arguments, *mounts):
        return Container(host, self.image, self.image.entrypoint + arguments, mounts)

    def make_model(self, host, folder):
        """In a new volume, which takes its owner from the image's folder."""
        owner = (self.image.root / "models").stat()
        os.chown(folder, owner.st_uid, owner.st_gid)
        self.start(host, ["synth", "/models"], Mount(folder, "/models", read_only=False)).output()
        add_dense_half(folder)
        return Mount(folder, "/models")


@pytest.fixture(params=["image", "image-cuda", "image-rocm"])
def built(request):
    return Built(request.param)


def test_it_serves_as_pid_1_without_root_and_exits_cleanly_on_sigterm(built, network, tmp_path):
    host, client = network.add_host(), network.add_host()
    models = built.make_model(host, tmp_path)
    server = built.start(host, built.default_arguments, models)
    wait_for("the server", server.is_ready)

    status = Path(f"/proc/{server.pid}/status").read_text()
    assert re.search(r"^Uid:\t65532\t65532\t", status, re.MULTILINE)
    assert re.search(r"^NSpid:.*\t1$", status, re.MULTILINE)
    mounts = Path(f"/proc/{server.pid}/mounts").read_text()
    assert re.search(r"^\S+ / \S+ ro,", mounts, re.MULTILINE)

    target = f"--target={host.address}:50051"
    assert "t0" in built.start(client, ["lookup", target, "t0=1,2,3"]).output()
    load = ["--duration=300ms", "--max-errors=0", "--verify=/models/model.safetensors"]
    built.start(client, ["loadtest", target, *load], models).output()
    built.start(client, ["loadtest", target, *SCORE_LOAD]).output()
    assert "hotrow_requests_total" in network.fetch(f"http://{host.address}:9464/metrics")
    assert server.stop() == 0


def test_it_holds_no_build_tools(built):
    installed = (built.image.root / "var/lib/dpkg/status").read_text()
    packages = re.findall(r"^Package: (\S+)", installed, re.MULTILINE)
    assert "hotrow" in packages
    assert [p for p in packages if p.endswith("-dev") or p in ("cmake", "g++", "hipcc")] == []


@pytest.mark.parametrize(("name", "device"), [("image-cuda", "cuda"), ("image-rocm", "hip")])
def test_a_gpu_image_loads_its_plug_in_and_finds_no_gpu(network, tmp_path, name, device):
    """No device is passed in, so that is as far as it can get, whatever the machine has."""
    built, host = Built(name), network.add_host()
    arguments = [*built.default_arguments, f"--device={device}"]
    server = built.start(host, arguments, built.make_model(host, tmp_path))
    assert server.wait() == 1
    assert "no usable GPU or driver" in server.log
