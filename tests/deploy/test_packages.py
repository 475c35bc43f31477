"""Each way of installing hotrow gives one that serves, away from the checkout."""

import os
import re
import subprocess

import pytest
from certificates import Authority
from support import (
    BUILD,
    SCORE_LOAD,
    add_dense_half,
    attempt,
    refusal,
    run,
    slow_build,
    version,
    wait_for,
)

DATA_FILES = ["proto/hotrow/v1/embeddings.proto", "config/example.yaml", "monitoring/alerts.yaml"]
# Below the ports that outgoing connections take, of which the control plane holds many.
SHARDS = ["127.0.0.1:20051", "127.0.0.1:20052"]
TLS = """
tls: {certificate: tls.crt, key: tls.key, ca: ca.crt, client_auth: required, peer_name: hotrow.test}
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    return folder


@pytest.fixture(params=["install", "deb", "tar", "clone", "conda"])
def prefix(request, packages, tmp_path):
    match request.param:
        case "install":
            run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
            return tmp_path / "prefix"
        case "deb":
            (package,) = packages.glob("hotrow_*.deb")
            run("dpkg", "--extract", package, tmp_path)
            return tmp_path / "usr"
        case "tar":
            (archive,) = packages.glob("*.tar.gz")
            run("tar", "-xf", archive, "-C", tmp_path)
            return tmp_path / archive.name.removesuffix(".tar.gz")
        case name:
            return slow_build(name) / "prefix"


@pytest.mark.usefixtures("network")
def test_an_installed_hotrow_serves_two_shards_under_mutual_tls(prefix, tmp_path):
    hotrow = prefix / "bin/hotrow"
    assert run(hotrow, "--version").split()[-1] == version()
    assert str(BUILD) not in run("objdump", "--private-headers", hotrow)

    folder = Authority(tmp_path).issue("hotrow.test")
    run(hotrow, "synth", folder, "--rows=1000")
    add_dense_half(folder)
    config = folder / "hotrow.yaml"
    tables = config.read_text().replace("}", ", sharding: row}")
    config.write_text(f"{tables}shards: {SHARDS}{TLS}")
    serve = [hotrow, "serve", "--config=hotrow.yaml", "--metrics-listen=127.0.0.1:0"]
    servers = [
        subprocess.Popen([*serve, f"--shard={n}", f"--listen={address}"], cwd=folder)
        for n, address in enumerate(SHARDS)
    ]
    try:
        trust = [f"--target={SHARDS[0]}", "--tls-ca=ca.crt", "--tls-name=hotrow.test"]
        tls = [*trust, "--tls-cert=tls.crt", "--tls-key=tls.key"]
        lookup = [hotrow, "lookup", "t0=0,999", "t1=0,999", "t2=0,999", "t3=0,999"]
        wait_for("a lookup", lambda: attempt(*lookup, *tls, cwd=folder).returncode == 0, 20)
        load = ["--duration=300ms", "--warm-up=0s", "--max-errors=0", "--verify=model.safetensors"]
        run(hotrow, "loadtest", *load, *tls, cwd=folder)
        run(hotrow, "loadtest", *SCORE_LOAD, *tls, cwd=folder)
        refusal(*lookup, *trust, cwd=folder)
    finally:
        for server in servers:
            server.terminate()
        exit_codes = [server.wait(10) for server in servers]  # Well short of drain_timeout.
    assert exit_codes == [0, 0]


def test_the_protos_the_example_and_the_plug_ins_are_installed(request, prefix):
    assert "usage: hotrow-sync" in refusal(prefix / "bin/hotrow-sync")
    for name in DATA_FILES:
        assert (prefix / "share/hotrow" / name).is_file()

    assert (prefix / "share/doc/hotrow/onnxruntime/LICENSE").is_file()
    beside = (prefix / "bin/hotrow").resolve().parent
    assert beside.is_relative_to(prefix)
    if request.node.callspec.id == "conda":
        assert "conda" in re.search(r"libgrpc\+\+\.so.* => (\S+)", run("ldd", beside / "hotrow"))[1]
    else:
        built = {path.name for path in BUILD.glob("libhotrow_*.so")} - {"libhotrow_emulator.so"}
        assert {path.name for path in beside.glob("libhotrow_*.so")} == built
        assert os.access(beside / "hotrow_gpu_trial", os.X_OK) == ("libhotrow_hip.so" in built)


def test_the_debian_package_depends_on_the_programs_libraries_but_not_on_a_gpus(packages):
    (package,) = packages.glob("hotrow_*.deb")
    run("apt-get", "install", "--simulate", package)
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert "libgrpc++" in depends
    assert "hip" not in depends
    if (BUILD / "libhotrow_hip.so").exists():
        assert "hip" in run("dpkg-deb", "--field", package, "Suggests")
