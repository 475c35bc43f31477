"""A baseline server: FBGEMM behind Python's gRPC, with hotrow's protocol.

Usage: python_server.py CHECKPOINT PRECISION REAL_HOST:PORT

It is written for speed rather than generality. It accepts only requests for every feature in order,
reads their ids in place, and copies the answer once. It forwards Describe to a real server.
"""

import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import fbgemm_tbe
import grpc
import torch

from hotrow import _wire as wire

SERVICE = "hotrow.v1.Embeddings"
FEATURES, LENGTHS, IDS = 2, 4, 5  # LookupRequest's fields.


class Lookup:
    def __init__(self, checkpoint: Path, precision: str) -> None:
        tables = fbgemm_tbe.read_tables(checkpoint)
        self.tbe = fbgemm_tbe.new_tbe(list(tables.values()), precision)
        names = [name.encode() for name in tables]
        self.features = b"".join(wire.delimited(FEATURES, name) for name in names)
        dims = b"".join(wire.varint(table.shape[1]) for table in tables.values())
        self.columns = b"".join(wire.delimited(1, n) for n in names) + wire.delimited(2, dims)
        self.head = cache(self.make_head)

    def make_head(self, rows: int, size: int) -> bytes:
        """Returns the bytes of a LookupResponse that precede the data of its one tensor."""
        tensor = self.columns + wire.number(3, rows) + wire.number(4, 1) + wire.header(5, size)
        return wire.number(2, 1) + wire.header(1, len(tensor) + size) + tensor

    def __call__(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        at = request.find(self.features)
        if at < 0:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "ask for every feature, in order")
        lists = wire.Message(memoryview(request)[at + len(self.features) :])
        lengths = torch.frombuffer(lists.view(LENGTHS), dtype=torch.int32)
        ids = torch.frombuffer(lists.view(IDS), dtype=torch.int64)
        answer = fbgemm_tbe.look_up(self.tbe, lengths, ids)
        return b"".join([self.head(len(answer), answer.nbytes), answer.data])


def serve(method: str, handler: Callable[[bytes, grpc.ServicerContext], bytes], real: str) -> None:
    """Serves one method until the process is ended. `real` is the server that answers Describe."""
    warnings.filterwarnings("ignore", "The given buffer is not writable")
    describe = grpc.insecure_channel(real).unary_unary(f"/{SERVICE}/Describe")
    methods = {method: handler, "Describe": lambda request, _: describe(request)}
    handlers = {name: grpc.unary_unary_rpc_method_handler(each) for name, each in methods.items()}
    # On one core, more threads only contend for the interpreter.
    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.max_receive_message_length", -1)])
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"msg=ready address=127.0.0.1:{port}", file=sys.stderr, flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    fbgemm_tbe.prepare()
    serve("Lookup", Lookup(Path(sys.argv[1]), sys.argv[2]), sys.argv[3])
