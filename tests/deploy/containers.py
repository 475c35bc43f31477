"""Enough of a container engine to run hotrow as it is deployed.

A container is PID 1 of its own namespace, with a read-only root, no capabilities and the given
user. It runs on a host: a network namespace on a bridge, with a DNS server that the tests fill.
"""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import urllib.request
from dataclasses import dataclass, field, replace
from pathlib import Path

from support import BUILD, ROOT, run

GATEWAY = "10.244.0.1"


@dataclass
class Mount:
    source: Path
    target: str
    read_only: bool = True


@dataclass
class Image:
    root: Path
    entrypoint: list[str]
    user: str
    path: str = "/usr/bin"
    mounts: list[Mount] = field(default_factory=list)

    @classmethod
    def stand_in(cls, root, programs=BUILD):
        """The Dockerfile's user and entry point, on this machine's libraries and `programs`."""
        dockerfile = (ROOT / "deploy/docker/Dockerfile").read_text()
        settings = dict(re.findall(r"^([A-Z]+) (.*)", dockerfile, re.MULTILINE))
        root.chmod(0o755)
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        mounts = [Mount(Path("/usr"), "/usr"), Mount(programs, "/opt/hotrow")]
        return cls(
            root,
            json.loads(settings["ENTRYPOINT"]),
            settings["USER"],
            "/opt/hotrow:/usr/bin",
            mounts,
        )

    @classmethod
    def rclone_stand_in(cls, root):
        """Like rclone's, it has BusyBox's programs, and a user that Kubernetes must override."""
        programs = root / "programs"
        programs.mkdir()
        for name in run("busybox", "--list").split():
            (programs / name).symlink_to(shutil.which("busybox"))
        if not (programs / "flock").exists():  # Alpine's BusyBox has it, but Debian's does not.
            (programs / "flock").symlink_to(shutil.which("flock"))
        image = replace(cls.stand_in(root), entrypoint=["rclone"], user="0:0", path="/programs")
        image.mounts[1:] = [Mount(Path(shutil.which("rclone")).resolve(), "/programs/rclone")]
        return image


class Network:
    def __init__(self, folder):
        self.folder = folder
        self._numbers = itertools.count(2)
        self._names = {}
        self._lock = threading.Lock()
        # This hides the machine's own named namespaces, and takes ours away at the end.
        Path("/run/netns").mkdir(exist_ok=True)
        run("mount", "-t", "tmpfs", "netns", "/run/netns")
        run("ip", "link", "set", "lo", "up")
        # A bridge otherwise takes a port's address, and changes it as hosts come and go.
        run("ip", "link", "add", "pods", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        run("ip", "address", "add", f"{GATEWAY}/24", "dev", "pods")

        (folder / "resolv.conf").write_text(f"nameserver {GATEWAY}\n")
        (folder / "hosts").touch()
        self._dns = subprocess.Popen(
            "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/ "
            f"--log-facility=/dev/null --addn-hosts={folder}/hosts".split(),
            stderr=subprocess.DEVNULL,
        )

    def publish(self, owner, records):
        """Replaces the owner's DNS records, which are (address, name) pairs."""
        with self._lock:
            if self._names.get(owner) == records:
                return
            self._names[owner] = records
            lines = (f"{ip} {name}\n" for part in self._names.values() for ip, name in part)
            (self.folder / "next").write_text("".join(lines))
            (self.folder / "next").replace(self.folder / "hosts")
            self._dns.send_signal(signal.SIGHUP)

    def add_address(self, address):
        """Lets this process listen on another address, which every host can reach."""
        run("ip", "address", "replace", f"{address}/32", "dev", "lo")

    def fetch(self, url):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url, timeout=30) as response:
            return response.read().decode()

    def add_host(self):
        """No address is used twice, so whoever keeps an old one finds nothing there."""
        return Host(self, next(self._numbers))


class Host:
    def __init__(self, network, number):
        self.network = network
        self.name = f"host{number}"
        self.address = f"10.244.0.{number}"
        outside = f"""
            netns add {self.name}
            link add {self.name} up master pods type veth peer name eth0 netns {self.name}"""
        inside = f"""
            link set lo up
            link set eth0 up
            address add {self.address}/24 dev eth0
            route add default via {GATEWAY}"""
        run("ip", "-batch", "-", input=outside)
        run("ip", "-netns", self.name, "-batch", "-", input=inside)

    def remove(self):
        run("ip", "netns", "delete", self.name)


class Container:
    def __init__(self, host, image, command, mounts=(), user=None, groups=(), environment=None):
        uid, gid = (user or image.user).split(":")
        self.host = host
        self._log = Path(tempfile.mkdtemp(dir=host.network.folder)) / "log"

        sandbox = ["bwrap", "--unshare-pid", "--as-pid-1", "--bind", image.root, "/"]
        sandbox += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys"]
        resolver = Mount(host.network.folder / "resolv.conf", "/etc/resolv.conf")
        for mount in [*image.mounts, resolver, *mounts]:
            sandbox += ["--dir", Path(mount.target).parent]  # Or only root could enter it.
            sandbox += ["--ro-bind" if mount.read_only else "--bind", mount.source, mount.target]
        sandbox += ["--remount-ro", "/", "--chdir", "/", "--clearenv"]
        for name, value in {"PATH": image.path, **(environment or {})}.items():
            sandbox += ["--setenv", name, value]
        as_user = [shutil.which("setpriv"), f"--reuid={uid}", f"--regid={gid}"]
        as_user += ["--groups=" + ",".join(map(str, [gid, *groups])), "--bounding-set=-all"]

        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                ["nsenter", f"--net=/run/netns/{host.name}", *sandbox, *as_user, *command],
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def exit_code(self):
        return self._process.poll()

    @property
    def pid(self):
        parent = self._process.pid
        return int(Path(f"/proc/{parent}/task/{parent}/children").read_text())

    def is_ready(self):
        assert self.exit_code is None, self.log
        return "msg=ready" in self.log

    def wait(self, seconds=120):
        return self._process.wait(seconds)

    def output(self):
        """Waits for a command that must succeed."""
        assert self.wait() == 0, self.log
        return self.log

    def stop(self, grace_seconds=10):
        """SIGTERM, and SIGKILL after the grace period. Returns the exit code."""
        if self.exit_code is None:
            os.kill(self.pid, signal.SIGTERM)
            try:
                self.wait(grace_seconds)
            except subprocess.TimeoutExpired:
                os.kill(self.pid, signal.SIGKILL)
        return self.wait()
