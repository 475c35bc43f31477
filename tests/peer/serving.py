"""Starts the real server, and talks to it with stock gRPC."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import grpc
import torch

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "release"

sys.path.append(str(ROOT / "proto"))
messages, services = grpc.protos_and_services("hotrow/v1/embeddings.proto")

DTYPES = {
    torch.float32: messages.DATA_TYPE_FLOAT32,
    torch.float16: messages.DATA_TYPE_FLOAT16,
    torch.bfloat16: messages.DATA_TYPE_BFLOAT16,
}


class Server:
    def __init__(self, target):
        self.target = target
        self.channel = grpc.insecure_channel(target, [("grpc.max_receive_message_length", -1)])

    def lookup(self, batch, dtype=torch.float32, outputs=(), **fields):
        """Sends a KeyedJaggedTensor. Returns a (feature names, matrix) pair per tensor."""
        weights = batch.weights_or_none()
        request = messages.LookupRequest(
            features=batch.keys(),
            lengths=batch.lengths().tolist(),
            ids=batch.values().tolist(),
            weights=[] if weights is None else weights.tolist(),
            outputs=[messages.FeatureGroup(features=group) for group in outputs],
            dtype=DTYPES[dtype],
            **fields,
        )
        response = services.EmbeddingsStub(self.channel).Lookup(request, timeout=120)
        return [
            (list(t.features), torch.frombuffer(bytearray(t.data), dtype=dtype).view(t.rows, -1))
            for t in response.tensors
        ]


@contextlib.contextmanager
def serve(*arguments):
    command = [BUILD / "hotrow", "serve", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]
    with subprocess.Popen([*command, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while "msg=ready" not in log:
                line = process.stderr.readline()
                assert line, log
                log += line
            server = Server(re.search(r" address=(\S+)", log)[1])
            with server.channel:
                yield server
        finally:
            process.terminate()
    assert process.returncode == 0
