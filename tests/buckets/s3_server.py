"""A real S3 server on loopback: SeaweedFS, which `need_s3` in scripts/lib/setup.sh puts on PATH."""

import json
import os
import secrets
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ports import reserved_address

BUCKET = "models"
ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"

_SERVICES = ("master", "volume", "filer", "s3")


@dataclass(frozen=True)
class S3:
    endpoint: str  # As in http://127.0.0.1:8333

    @property
    def environment(self):
        """What points the Python package, and rclone's remote `s3:`, at this server."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_METADATA_ENDPOINT": self.endpoint,  # For obstore, which ignores the line above.
            "RCLONE_CONFIG": os.devnull,
            "RCLONE_CONFIG_S3_TYPE": "s3",
            "RCLONE_CONFIG_S3_PROVIDER": "SeaweedFS",
            "RCLONE_CONFIG_S3_ENDPOINT": self.endpoint,
            "RCLONE_CONFIG_S3_ACCESS_KEY_ID": ACCESS_KEY,
            "RCLONE_CONFIG_S3_SECRET_ACCESS_KEY": SECRET_KEY,
        }

    def new_url(self):
        """Returns the URL of a folder that nothing has used."""
        return f"s3://{BUCKET}/{secrets.token_hex(4)}"

    def rclone(self, *arguments, timeout=120):
        """Runs rclone, and returns what it prints. It takes this server's s3:// URLs as paths."""
        words = [str(word).replace("s3://", "s3:") for word in arguments]
        # rclone refuses a bundle of certificates for an endpoint that has no TLS.
        environment = {key: value for key, value in os.environ.items() if key != "AWS_CA_BUNDLE"}
        done = subprocess.run(
            ["rclone", *words],
            env=environment | self.environment,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if done.returncode:
            raise RuntimeError(f"rclone {' '.join(words)} failed: {done.stderr}")
        return done.stdout


@contextmanager
def s3_server():
    """Gives a running server that has the empty bucket `BUCKET`."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="s3-")))
        ports = {
            f"{service}.{kind}": stack.enter_context(reserved_address()).partition(":")[2]
            for service in _SERVICES
            for kind in ("port", "port.grpc")
        }
        for service in _SERVICES:  # No option moves these sockets.
            socket = Path(f"/tmp/seaweedfs-{service}-grpc-{ports[f'{service}.port.grpc']}.sock")
            stack.callback(socket.unlink, missing_ok=True)
        keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        identity = {"name": "tests", "credentials": [keys], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ports | {
            "ip": "127.0.0.1",
            "dir": folder,
            "master.telemetry": "false",
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "filer.localSocket": folder / "filer.sock",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.localSocket": folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
        log = stack.enter_context((folder / "log").open("w"))
        # setpriv ends the server if the tests are killed.
        command = ["setpriv", "--pdeathsig=KILL", *command]
        process = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
        stack.callback(process.kill)
        server = S3(f"http://127.0.0.1:{ports['s3.port']}")
        _wait_until_writable(server, process, folder / "log")
        yield server


def _wait_until_writable(server, process, log):
    """It takes one write at once, and then holds the others for 13 seconds while it warms up."""
    once = ["--retries=1", "--low-level-retries=1"]
    deadline = time.monotonic() + 120
    while True:
        try:
            for _ in range(2):
                server.rclone("copyto", __file__, f"s3://{BUCKET}/first", *once)
                server.rclone("deletefile", f"s3://{BUCKET}/first")
            return
        except RuntimeError as error:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()}") from error
            time.sleep(0.2)
