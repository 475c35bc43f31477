"""Servers whose config can be changed, and the changes that the tests make."""

import json
import signal
import subprocess
import time

import models
from peers import assert_agree
from serving import BUILD

import hotrow

BATCH = models.batch()


def tables(**changes):
    return [{"name": name, **changes.get(name, {})} for name in ("narrow", "odd", "wide")]


# "c" feeds two tables here, so the server calls the stand-in's feature "c@wide".
RENAMED = {"tables": tables(narrow={"features": ["a", "shared", "c"]})}

# This changes the fingerprint, and no answer to known ids.
HARMLESS = {"tables": tables(wide={"unknown_ids": "zero"})}


class Server:
    """A real server, which keeps its address across restarts."""

    def __init__(self, config, address):
        self.address, self.flags, self.keys = address, [], {}
        self._config, self._process = config, None

    def start(self, *entries, wait=True, **keys):
        self._write(entries, keys)
        command = [BUILD / "hotrow", "serve", "--config", self._config, "--device=cpu"]
        command += [f"--listen={self.address}", "--metrics-listen=127.0.0.1:0", *self.flags]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        if wait:
            self.wait_for("msg=ready")

    def reload(self, *entries, **keys):
        self._write(entries, keys)
        self.poll()
        self.wait_for('msg="config applied"')

    def poll(self):
        self._process.send_signal(signal.SIGHUP)

    def stop(self):
        if self._process:
            with self._process as process:
                process.kill()

    def wait_for(self, text):
        log = ""
        while text not in (line := self._process.stderr.readline()):
            log += line
            assert line, log
            assert "config refused" not in line

    def _write(self, entries, keys):
        self._config.write_text(json.dumps({"models": entries, **self.keys, **keys}))


class CountingClient(hotrow.Client):
    lookups = describes = 0

    def lookup(self, *arguments, **options):
        self.lookups += 1
        return super().lookup(*arguments, **options)

    def describe(self):
        self.describes += 1
        return super().describe()


def client_of(servers):
    """Returns a client that calls the servers in turn."""
    return CountingClient("ipv4:" + ",".join(server.address for server in servers), timeout=60)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def assert_answers_as(remote, module, batch=BATCH):
    theirs = module(batch)
    theirs = theirs[0] if isinstance(theirs, tuple) else theirs
    assert_agree(remote(batch).values(), theirs.values().detach())
