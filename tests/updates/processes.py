"""Servers whose logs go to a file, and that a test may kill."""

import re
import subprocess
import time
import urllib.request

from serving import BUILD

import hotrow


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def pack(*arguments):
    command = [BUILD / "hotrow", "pack", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


class Server:
    """It is listening once it is made, but may not be ready."""

    def __init__(self, config, *flags, address="127.0.0.1:0", device="cpu"):
        self._command = [BUILD / "hotrow", "serve", f"--config={config}", *flags]
        self._command += [
            f"--device={device}",
            f"--listen={address}",
            "--metrics-listen=127.0.0.1:0",
        ]
        self._log = config.with_name(f"{config.stem}-{id(self)}.log")
        self._start()

    def _start(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command, stderr=log)
        found = eventually(lambda: re.search(r"address=(\S+) metrics=(\S+)", self.log()))
        self._metrics = f"http://{found[2]}/metrics"
        # It must reach a server that is not ready too.
        plain = {"grpc.service_config": "{}", "grpc.use_local_subchannel_pool": 1}
        self.client = hotrow.Client(found[1], timeout=30, retries=0, channel_options=plain)

    def log(self):
        text = self._log.read_text()
        assert self.process.poll() is None, text
        return text

    def is_ready(self):
        return re.findall(r'msg="?(ready|not ready)', self.log())[-1:] == ["ready"]

    def metric(self, name):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            self._metrics
        ) as page:
            found = re.search(rf"^hotrow_{name}{{.*}} (\S+)$", page.read().decode(), re.M)
        return float(found[1]) if found else None

    def kill(self):
        self.client.close()
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self._start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
