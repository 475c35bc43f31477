"""No client can take all of a server's descriptors, memory or attention."""

import contextlib
import gzip
import http.client
import os
import re
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import grpc
import numpy as np
import pytest
from faults import misbehaviour as bad
from faults.abuse import FIXED_BYTES, IN_FLIGHT_BYTES, MIB, abuse
from faults.http2 import DESCRIBE, LOOKUP, PREFACE, WATCH
from faults.model import (
    TABLE,
    batch_of,
    calling,
    open_channel,
    plain_client,
    request_for,
    write_config,
    write_costly_config,
)
from faults.process import running, wait_until
from faults.relay import connect, reset
from grpc_health.v1 import health_pb2, health_pb2_grpc
from outcomes import await_calls

import hotrow

FEW_DESCRIPTORS = ["env", "GRPC_VERBOSITY=NONE", "prlimit", "--nofile=256"]
REFLECTION = [
    f"/grpc.reflection.{v}.ServerReflection/ServerReflectionInfo" for v in ["v1", "v1alpha"]
]
HAS_IPV6 = Path("/proc/net/if_inet6").exists()


def assert_serves(server):
    """To a client that has not connected yet."""
    with hotrow.Client(server.target, timeout=30) as client:
        np.testing.assert_array_equal(client.lookup({"item": [[7]]})["item"], TABLE[[7]])


def succeeds(call):
    with contextlib.suppress(hotrow.RpcError):
        call()
        return True
    return False


def await_serving(server):
    """A server may refuse calls while a flood lasts."""
    wait_until(lambda: succeeds(lambda: assert_serves(server)))


def liveness(address):
    with open_channel(address) as channel:
        request = health_pb2.HealthCheckRequest(service="liveness")
        return health_pb2_grpc.HealthStub(channel).Check(request, timeout=30).status


@pytest.fixture
def costly(tmp_path):
    limits = {"max_in_flight_size": IN_FLIGHT_BYTES}
    with running(write_costly_config(tmp_path, limits=limits, threads=2)) as server:
        yield server


def test_everything_at_once(tmp_path):
    report = abuse(tmp_path, seconds=15, deadline=30)
    assert report.faults() == []
    assert report.good.right > 0


@pytest.mark.parametrize("greeting", [b"", PREFACE, b"GET /metr"])
def test_more_connections_than_descriptors_stop_no_port(tmp_path, greeting):
    config = write_config(tmp_path, health_listen="127.0.0.1:0", send_timeout="10m")
    with (
        running(config, launcher=FEW_DESCRIPTORS) as server,
        bad.idle_connections(server.target, 300, greeting),
        bad.idle_connections(server.health_address, 300, greeting),
        bad.idle_connections(server.metrics_address, 300, greeting),
    ):
        assert_serves(server)
        assert liveness(server.health_address) == health_pb2.HealthCheckResponse.SERVING
        assert server.metric("hotrow_model_version") == 1
        assert server.descriptors() < 224


def test_a_new_client_gets_in_though_every_connection_is_in_use(tmp_path):
    config = write_config(tmp_path, limits={"max_connections": 2})
    with (
        running(config) as server,
        plain_client(server.target) as first,
        plain_client(server.target) as second,
        calling({"first": first, "second": second}) as outcomes,
    ):
        await_calls(outcomes)
        assert_serves(server)
        wait_until(lambda: "too many connections" in server.log())


def test_a_burst_of_calls_is_served(tmp_path):
    with running(write_config(tmp_path)) as server, contextlib.ExitStack() as stack:
        channels = [stack.enter_context(open_channel(server.target)) for _ in range(12)]
        lookups = [channel.unary_unary(LOOKUP) for channel in channels]
        request = request_for(np.ones((1, 1), np.int64))
        for lookup in lookups:
            lookup(request, timeout=60)
        server.process.send_signal(signal.SIGSTOP)
        calls = [lookup.future(request, timeout=120) for lookup in lookups * 500]
        server.process.send_signal(signal.SIGCONT)
        assert Counter(call.code().name for call in calls) == {"OK": 6000}


def test_connections_that_are_reset_at_once_leave_nothing_behind(tmp_path):
    with running(write_config(tmp_path), launcher=FEW_DESCRIPTORS) as server:
        before = server.descriptors()
        for _ in range(2000):
            with connect(server.target) as connection:
                reset(connection)
        assert_serves(server)
        wait_until(lambda: server.descriptors() <= before)


