"""Starts the real server, which is in $HOTROW_BUILD or else in build/release."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import hotrow

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HOTROW_BUILD", ROOT / "build" / "release")).resolve()
SERVE = [BUILD / "hotrow", "serve", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]


@contextlib.contextmanager
def serve(*arguments, **client_options):
    """Gives a client of it."""
    with start(*arguments, **client_options) as (_, client):
        yield client


@contextlib.contextmanager
def start(*arguments, **client_options):
    """Gives its process, and a client of it."""
    with subprocess.Popen([*SERVE, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while "msg=ready" not in log:
                line = process.stderr.readline()
                assert line, log
                log += line
            target = re.search(r" address=(\S+)", log)[1]
            with hotrow.Client(target, timeout=120, **client_options) as client:
                yield process, client
        finally:
            process.terminate()
    assert process.returncode == 0


def refusal(*arguments):
    """The message with which the server declines to start."""
    done = subprocess.run([*SERVE, *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    return done.stderr.splitlines()[-1]


def run_python(*arguments):
    """Returns what it prints. It finds this checkout's package, and the server on its PATH."""
    paths = {"PYTHONPATH": ROOT / "client" / "python", "PATH": f"{BUILD}:{os.environ['PATH']}"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | paths, text=True, timeout=300)
