"""Just enough of an HTTP/2 client to make the calls that gRPC's own would not."""

import contextlib
import struct
from typing import Self

from faults.relay import connect

LOOKUP = "/hotrow.v1.Embeddings/Lookup"
DESCRIBE = "/hotrow.v1.Embeddings/Describe"
WATCH = "/grpc.health.v1.Health/Watch"
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _WINDOW_UPDATE = 0, 1, 3, 4, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_INITIAL_WINDOW_SIZE = 4
_DEFAULT_WINDOW = 65535
_FRAME_BYTES = 16384


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + payload


def _headers(method: str) -> bytes:
    fields = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "hotrow"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    return b"".join(
        bytes([0, len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
        for name, value in fields.items()
    )


class DeafClient:
    """Reads no reply.

    With the default window, large replies get stuck in the socket. With 0, they never leave gRPC.
    """

    def __init__(self, target: str, window: int = 1 << 30) -> None:
        self.socket = connect(target)
        self.socket.settimeout(10)
        self._next_stream = 1
        settings = _frame(_SETTINGS, 0, 0, struct.pack("!HI", _INITIAL_WINDOW_SIZE, window))
        widen = _frame(_WINDOW_UPDATE, 0, 0, struct.pack("!I", 1 << 30))
        self._send(PREFACE + settings + widen)

    def open_calls(self, count: int, method: str = LOOKUP) -> None:
        """Starts calls, and sends no request."""
        self._send(b"".join(self._start(method)[1] for _ in range(count)))

    def call(self, request: bytes, method: str = LOOKUP, count: int = 1) -> None:
        """The requests of a connection must fit in HTTP/2's first window."""
        message = struct.pack("!BI", 0, len(request)) + request
        if count * len(message) > _DEFAULT_WINDOW:
            raise ValueError("the requests are too large")
        frames = []
        for _ in range(count):
            stream, headers = self._start(method)
            frames.append(headers)
            for start in range(0, len(message), _FRAME_BYTES):
                frames.append(_frame(_DATA, 0, stream, message[start : start + _FRAME_BYTES]))
            frames.append(_frame(_DATA, _END_STREAM, stream))
        self._send(b"".join(frames))

    def begin_request(self, declared_bytes: int) -> None:
        """Sends all but the end of a request that large, as fast as the server's windows allow."""
        stream, headers = self._start(LOOKUP)
        self._send(headers + _frame(_DATA, 0, stream, struct.pack("!BI", 0, declared_bytes)))
        window = _DEFAULT_WINDOW
        credit = {0: window - 5, stream: window - 5}
        with contextlib.suppress(OSError, struct.error), self.socket.makefile("rb") as incoming:
            for _ in range(declared_bytes // _FRAME_BYTES - 1):
                while min(credit.values()) < _FRAME_BYTES:
                    high, low, kind, _, target = struct.unpack("!BHBBI", incoming.read(9))
                    payload = incoming.read(high << 16 | low)
                    if kind == _WINDOW_UPDATE:
                        credit[target] += int.from_bytes(payload)
                    elif kind == _SETTINGS and payload:
                        settings = dict(struct.iter_unpack("!HI", payload))
                        wider = settings.get(_INITIAL_WINDOW_SIZE, window) - window
                        window, credit[stream] = window + wider, credit[stream] + wider
                        self.socket.sendall(_frame(_SETTINGS, _ACK, 0))
                    elif kind in (_HEADERS, _RST_STREAM):
                        return
                self.socket.sendall(_frame(_DATA, 0, stream, bytes(_FRAME_BYTES)))
                credit = {key: left - _FRAME_BYTES for key, left in credit.items()}

    def _start(self, method: str) -> tuple[int, bytes]:
        stream = self._next_stream
        self._next_stream += 2
        return stream, _frame(_HEADERS, _END_HEADERS, stream, _headers(method))

    def _send(self, frames: bytes) -> None:
        with contextlib.suppress(OSError):  # The server may hang up on such a client.
            self.socket.sendall(frames)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.socket.close()
