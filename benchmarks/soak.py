"""Runs a misbehaving client and a verified load against two shards, and watches for leaks.

It fails if a valid request fails, an answer is wrong, or file descriptors or bytes in flight are
not released.
"""

import argparse
import os
import random
import socket
import struct
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
from servers import GENERATOR_CORE, HOTROW, Server, synthesise
from shards import cluster
from turns import print_table

from hotrow._wire import delimited

SPELLS = 10
METHODS = [
    "/hotrow.v1.Embeddings/Lookup",
    "/hotrow.v1.Shard/LookupPart",
    "/hotrow.v1.Shard/LookupParts",
    "/inference.GRPCInferenceService/ModelInfer",
]
SETTINGS = "send_timeout: 5s\nlimits: {max_in_flight_size: 64MiB, max_request_ids: 500000}\n"
GOOD_LOAD = ["--rate=100", "--samples=8", "--warm-up=0", "--timeout=30s", "--max-errors=0"]
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def lookup_of(bags: int) -> bytes:
    ids = struct.pack(f"<{bags}q", *range(bags))
    return delimited(2, b"t0") + delimited(4, struct.pack("<I", 1) * bags) + delimited(5, ids)


class Vandal:
    """Each public method is one way for a client to misbehave."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.random = random.Random(1)
        self.requests = [lookup_of(bags) for bags in (1, 100, 4000)]
        self.channel = self._new_channel()

    def cancel(self) -> None:
        calls = [self._send(self.channel, timeout=30) for _ in range(5)]
        time.sleep(self.random.uniform(0, 0.002))
        for call in calls:
            call.cancel()

    def hurry(self) -> None:
        for call in [self._send(self.channel, self.random.uniform(0, 0.004)) for _ in range(5)]:
            call.exception()

    def garble(self) -> None:
        for method in METHODS:
            request = bytearray(self.random.choice(self.requests[:2]))
            for _ in range(3):
                request[self.random.randrange(min(len(request), 20))] = self.random.randrange(256)
            self.channel.unary_unary(method).future(bytes(request), timeout=30).exception()

    def hang_up(self) -> None:
        with self._new_channel() as channel:
            calls = [self._send(channel, timeout=30) for _ in range(3)]
            calls[0].exception()

    def reset_connections(self) -> None:
        host, _, port = self.server.target.rpartition(":")
        with ExitStack() as stack:
            for _ in range(20):
                peer = stack.enter_context(socket.create_connection((host, int(port)), timeout=30))
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                peer.sendall(HTTP2_PREFACE[: self.random.randrange(30)] + self.random.randbytes(40))

    def die_halfway(self) -> None:
        command = [str(HOTROW), "loadtest", f"--target={self.server.target}", "--samples=200"]
        with subprocess.Popen([*command, "--concurrency=4"], stderr=subprocess.DEVNULL) as client:
            time.sleep(0.2)
            client.kill()

    def _new_channel(self) -> grpc.Channel:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        return grpc.insecure_channel(self.server.target, options)

    def _send(self, channel: grpc.Channel, timeout: float) -> grpc.Future:
        request = self.random.choice(self.requests)
        return channel.unary_unary(METHODS[0]).future(request, timeout=timeout)

    def misbehave_until(self, done: Callable[[], bool]) -> Counter[str]:
        deeds = [self.cancel, self.hurry, self.garble, self.hang_up, self.reset_connections]
        counts: Counter[str] = Counter()
        while not done():
            (deed,) = self.random.choices([*deeds, self.die_halfway], [100, 100, 100, 30, 10, 1])
            deed()
            counts[deed.__name__] += 1
            time.sleep(0.02)
        return counts


def settle(servers: list[Server], descriptors: int) -> None:
    give_up = time.monotonic() + 60
    while True:
        in_flight = sum(server.metric("hotrow_in_flight_bytes") for server in servers)
        time.sleep(0.3)
        held = sum(server.descriptors() for server in servers)
        if in_flight == 0 and held <= descriptors:
            return
        if time.monotonic() > give_up:
            raise RuntimeError(f"left: {in_flight} bytes, and {held - descriptors} descriptors")


def soak(folder: Path, seconds: float) -> None:
    synthesise(folder, "int8", "--tables=2", "--rows=100000")
    with cluster(folder, 2, "row", SETTINGS) as shards, ThreadPoolExecutor(1) as background:
        entry = shards.shards[0]
        vandal = Vandal(entry)
        vandal.garble()
        shards.load_test(0.5)
        time.sleep(0.5)
        descriptors = sum(server.descriptors() for server in shards.shards)
        load = [
            f"--duration={seconds / SPELLS}s",
            *GOOD_LOAD,
            "--verify",
            folder / "model.safetensors",
        ]
        deeds: Counter[str] = Counter()
        rows = []
        for spell in range(1, SPELLS + 1):
            running = background.submit(entry.load_test, *load)
            deeds += vandal.misbehave_until(running.done)
            report = running.result()
            settle(shards.shards, descriptors)
            memory = " and ".join(str(server.memory() >> 20) for server in shards.shards)
            held = " and ".join(str(server.descriptors()) for server in shards.shards)
            rows.append([round(spell * seconds / SPELLS), report["requests"], memory, held])
        print_table(["Seconds", "Good requests", "RSS, MiB", "Descriptors"], rows)
        print(f"\n{entry.metric('hotrow_requests_total'):.0f} requests in all; {dict(deeds)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200, help="in all")
    flags = parser.parse_args()
    os.sched_setaffinity(0, {GENERATOR_CORE})
    with tempfile.TemporaryDirectory() as folder:
        soak(Path(folder), flags.seconds)


if __name__ == "__main__":
    main()
