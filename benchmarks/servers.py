"""Starts servers on one core and loads them from another, always on loopback."""

import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("HOTROW_BUILD", ROOT / "build" / "release")).resolve()
HOTROW = BUILD / "hotrow"
SERVER_CORE, GENERATOR_CORE = sorted(os.sched_getaffinity(0))[:2]
START_SECONDS = 300


@dataclass(frozen=True)
class Figures:
    per_second: float
    cpu_us: float  # The server's CPU time per request.


def cpu_seconds(pid: int) -> float:
    """Returns the user and kernel CPU time of a process and its descendants."""
    process = Path(f"/proc/{pid}")
    user, kernel = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    children = " ".join(file.read_text() for file in process.glob("task/*/children")).split()
    own = (int(user) + int(kernel)) / os.sysconf("SC_CLK_TCK")
    return own + sum(cpu_seconds(int(child)) for child in children)


@dataclass(frozen=True)
class Server:
    pid: int
    target: str
    metrics_address: str = ""

    def metric(self, name: str) -> float:
        """Returns the sum of the metric series whose names match the pattern `name`."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.metrics_address}/metrics", timeout=60) as page:
            text = page.read().decode()
        return sum(map(float, re.findall(rf"(?m)^{name}(?:{{.*}})? (\S+)$", text)))

    def await_metric(self, name: str, value: float) -> None:
        give_up = time.monotonic() + 60
        while self.metric(name) != value:
            if time.monotonic() > give_up:
                raise TimeoutError(f"{name} never reached {value} at {self.target}")
            time.sleep(0.2)

    def memory(self, key: str = "VmRSS") -> int:
        """Returns a memory figure of the process, in bytes. The key VmHWM gives the peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(status.partition(f"{key}:")[2].split()[0])

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))

    def load_test(self, *flags: object) -> dict[str, Any]:
        command = [str(HOTROW), "loadtest", f"--target={self.target}", "--json=-"]
        result = subprocess.run([*command, *map(str, flags)], capture_output=True, text=True)
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return dict(json.loads(result.stdout))

    def saturate(self, seconds: float, *flags: object) -> Figures:
        before = cpu_seconds(self.pid)
        report = self.load_test(f"--duration={seconds}s", "--warm-up=0", "--max-errors=0", *flags)
        cpu = cpu_seconds(self.pid) - before
        return Figures(report["requests_per_second"], 1e6 * cpu / report["requests"])


@contextmanager
def started(
    command: Sequence[object],
    ready: str = r"(?s)address=(\S+).*msg=ready|msg=ready address=(\S+)",
    environment: Mapping[str, str] | None = None,
    cores: Sequence[int] = (SERVER_CORE,),
) -> Iterator[Server]:
    """Runs a server. `ready` must match its log once it answers, and capture its address."""
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(pinned, stdout=log, stderr=log, env=environment) as process,
    ):
        try:
            give_up = time.monotonic() + START_SECONDS
            while not (match := re.search(ready, text := Path(log.name).read_text())):
                if process.poll() is not None or time.monotonic() > give_up:
                    raise RuntimeError(f"{command[0]} did not start:\n{text}")
                time.sleep(0.1)
            metrics = re.findall(r" metrics=(\S+)", text)[:1]
            yield Server(process.pid, next(filter(None, match.groups())), *metrics)
        finally:
            process.terminate()


def synthesise(folder: Path, precision: str, *shape: object) -> None:
    """Makes a model in `folder`, from these flags of `hotrow synth`."""
    flags = ["--force", "--stored=fp16", f"--precision={precision}", *map(str, shape)]
    subprocess.run([HOTROW, "synth", folder, *flags], check=True, capture_output=True)


def serving(
    config: Path, program: Path = HOTROW, cores: Sequence[int] = (SERVER_CORE,)
) -> AbstractContextManager[Server]:
    listen = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]
    return started([program, "serve", "--device=cpu", "--config", config, *listen], cores=cores)


def hotrow_serving(
    folder: Path, precision: str, *shape: object, settings: str = ""
) -> AbstractContextManager[Server]:
    """Serves a synthetic model, with `settings` appended to its config."""
    synthesise(folder, precision, *shape)
    config = folder / "hotrow.yaml"
    config.write_text(config.read_text() + settings)
    return serving(config)