@pytest.mark.parametrize("method", [LOOKUP, DESCRIBE, WATCH])
def test_calls_that_never_send_a_request_take_little_memory(costly, method):
    before = costly.memory()
    with bad.calls_without_requests(costly.target, 50_000, method):
        await_serving(costly)
    assert costly.memory("VmHWM") - before < FIXED_BYTES // 2


@pytest.mark.parametrize("method", [LOOKUP, "/no.Such/Method", *REFLECTION])
def test_calls_that_come_faster_than_they_can_be_refused_take_little_memory(tmp_path, method):
    """The health port's thread, and gRPC's own for the stalled reply, read other ports' calls."""
    config = write_config(tmp_path, health_listen="127.0.0.1:0", threads=1)
    with running(config) as server, bad.stalled_reader(server.target):
        before = server.memory()
        with bad.calls_without_requests(server.target, 200_000, method):
            await_serving(server)
        assert server.memory("VmHWM") - before < FIXED_BYTES // 2


@pytest.mark.parametrize(("method", "count"), [(DESCRIBE, 5000), (WATCH, 50_000)])
def test_replies_that_are_never_read_take_little_memory(costly, method, count):
    before = costly.memory()
    with bad.unread_replies(costly.target, count, method), hotrow.Client(costly.target) as client:
        await_serving(costly)
        wait_until(lambda: succeeds(client.describe))
    assert costly.memory("VmHWM") - before < FIXED_BYTES // 2


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "[::1]:0"])
@pytest.mark.parametrize(("count", "size"), [(12, 60 * MIB), (200, 3 * MIB), (2, 400 * MIB)])
def test_requests_that_never_end_take_only_their_share(tmp_path, listen, count, size):
    if "::" in listen and not HAS_IPV6:
        pytest.skip("this kernel has no IPv6")
    config = write_config(tmp_path, limits={"max_in_flight_size": IN_FLIGHT_BYTES})
    with running(config, listen) as server, plain_client(server.target, retries=False) as client:
        before = server.memory()
        with (
            calling({"good": client}, bags=(1, 8)) as outcomes,
            bad.unfinished_requests(server.target, count, size),
        ):
            await_calls(outcomes)
            np.testing.assert_array_equal(client(np.ones((1, 2**20), int)), TABLE[[1]] * 2**20)
        assert not outcomes["good"].failures
        assert server.memory("VmHWM") - before < FIXED_BYTES // 2


def test_large_requests_get_through_though_they_do_not_all_fit_at_once(tmp_path):
    config = write_config(tmp_path, limits={"max_in_flight_size": IN_FLIGHT_BYTES})
    request = request_for(np.ones((1, bad.MOST_IDS), np.int64))
    with running(config) as server, open_channel(server.target) as channel:
        calls = [channel.unary_unary(LOOKUP).future(request, timeout=120) for _ in range(12)]
        assert {"OK"} <= {call.code().name for call in calls} <= {"OK", "UNAVAILABLE"}


def test_clients_that_have_sent_large_requests_leave_room_for_new_ones(tmp_path):
    config = write_config(tmp_path, limits={"max_in_flight_size": "16MiB"})
    with running(config) as server, contextlib.ExitStack() as stack:
        for _ in range(400):
            lookup = stack.enter_context(open_channel(server.target)).unary_unary(LOOKUP)
            assert lookup.future(bytes(2 * MIB), timeout=60).code().name == "INVALID_ARGUMENT"


def test_a_call_that_sends_no_request_is_ended_at_the_timeout(tmp_path):
    never = threading.Event()
    with (
        running(write_config(tmp_path, send_timeout="2s")) as server,
        open_channel(server.target) as channel,
    ):
        error = channel.stream_unary(LOOKUP).future(iter(never.wait, True), timeout=60).exception()
        never.set()
    assert (error.code().name, error.details()) == (
        "UNAVAILABLE",
        "the request did not arrive in time",
    )


