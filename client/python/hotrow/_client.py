"""The blocking client and the asyncio one, which differ only in how they wait."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import ClassVar, Self

import grpc

from hotrow import _inverse, _protocol
from hotrow._batch import Bags, Inputs, as_batch, as_names
from hotrow._channel import SERVICE, Tls, backoff_after, open_channel, was_cut_off
from hotrow._protocol import DataType, Description, Embeddings


class RpcError(Exception):
    """A call failed, after any retries. `code` and `message` come from the server or from gRPC."""

    def __init__(self, target: str, code: grpc.StatusCode, message: str) -> None:
        super().__init__(target, code, message)
        self.target = target
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.target}: {self.code.name}: {self.message}"


class _BaseClient:
    _api: ClassVar[ModuleType]

    def __init__(
        self,
        target: str = "127.0.0.1:50051",
        *,
        model: str = "",
        model_version: int = 0,
        timeout: float = 5.0,
        retries: int = 2,
        tls: Tls | None = None,
        channel_options: Mapping[str, str | int] | None = None,
    ) -> None:
        """Creates a client, which connects at its first call.

        Args:
            target: `HOST:PORT`, or any gRPC target. Calls go to its addresses in turn.
            model: The model to use. If empty, the server uses its default model, or its only one.
            model_version: The version that lookups must have, or 0 for the server's default.
            timeout: Seconds for a call, with its retries.
            retries: How many times to resend a call that gets UNAVAILABLE or a cut-off reply.
            tls: The TLS settings. Without them, the connection is not encrypted.
            channel_options: gRPC's channel arguments, which override the client's own.
        """
        self.target = target
        self.model = model
        self.model_version = model_version
        self.timeout = timeout
        self._retries = retries
        self._channel = open_channel(self._api, target, retries, tls, channel_options or {})
        self._lookup = self._channel.unary_unary(f"/{SERVICE}/Lookup")
        self._describe = self._channel.unary_unary(f"/{SERVICE}/Describe")
        self._watch_health = self._channel.unary_stream("/grpc.health.v1.Health/Watch")

    def _request(
        self,
        inputs: Inputs,
        weights: Mapping[str, Bags] | None,
        outputs: Iterable[Iterable[str]],
        dtype: DataType,
        model: str | None,
        model_version: int | None,
    ) -> tuple[bytes, Callable[[bytes], Embeddings]]:
        """Returns the encoded request, and a function that decodes its reply."""
        batch = as_batch(inputs, weights)
        groups = [as_names(group, "each output") for group in outputs]
        inverse = batch.inverse_indices
        request = _protocol.encode_lookup(
            batch,
            self.model if model is None else model,
            self.model_version if model_version is None else model_version,
            groups if inverse is None else _inverse.one_output_per_feature(groups),
            dtype,
        )

        def decode(reply: bytes) -> Embeddings:
            answer = _protocol.decode_lookup(reply)
            return (
                answer if inverse is None else _inverse.expand_to_samples(answer, inverse, groups)
            )

        return request, decode

    def _timeout(self, timeout: float | None) -> float:
        return self.timeout if timeout is None else timeout

    def _backoff_or_raise(self, error: grpc.RpcError, attempt: int, deadline: float) -> float:
        """Returns the seconds to wait before asking again for a reply that was cut off.

        Raises `error` if this was the last attempt, or if it is any other failure, which gRPC has
        retried already if the policy allows.
        """
        if attempt > self._retries or not was_cut_off(error):
            raise error
        return max(0, min(backoff_after(attempt), deadline - time.monotonic()))

    def _never_ready(self) -> RpcError:
        return RpcError(self.target, grpc.StatusCode.UNAVAILABLE, "it stopped before it was ready")

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise RpcError(self.target, error.code(), error.details() or "") from None


class Client(_BaseClient):
    """A connection to a server, or to its replicas. Threads may share it."""

    _api = grpc

    def lookup(
        self,
        inputs: Inputs,
        *,
        weights: Mapping[str, Bags] | None = None,
        outputs: Iterable[Iterable[str]] = (),
        dtype: DataType = "float32",
        model: str | None = None,
        model_version: int | None = None,
        timeout: float | None = None,
        metadata: Iterable[tuple[str, str]] = (),
    ) -> Embeddings:
        """Looks up a batch.

        Args:
            inputs: Each feature's bags of ids, a KeyedJaggedTensor or a Batch.
            weights: Weights for a dict of inputs, in the same shape. A feature may be left out.
            outputs: The features to put side by side in each of the answer's tensors.
            dtype: The answer's type. bfloat16 is returned as its bits, in uint16.
            model: Overrides the client's setting. So do `model_version` and `timeout`.
            metadata: Headers, such as `traceparent`.

        Raises:
            TypeError, ValueError: The inputs are malformed, and nothing was sent.
            RpcError: The server refused them, or did not answer.
        """
        request, decode = self._request(inputs, weights, outputs, dtype, model, model_version)
        headers = tuple(metadata)
        deadline = time.monotonic() + self._timeout(timeout)
        with self._calling():
            for attempt in itertools.count(1):
                try:
                    seconds = deadline - time.monotonic()
                    reply = self._lookup(request, timeout=seconds, metadata=headers)
                    break
                except grpc.RpcError as error:
                    time.sleep(self._backoff_or_raise(error, attempt, deadline))
        return decode(reply)

    def describe(self, *, timeout: float | None = None) -> Description:
        """Lists the loaded versions of every model, with their features."""
        with self._calling():
            reply = self._describe(b"", timeout=self._timeout(timeout))
        return _protocol.decode_description(reply)

    def wait_until_ready(self, timeout: float = 60.0) -> None:
        """Waits until a server is listening and reports that it is ready."""
        with self._calling():
            replies = self._watch_health(b"", timeout=timeout, wait_for_ready=True)
            if not any(map(_protocol.is_serving, replies)):
                raise self._never_ready()
            replies.cancel()

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """A `Client` for asyncio. Make it in the event loop that will use it.

    Cancelling a task cancels its call.
    """

    _api = grpc.aio

    async def lookup(
        self,
        inputs: Inputs,
        *,
        weights: Mapping[str, Bags] | None = None,
        outputs: Iterable[Iterable[str]] = (),
        dtype: DataType = "float32",
        model: str | None = None,
        model_version: int | None = None,
        timeout: float | None = None,
        metadata: Iterable[tuple[str, str]] = (),
    ) -> Embeddings:
        """See `Client.lookup`."""
        request, decode = self._request(inputs, weights, outputs, dtype, model, model_version)
        headers = tuple(metadata)
        deadline = time.monotonic() + self._timeout(timeout)
        with self._calling():
            for attempt in itertools.count(1):
                try:
                    seconds = deadline - time.monotonic()
                    reply = await self._lookup(request, timeout=seconds, metadata=headers)
                    break
                except grpc.RpcError as error:
                    await asyncio.sleep(self._backoff_or_raise(error, attempt, deadline))
        return decode(reply)

    async def describe(self, *, timeout: float | None = None) -> Description:
        """See `Client.describe`."""
        with self._calling():
            reply = await self._describe(b"", timeout=self._timeout(timeout))
        return _protocol.decode_description(reply)

    async def wait_until_ready(self, timeout: float = 60.0) -> None:
        """See `Client.wait_until_ready`."""
        with self._calling():
            replies = self._watch_health(b"", timeout=timeout, wait_for_ready=True)
            async for reply in replies:
                if _protocol.is_serving(reply):
                    replies.cancel()
                    return
        raise self._never_ready()

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
