"""Opens a client's gRPC channel, with its limits, balancing, retries and TLS."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from types import ModuleType

import grpc

SERVICE = "hotrow.v1.Embeddings"
REPLY_BEGUN = "hotrow-reply-begun"

# The retry policy. The C++ client has the same one in client/retry_policy.h, which gives the
# reasons, and tests/python/test_retry_policy.py fails if the two differ.
RETRIED_STATUS = "UNAVAILABLE"
DROPPED_STATUS = "CANCELLED"
INITIAL_BACKOFF_MS = 10
BACKOFF_MULTIPLIER = 4
MAX_BACKOFF_MS = 1000
MAX_ATTEMPTS = 5
RETRY_TOKENS = 1000
INITIAL_RECONNECT_BACKOFF_MS = 100
MAX_RECONNECT_BACKOFF_MS = 1000
PING_INTERVAL_MS = 500
PING_TIMEOUT_MS = 1000
PING_TIMEOUT_ARGUMENT = "grpc.http2.ping_timeout_ms"
WINDOW_BYTES = 16777216

Pem = bytes | str | PathLike[str]


@dataclass(frozen=True)
class Tls:
    """A client's TLS settings. Each file is given by its path, or as PEM bytes.

    Attributes:
        ca: The authorities that may vouch for the server; by default, the public ones.
        certificate: The client's own chain, for mutual TLS.
        key: That certificate's private key.
        server_name: The name in the server's certificate, if it is not the target's host.
    """

    ca: Pem | None = None
    certificate: Pem | None = field(default=None, repr=False)  # One PEM may have the key too.
    key: Pem | None = field(default=None, repr=False)
    server_name: str | None = None

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("mutual TLS needs both a certificate and its key")

    def credentials(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(
            _read(self.ca, "ca"), _read(self.key, "key"), _read(self.certificate, "certificate")
        )


def _read(pem: Pem | None, what: str) -> bytes | None:
    if pem is None:
        return None
    # Treated as a path, the key's text would appear in an error message.
    if isinstance(pem, str) and "-----BEGIN" in pem:
        raise TypeError(f"the TLS {what} must be a path or bytes; encode the text")
    contents = pem if isinstance(pem, bytes) else Path(pem).read_bytes()
    if b"-----BEGIN" not in contents:
        raise ValueError(f"the TLS {what} is not in PEM format")
    return contents


def _service_config(retries: int) -> str:
    if not 0 <= retries < MAX_ATTEMPTS:
        raise ValueError(f"retries must be from 0 to {MAX_ATTEMPTS - 1}, not {retries}")
    policy = {
        "maxAttempts": retries + 1,
        "retryableStatusCodes": [RETRIED_STATUS, DROPPED_STATUS],
        "initialBackoff": f"{INITIAL_BACKOFF_MS / 1000:g}s",
        "backoffMultiplier": BACKOFF_MULTIPLIER,
        "maxBackoff": f"{MAX_BACKOFF_MS / 1000:g}s",
    }
    methods = [{"name": [{"service": SERVICE}], "retryPolicy": policy}] if retries else []
    return json.dumps(
        {
            "loadBalancingConfig": [{"round_robin": {}}],
            "methodConfig": methods,
            # So as not to add to an outage, retries stop while failures lead successes by 500.
            "retryThrottling": {"maxTokens": RETRY_TOKENS, "tokenRatio": 1},
        }
    )


def backoff_after(attempt: int) -> float:
    """Returns the seconds to wait after attempt number `attempt` has failed, counting from 1."""
    milliseconds: int = INITIAL_BACKOFF_MS * BACKOFF_MULTIPLIER ** (attempt - 1)
    return min(milliseconds, MAX_BACKOFF_MS) / 1000


def was_cut_off(error: grpc.RpcError) -> bool:
    """Returns whether the connection broke during a successful reply, which gRPC does not retry."""
    broke = error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNKNOWN)
    return broke and any(key == REPLY_BEGUN for key, _ in error.initial_metadata() or ())


def _keep_reply_buffers() -> None:
    """Stops glibc from giving gRPC's buffers back to the kernel after every call.

    glibc trims its heap when the free space exceeds twice the largest block that has been freed,
    and gRPC frees two copies of each reply. Faulting those pages in again doubles the time of a
    call. Freeing one large block raises the threshold. The block's pages are never touched, and a
    process that has tuned its allocator is not affected.
    """
    bytes(16 << 20)


def open_channel(
    api: ModuleType, target: str, retries: int, tls: Tls | None, overrides: Mapping[str, str | int]
) -> grpc.Channel:
    """Opens a channel with `api`, which is the module `grpc` or `grpc.aio`."""
    _keep_reply_buffers()
    options: dict[str, str | int] = {
        "grpc.service_config": _service_config(retries),
        # The server limits the size of replies, so the client need not.
        "grpc.max_receive_message_length": -1,
        # By default, a request of over 256 KiB is never retried.
        "grpc.per_rpc_retry_buffer_size": 2**31 - 1,
        # By default, a server that has come back or moved may go unnoticed for two minutes.
        "grpc.initial_reconnect_backoff_ms": INITIAL_RECONNECT_BACKOFF_MS,
        "grpc.max_reconnect_backoff_ms": MAX_RECONNECT_BACKOFF_MS,
        "grpc.dns_min_time_between_resolutions_ms": MAX_RECONNECT_BACKOFF_MS,
        # A server that has frozen closes no connection, so pings must find it out.
        "grpc.keepalive_time_ms": PING_INTERVAL_MS,
        "grpc.keepalive_timeout_ms": PING_TIMEOUT_MS,
        PING_TIMEOUT_ARGUMENT: PING_TIMEOUT_MS,
        "grpc.http2.max_pings_without_data": 0,
        # http_proxy and https_proxy are meant for the way out to the web.
        "grpc.enable_http_proxy": int("grpc_proxy" in os.environ or "grpc.http_proxy" in overrides),
    }
    if tuple(map(int, grpc.__version__.split(".")[:2])) >= (1, 59):
        options |= {"grpc.http2.bdp_probe": 0, "grpc.http2.lookahead_bytes": WINDOW_BYTES}
    if tls and tls.server_name:
        options["grpc.ssl_target_name_override"] = tls.server_name
    listed = list({**options, **overrides}.items())
    if tls is None:
        return api.insecure_channel(target, listed)
    return api.secure_channel(target, tls.credentials(), listed)


class Connection:
    """An open channel, and the server's methods on it."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self.lookup = channel.unary_unary(f"/{SERVICE}/Lookup")
        self.score = channel.unary_unary(f"/{SERVICE}/Score")
        self.describe = channel.unary_unary(f"/{SERVICE}/Describe")
        self.watch_health = channel.unary_stream("/grpc.health.v1.Health/Watch")
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this process was forked from the one that the channel's sockets belong to."""
        return self._process != os.getpid()