def test_ids_that_many_tables_would_map_are_refused_before_they_are(costly):
    before = costly.memory()
    with (
        hotrow.Client(costly.target, timeout=60) as client,
        pytest.raises(hotrow.RpcError, match=r"RESOURCE_EXHAUSTED.*max_in_flight_size"),
    ):
        bad.lookup_in_thirty_tables(client)
    assert costly.memory("VmHWM") - before < IN_FLIGHT_BYTES + 32 * MIB


def test_long_bags_on_a_cached_table_take_little_memory(costly):
    before = costly.memory()
    with hotrow.Client(costly.target, timeout=120) as client:
        assert bad.lookup_of_two_long_bags(client)["cold"].tolist() == [[bad.MOST_IDS / 2]] * 2
    assert costly.memory("VmHWM") - before < IN_FLIGHT_BYTES + 32 * MIB


def test_a_stalled_reader_loses_its_room_when_others_need_it(tmp_path):
    config = write_config(tmp_path, limits={"max_in_flight_size": "16MiB"}, send_timeout="10m")
    large = batch_of(np.ones((8000, 1), np.int64))
    with (
        running(config) as server,
        hotrow.Client(server.target) as client,
        bad.stalled_reader(server.target),
    ):
        wait_until(lambda: server.metric("hotrow_in_flight_bytes") > 12 * MIB)
        wait_until(lambda: succeeds(lambda: client.lookup(large)), 30)


def test_queries_are_answered_by_a_thread_of_low_priority(costly):
    def ticks_by_niceness():
        ticks = Counter()
        for stat in Path(f"/proc/{costly.pid}/task").glob("*/stat"):
            fields = stat.read_text().rpartition(")")[2].split()
            ticks[int(fields[16]) - os.nice(0) > 0] += int(fields[11])
        return ticks

    if os.nice(0) >= 10:
        pytest.skip("every thread has a low priority")
    before = ticks_by_niceness()
    with open_channel(costly.target) as channel:
        for _ in range(300):
            channel.unary_unary(DESCRIBE)(b"", timeout=30)
    spent = ticks_by_niceness() - before
    assert spent[True] > spent[False]


def test_the_metrics_page_is_http(tmp_path):
    with running(write_config(tmp_path)) as server:
        connection = http.client.HTTPConnection(server.metrics_address, timeout=30)

        def get(path, method="GET", **headers):
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read()

        assert b"\nhotrow_model_version" in get("/metrics?unused=1")[1]
        kept = connection.sock
        assert get("/metrics", "HEAD") == (200, b"")
        assert b"\nhotrow_model_version" in gzip.decompress(
            get("/metrics", **{"Accept-Encoding": "gzip"})[1]
        )
        assert [get("/")[0], get("/metrics", "POST")[0]] == [404, 405]
        assert connection.sock is kept is not None
        connection.close()


@pytest.mark.parametrize("wildcard", ["0.0.0.0", "[::]"])
def test_a_wildcard_listens_on_both_families(tmp_path, wildcard):
    """It runs on a network of its own, which has only loopback."""
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user cannot make a network namespace")
    if not HAS_IPV6:
        pytest.skip("this kernel has no IPv6")
    ports = {"listen": 1, "metrics": 2, "health": 3}
    flags = [f"--{name}-listen={wildcard}:{ports[name]}" for name in ["metrics", "health"]]
    launcher = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    with running(write_config(tmp_path), f"{wildcard}:1", flags, launcher) as server:
        for host in ["127.0.0.1", "::1"]:
            for port in ports.values():
                knock = ["bash", "-c", f": </dev/tcp/{host}/{port}"]
                subprocess.run(["nsenter", "--net", f"--target={server.pid}", *knock], check=True)


def test_the_libraries_log_through_ours(tmp_path):
    with running(write_config(tmp_path, log_level="debug")) as server:
        with open_channel(server.target) as channel:
            not_utf8 = b"\x0a\x01\xff"
            channel.unary_unary(LOOKUP).future(not_utf8, timeout=30).exception()
            squeezed = channel.unary_unary(LOOKUP).future(
                bytes(1000), timeout=30, compression=grpc.Compression.Gzip
            )
            squeezed.exception()
        server.stop()
        wait_until(lambda: "msg=stopped" in server.log())
    assert {"protobuf", "grpc"} <= set(re.findall(r"level=debug .* library=(\w+)", server.log()))
    assert all(line.startswith("time=") for line in server.lines)
