"""The blocking client and the asyncio one, which differ only in how they wait."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import ClassVar, Self

import grpc
from numpy.typing import ArrayLike

from hotrow import _inverse, _protocol
from hotrow._batch import Bags, Batch, Inputs, as_batch, as_names
from hotrow._channel import Connection, Tls, backoff_after, open_channel, was_cut_off
from hotrow._protocol import DataType, Description, Embeddings
from hotrow._scores import Scores, decode_score, encode_score

# Calls go to the replicas in turn, so this many calls are taken to reach every replica.
CALLS_TO_REACH_ALL = 64


class RpcError(Exception):
    """A call failed, after any retries. `code` and `message` come from the server or from gRPC."""

    def __init__(self, target: str, code: grpc.StatusCode, message: str) -> None:
        super().__init__(target, code, message)
        self.target = target
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.target}: {self.code.name}: {self.message}"


class _Wait:
    """The decisions of `wait_for`. A client sends `request`, and reports each outcome here."""

    # Pausing between good replies gives a new channel the time to connect to every replica.
    _SECONDS_AFTER_GOOD = 0.005
    _SECONDS_AFTER_BAD = 0.05
    _SECONDS_FOR_CALL = 5.0
    _NOT_YET = (
        grpc.StatusCode.FAILED_PRECONDITION,
        grpc.StatusCode.UNAVAILABLE,
        grpc.StatusCode.DEADLINE_EXCEEDED,
    )

    def __init__(self, target: str, model: str, version: int, delta: int, timeout: float) -> None:
        if version < 1 or delta < 0:
            raise ValueError(f"versions start at 1 and deltas at 0, not {version} and {delta}")
        self.request = _protocol.encode_lookup(Batch([], [], []), model, version, all_shards=True)
        self._target = target
        self._delta = delta
        self._goal = f"version {version} with delta {delta} everywhere within {timeout:g} s"
        self._deadline = time.monotonic() + timeout
        self._good_replies = 0
        self._last_setback = ""

    def calls(self) -> Iterator[float]:
        """Yields the timeout of each call until the wait is over. Raises if the time runs out."""
        while self._good_replies < CALLS_TO_REACH_ALL:
            if (seconds := self._deadline - time.monotonic()) <= 0:
                raise self._timed_out()
            yield min(seconds, self._SECONDS_FOR_CALL)

    def pause_after_reply(self, reply: bytes) -> float:
        delta = _protocol.decode_lookup(reply).delta
        if delta < self._delta:
            return self._start_again(f"a reply with delta {delta}")
        self._good_replies += 1
        return self._SECONDS_AFTER_GOOD

    def pause_after_error(self, error: grpc.RpcError) -> float:
        """Raises `error` unless waiting may cure it."""
        if error.code() not in self._NOT_YET and not was_cut_off(error):
            raise error
        is_last_call = self._deadline - time.monotonic() < self._SECONDS_AFTER_BAD
        if is_last_call and (self._last_setback or self._good_replies):
            # The wait's own deadline may have ended this call, so the earlier ones say more.
            return self._SECONDS_AFTER_BAD
        return self._start_again(f"{error.code().name}: {error.details()}")

    def _start_again(self, setback: str) -> float:
        self._good_replies, self._last_setback = 0, setback
        return self._SECONDS_AFTER_BAD

    def _timed_out(self) -> RpcError:
        seen = [self._last_setback] if self._last_setback else []
        if self._good_replies or not seen:
            seen.append(f"{self._good_replies} of the {CALLS_TO_REACH_ALL} good replies needed")
        message = f"it did not serve {self._goal}; last seen: {', and then '.join(seen)}"
        return RpcError(self._target, grpc.StatusCode.DEADLINE_EXCEEDED, message)


class _BaseClient:
    _api: ClassVar[ModuleType]

    def __init__(
        self,
        target: str = "127.0.0.1:50051",
        *,
        model: str = "",
        model_version: int = 0,
        model_id: int = 0,
        timeout: float = 5.0,
        retries: int = 2,
        tls: Tls | None = None,
        channel_options: Mapping[str, str | int] | None = None,
    ) -> None:
        """Creates a client, which connects at its first call.

        Args:
            target: `HOST:PORT`, or any gRPC target. Calls go to its addresses in turn.
            model: The model to use. If empty, the server uses its default model, or its only one.
            model_version: The version that must answer, or 0 for the server's default.
            model_id: The `Model.id` that must answer, or 0 for any.
            timeout: Seconds for a call, with its retries.
            retries: How many times to resend a call that a server could not take or finish.
            tls: The TLS settings. Without them, the connection is not encrypted.
            channel_options: gRPC's channel arguments, which override the client's own.
        """
        self.target = target
        self.model = model
        self.model_version = model_version
        self.model_id = model_id
        self.timeout = timeout
        self._retries = retries
        self._tls = tls
        self._channel_options = dict(channel_options or {})
        self._opened: Connection | None = self._connect()

    def __getstate__(self) -> dict[str, object]:
        """A copy has the client's settings, and opens a connection of its own at its first call."""
        return vars(self) | {"_opened": None}

    def _connect(self) -> Connection:
        options = self._channel_options
        return Connection(open_channel(self._api, self.target, self._retries, self._tls, options))

    @property
    def _connection(self) -> Connection:
        if self._opened is None or self._opened.is_inherited:
            self._opened = self._connect()
        return self._opened

    def _pins(
        self, model: str | None, model_version: int | None, model_id: int | None
    ) -> tuple[str, int, int]:
        return (
            self.model if model is None else model,
            self.model_version if model_version is None else model_version,
            self.model_id if model_id is None else model_id,
        )

    def _lookup_request(
        self,
        inputs: Inputs,
        weights: Mapping[str, Bags] | None,
        outputs: Iterable[Iterable[str]],
        dtype: DataType,
        model: str | None,
        model_version: int | None,
        model_id: int | None,
    ) -> tuple[bytes, Callable[[bytes], Embeddings]]:
        """Returns the encoded request, and a function that decodes its reply."""
        batch = as_batch(inputs, weights)
        groups = [as_names(group, "each output") for group in outputs]
        inverse = batch.inverse_indices
        asked = groups if inverse is None else _inverse.one_output_per_feature(groups)
        model, version, model_id = self._pins(model, model_version, model_id)
        request = _protocol.encode_lookup(batch, model, version, asked, dtype, model_id=model_id)

        def decode(reply: bytes) -> Embeddings:
            answer = _protocol.decode_lookup(reply)
            if inverse is None:
                return answer
            return _inverse.expand_to_samples(answer, inverse, groups)

        return request, decode

    def _score_request(
        self,
        inputs: Inputs,
        dense: Mapping[str, ArrayLike] | None,
        weights: Mapping[str, Bags] | None,
        model: str | None,
        model_version: int | None,
        model_id: int | None,
    ) -> bytes:
        batch = _inverse.with_a_bag_per_sample(as_batch(inputs, weights))
        pins = self._pins(model, model_version, model_id)
        return encode_score(batch, {} if dense is None else dense, *pins)

    def _wait(self, version: int, delta: int, model: str | None, timeout: float) -> _Wait:
        return _Wait(self.target, self.model if model is None else model, version, delta, timeout)

    def _channel_without_retries(self) -> grpc.Channel:
        """Opens a channel for `wait_for`. A retry would hide a replica that is still loading."""
        options = self._channel_options | {"grpc.enable_retries": 0}
        return open_channel(self._api, self.target, 0, self._tls, options)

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
        model_id: int | None = None,
        timeout: float | None = None,
        metadata: Iterable[tuple[str, str]] = (),
    ) -> Embeddings:
        """Looks up a batch.

        Args:
            inputs: Each feature's bags of ids, a KeyedJaggedTensor or a Batch.
            weights: Weights for a dict of inputs, in the same shape. A feature may be left out.
            outputs: The features to put side by side in each of the answer's tensors.
            dtype: The answer's type. bfloat16 is returned as its bits, in uint16.
            model: Overrides the client's setting. So do `model_version`, `model_id` and `timeout`.
            metadata: Headers, such as `traceparent`.

        Raises:
            TypeError, ValueError: The inputs are malformed, and nothing was sent.
            RpcError: The server refused them, or did not answer.
        """
        request, decode = self._lookup_request(
            inputs, weights, outputs, dtype, model, model_version, model_id
        )
        return decode(self._call(self._connection.lookup, request, timeout, metadata))

    def score(
        self,
        inputs: Inputs,
        dense: Mapping[str, ArrayLike] | None = None,
        *,
        weights: Mapping[str, Bags] | None = None,
        model: str | None = None,
        model_version: int | None = None,
        model_id: int | None = None,
        timeout: float | None = None,
        metadata: Iterable[tuple[str, str]] = (),
    ) -> Scores:
        """Runs the whole model on a batch, and returns its outputs.

        A feature or dense input that has one bag or row, where the others have N, is repeated N
        times by the server. The other arguments, and the errors, are those of `lookup`.

        Args:
            inputs: Each feature's bags of ids, a KeyedJaggedTensor or a Batch.
            dense: The model's other inputs by name, as arrays, tensors or lists. float64 is sent as
                float32, and every integer type but int32 as int64.
        """
        request = self._score_request(inputs, dense, weights, model, model_version, model_id)
        return decode_score(self._call(self._connection.score, request, timeout, metadata))

    def _call(
        self,
        method: grpc.UnaryUnaryMultiCallable,
        request: bytes,
        timeout: float | None,
        metadata: Iterable[tuple[str, str]],
    ) -> bytes:
        """Returns the reply, and asks again for one that is cut off."""
        headers = tuple(metadata)
        deadline = time.monotonic() + self._timeout(timeout)
        with self._calling():
            for attempt in itertools.count(1):
                try:
                    seconds = deadline - time.monotonic()
                    reply: bytes = method(request, timeout=seconds, metadata=headers)
                    break
                except grpc.RpcError as error:
                    time.sleep(self._backoff_or_raise(error, attempt, deadline))
        return reply

    def describe(self, *, timeout: float | None = None) -> Description:
        """Lists the loaded versions of every model, with their features."""
        with self._calling():
            reply = self._connection.describe(b"", timeout=self._timeout(timeout))
        return _protocol.decode_description(reply)

    def wait_until_ready(self, timeout: float = 60.0) -> None:
        """Waits until a server is listening and reports that it is ready."""
        with self._calling():
            replies = self._connection.watch_health(b"", timeout=timeout, wait_for_ready=True)
            if not any(map(_protocol.is_serving, replies)):
                raise self._never_ready()
            replies.cancel()

    def wait_for(
        self, version: int, delta: int = 0, *, model: str | None = None, timeout: float = 60.0
    ) -> None:
        """Waits until every replica and shard serves `version`, with at least `delta` applied.

        It goes on waiting if the version is not loaded, or if no server is up. The client's
        `model_version` and `model_id` do not apply.

        Raises:
            RpcError: The model is unknown, or the time ran out. The message then says what the
                servers last answered, and the code is DEADLINE_EXCEEDED.
        """
        wait = self._wait(version, delta, model, timeout)
        with self._calling(), self._channel_without_retries() as channel:
            lookup = Connection(channel).lookup
            for seconds in wait.calls():
                try:
                    pause = wait.pause_after_reply(lookup(wait.request, timeout=seconds))
                except grpc.RpcError as error:
                    pause = wait.pause_after_error(error)
                time.sleep(pause)

    def close(self) -> None:
        self._connection.channel.close()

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
        model_id: int | None = None,
        timeout: float | None = None,
        metadata: Iterable[tuple[str, str]] = (),
    ) -> Embeddings:
        """See `Client.lookup`."""
        request, decode = self._lookup_request(
            inputs, weights, outputs, dtype, model, model_version, model_id
        )
        return decode(await self._call(self._connection.lookup, request, timeout, metadata))

    async def score(
        self,
        inputs: Inputs,
        dense: Mapping[str, ArrayLike] | None = None,
        *,
        weights: Mapping[str, Bags] | None = None,
        model: str | None = None,
        model_version: int | None = None,
        model_id: int | None = None,
        timeout: float | None = None,
        metadata: Iterable[tuple[str, str]] = (),
    ) -> Scores:
        """See `Client.score`."""
        request = self._score_request(inputs, dense, weights, model, model_version, model_id)
        return decode_score(await self._call(self._connection.score, request, timeout, metadata))

    async def _call(
        self,
        method: grpc.aio.UnaryUnaryMultiCallable,
        request: bytes,
        timeout: float | None,
        metadata: Iterable[tuple[str, str]],
    ) -> bytes:
        """Returns the reply, and asks again for one that is cut off."""
        headers = tuple(metadata)
        deadline = time.monotonic() + self._timeout(timeout)
        with self._calling():
            for attempt in itertools.count(1):
                try:
                    seconds = deadline - time.monotonic()
                    reply: bytes = await method(request, timeout=seconds, metadata=headers)
                    break
                except grpc.RpcError as error:
                    await asyncio.sleep(self._backoff_or_raise(error, attempt, deadline))
        return reply

    async def describe(self, *, timeout: float | None = None) -> Description:
        """See `Client.describe`."""
        with self._calling():
            reply = await self._connection.describe(b"", timeout=self._timeout(timeout))
        return _protocol.decode_description(reply)

    async def wait_until_ready(self, timeout: float = 60.0) -> None:
        """See `Client.wait_until_ready`."""
        with self._calling():
            replies = self._connection.watch_health(b"", timeout=timeout, wait_for_ready=True)
            async for reply in replies:
                if _protocol.is_serving(reply):
                    replies.cancel()
                    return
        raise self._never_ready()

    async def wait_for(
        self, version: int, delta: int = 0, *, model: str | None = None, timeout: float = 60.0
    ) -> None:
        """See `Client.wait_for`."""
        wait = self._wait(version, delta, model, timeout)
        with self._calling():
            async with self._channel_without_retries() as channel:
                lookup = Connection(channel).lookup
                for seconds in wait.calls():
                    try:
                        pause = wait.pause_after_reply(await lookup(wait.request, timeout=seconds))
                    except grpc.RpcError as error:
                        pause = wait.pause_after_error(error)
                    await asyncio.sleep(pause)

    async def close(self) -> None:
        await self._connection.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
