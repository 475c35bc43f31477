"""Versions and deltas reach a real S3 server whole, and no writer or fault loses one."""

import io
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from proxy import proxy_to
from s3_server import ACCESS_KEY, SECRET_KEY
from safetensors.numpy import load_file, save_file
from serving import BUILD, ROOT, run_python, serve

import hotrow
from hotrow._publish import _log, _storage
from hotrow._publish._storage import _bucket

NO_KEY = 2**63 - 1


def checkpoint(folder, value=0, rows=4):
    save_file({"t": np.full((rows, 2), value, "f4")}, path := folder / f"{value}.safetensors")
    return path


def delta(place, row=0, value=1, version=1, **options):
    return hotrow.publish_delta({"t": ([row], [[value, value]])}, place, version, **options)


def pack(*arguments):
    subprocess.run([BUILD / "hotrow", "pack", *arguments], check=True, capture_output=True)


def files_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".hotrow-claim")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def model(url, tmp_path):
    """The URL of a model that has version 1, whose table `t` is four rows of zeros."""
    assert hotrow.publish_version(checkpoint(tmp_path), url) == 1
    return url


@pytest.fixture
def synced(s3, url, tmp_path):
    """Copies the bucket's folder to a local one, and returns that."""

    def sync():
        s3.rclone("sync", url, tmp_path / "synced")
        return tmp_path / "synced"

    return sync


@pytest.fixture
def served(synced):
    """Returns the first column of `t`, from a server that starts on a copy of the bucket."""

    def look_up():
        with serve(synced(), "--pooling=sum") as client:
            return client.lookup({"t": [0, 1, 2, 3]})["t"][:, 0].tolist()

    return look_up


@pytest.fixture
def proxy(s3, url, monkeypatch):
    with proxy_to(s3.endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy


def intercept_puts(proxy, put):
    """Has `put(request)` answer each PUT. It may call `request.relay()` or `reply`."""
    proxy.RequestHandlerClass = type("Handler", (proxy.RequestHandlerClass,), {"do_PUT": put})


def reply(request, status, body=""):
    request.send_response(status)
    request.send_header("Content-Length", str(len(body)))
    request.end_headers()
    request.wfile.write(body.encode())


def discard_body(request):
    request.rfile.read(int(request.headers["Content-Length"]))


def start_writer(code, **environment):
    environment = os.environ | environment | {"PYTHONPATH": str(ROOT / "client" / "python")}
    return subprocess.Popen([sys.executable, "-c", f"import hotrow; {code}"], env=environment)


def test_a_bucket_gets_the_files_that_a_folder_does_and_they_are_served(
    url, synced, served, tmp_path
):
    for place in (url, tmp_path / "local"):
        assert hotrow.publish_version(checkpoint(tmp_path, 1), place) == 1
        assert hotrow.publish_version(checkpoint(tmp_path, 2), place) == 2
        assert [delta(place, row, 10 + row, version=2) for row in (0, 3)] == [1, 2]
    assert files_of(synced()) == files_of(tmp_path / "local")
    assert served() == [10, 2, 2, 13]


@pytest.mark.parametrize("name", ["/", "/é ~%41=[x]+@y"])
def test_any_name_of_a_folder(s3, url, tmp_path, name):
    assert hotrow.publish_version(checkpoint(tmp_path), url + name) == 1
    assert delta(Path(url + name)) == 1  # Path turns the URL's two slashes into one.
    assert s3.rclone("lsf", f"{url}{name.rstrip('/')}/1/deltas") == "1.safetensors\n"


def test_a_number_is_never_used_again(s3, model, tmp_path):
    source = checkpoint(tmp_path)
    assert hotrow.publish_version(source, model, version=9) == 9
    s3.rclone("copyto", source, f"{model}/10/model.safetensors")  # Someone is still copying it.
    assert hotrow.publish_version(source, model) == 11
    s3.rclone("purge", f"{model}/11")
    assert hotrow.publish_version(source, model) == 12
    assert s3.rclone("lsf", "--files-only", model) == "LAST_VERSION.12\n"
    with pytest.raises(FileExistsError, match=r"already has a version 9$"):
        hotrow.publish_version(source, model, version=9)
    with pytest.raises(FileExistsError, match="version 10, with no READY"):
        hotrow.publish_version(source, model, version=10)
    with pytest.raises(FileNotFoundError, match="no published version 10"):
        delta(model, version=10)


def test_withdrawals_and_broken_logs(s3, model, served, caplog):
    delta(model, 0)
    s3.rclone("deletefile", f"{model}/1/deltas/1.safetensors")
    assert [delta(model, row) for row in (1, 2, 3)] == [2, 3, 4]
    assert f"delta 1 of {model}/1 had been removed" in caplog.text
    s3.rclone("deletefile", f"{model}/1/deltas/3.safetensors")
    with pytest.raises(ValueError, match="delta 3 is missing"):
        delta(model)
    s3.rclone("deletefile", f"{model}/1/deltas/4.safetensors")
    with pytest.raises(ValueError, match="deltas 3 to 4 are missing"):
        delta(model)
    assert delta(model, 3, 5, withdraw=True) == 5
    assert served() == [0, 1, 0, 5]


def test_a_delta_that_was_replaced_after_it_was_read_is_noticed(s3, model):
    assert [delta(model, row) for row in range(3)] == [1, 2, 3]
    deltas = f"{model}/1/deltas"
    s3.rclone("copyto", "--ignore-times", f"{deltas}/2.safetensors", f"{deltas}/1.safetensors")
    with pytest.raises(ValueError, match="was published as delta 2"):
        delta(model)


def test_the_log_goes_on_from_a_snapshot(s3, model, synced, served):
    assert [delta(model, row) for row in (0, 1)] == [1, 2]
    pack(folder := synced(), "--fold", "--pooling=sum")
    s3.rclone("copy", folder / "1/snapshots", f"{model}/1/snapshots")
    s3.rclone("purge", f"{model}/1/deltas")
    assert delta(model, 2, 7) == 3
    assert served() == [1, 1, 7, 0]


def test_a_version_that_was_copied_in_by_hand_takes_checked_deltas(s3, url, served, tmp_path):
    (version := tmp_path / "1").mkdir()
    save_file({"t": np.zeros((4, 2), "f4")}, version / "part")
    (version / "model.safetensors.index.json").write_text('{"weight_map": {"t": "./part"}}')
    (version / "READY").touch()
    (version / "deltas").mkdir()
    by_hand = {"t.ids": np.array([0]), "t.rows": np.ones((1, 2), "f4")}
    save_file(by_hand, version / "deltas/1.safetensors")
    s3.rclone("copy", version, f"{url}/1")
    with pytest.raises(ValueError, match="from 0 to 3, not 4"):
        delta(url, 4)
    assert [delta(url, row, 5) for row in (1, 2)] == [2, 3]
    assert served() == [1, 5, 5, 0]


def test_checks_read_only_a_little_of_a_version(url, proxy, tmp_path):
    keys = np.append(np.arange(200_000), NO_KEY)
    save_file({"t": np.zeros((len(keys), 2), "f4"), "keys": keys}, tmp_path / "model.safetensors")
    table = {"name": "t", "id_map": "keys", "id_tensor": "keys"}
    config = {"models": [{"name": "m", "checkpoint": "model.safetensors", "tables": [table]}]}
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    pack("--config", tmp_path / "c.yaml", "--output", tmp_path / "packed.safetensors")
    sizes = []

    class Measuring(proxy.RequestHandlerClass):
        def send_header(self, name, value):
            sizes.append(int(value) if (self.command, name) == ("GET", "Content-Length") else 0)
            super().send_header(name, value)

    proxy.RequestHandlerClass = Measuring
    hotrow.publish_version(tmp_path / "packed.safetensors", url)
    assert delta(url, NO_KEY, deletes={"t": [5]}) == 1
    with pytest.raises(ValueError, match="2 columns, not 3"):
        hotrow.publish_delta({"t": ([0], [[1, 2, 3]])}, url, 1)
    assert 30_000 < sum(sizes) < 100_000


def test_a_long_log_costs_no_more_requests(s3, model, proxy, synced):
    def requests_for_a_delta():
        proxy.requests.clear()
        delta(model)
        return len(proxy.requests)

    few = [requests_for_a_delta() for _ in range(2)][-1]
    folder = synced()
    for value in range(100):
        delta(folder, value=value)
    s3.rclone("sync", "--transfers=16", folder, model)
    with ThreadPoolExecutor(1) as thread:
        with proxy.holding("0.safetensors"):  # Seals that it has not seen are read many at once.
            catching_up = thread.submit(requests_for_a_delta)
            wait_until(lambda: proxy.count("0.safetensors") == 10)
        assert catching_up.result() > 100
    assert requests_for_a_delta() == few < 20


def test_a_large_version_is_never_all_in_memory(url, synced, tmp_path):
    source = checkpoint(tmp_path, rows=16 << 20)
    growth = run_python(
        "-c",
        "import hotrow, obstore, re\n"
        "hotrow._publish._storage._bucket_path._PART_BYTES = 5 << 20\n"
        "peak = lambda: int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])\n"
        f"before = peak(); hotrow.publish_version('{source}', '{url}'); print(peak() - before)",
    )
    assert int(growth) << 10 < 0.7 * source.stat().st_size
    subprocess.run(["cmp", source, synced() / "1/model.safetensors"], check=True)


def test_a_delta_of_many_megabytes_is_one_write_and_a_larger_one_is_refused(
    model, proxy, served, monkeypatch
):
    updates = {"t": (np.arange(2 << 20) % 4, np.ones((2 << 20, 2), "f4"))}
    assert hotrow.publish_delta(updates, model, 1) == 1
    assert proxy.count("1.safetensors") == 1
    monkeypatch.setattr(_bucket, "_MAX_FILE_BYTES", 30_000_000)
    with pytest.raises(ValueError, match="not 33,554,432; publish its rows as several deltas"):
        hotrow.publish_delta(updates, model, 1)
    assert served() == [1, 1, 1, 1]


def at_once(proxy, name, write, count=3):
    """Runs writers that all try to write the same name first."""
    with ThreadPoolExecutor(count) as threads:
        with proxy.holding(name):
            results = [threads.submit(write, value) for value in range(1, count + 1)]
            wait_until(lambda: proxy.count(name) >= count)
        return [result.result() for result in results]


def test_concurrent_writers_lose_no_delta(model, proxy, served):
    numbers = at_once(proxy, "deltas/1.safetensors", lambda value: delta(model, value, value))
    assert sorted(numbers) == [1, 2, 3]
    assert served() == [0, 1, 2, 3]


def test_concurrent_writers_never_share_a_version(url, proxy, synced, tmp_path):
    numbers = at_once(
        proxy, "1/.hotrow-claim", lambda v: hotrow.publish_version(checkpoint(tmp_path, v), url)
    )
    assert sorted(numbers) == [1, 2, 3]
    folder = synced()
    values = [load_file(folder / f"{number}/model.safetensors")["t"][0, 0] for number in numbers]
    assert values == [1, 2, 3]


@pytest.mark.parametrize("step", ["LAST_VERSION.2", "2/model.safetensors", "2/READY"])
def test_a_killed_writer_leaves_no_version(model, proxy, served, tmp_path, step):
    def stall(request):
        if step not in request.path:
            return request.relay()
        writer.kill()
        request.close_connection = True

    intercept_puts(proxy, stall)
    (staging := tmp_path / "staging").mkdir()
    publish = f"hotrow.publish_version('{checkpoint(tmp_path, 5)}', '{model}')"
    writer = start_writer(publish, TMPDIR=str(staging))
    assert writer.wait(60) == -signal.SIGKILL
    assert served() == [0] * 4
    assert [path.stat().st_mode & 0o777 for path in staging.iterdir()] == [0o700]

    step = "never"
    assert start_writer(f"assert {publish} == 3", TMPDIR=str(staging)).wait(60) == 0
    assert served() == [5] * 4
    assert not list(staging.iterdir())


def test_a_writer_that_is_killed_before_its_mark_leaves_a_whole_log(model, proxy, served):
    with proxy.holding("LAST_DELTA.1"):
        writer = start_writer(f"hotrow.publish_delta({{'t': ([0], [[3, 3]])}}, '{model}', 1)")
        wait_until(lambda: proxy.count("LAST_DELTA.1"))
        writer.kill()
        writer.wait()
        assert delta(model, 1, 4) == 2
    assert served() == [3, 4, 0, 0]


def test_a_version_that_is_removed_while_it_is_uploaded_is_not_published(s3, url, proxy, tmp_path):
    with ThreadPoolExecutor(1) as thread:
        with proxy.holding("1/model.safetensors"):
            slow = thread.submit(hotrow.publish_version, checkpoint(tmp_path), url)
            wait_until(lambda: proxy.count("1/model.safetensors"))
            s3.rclone("purge", f"{url}/1")
            assert hotrow.publish_version(checkpoint(tmp_path, 1), url) == 2
        with pytest.raises(OSError, match="removed or replaced while it was uploaded"):
            slow.result()
    assert s3.rclone("lsf", f"{url}/1") == "model.safetensors\n"


@pytest.mark.parametrize(
    ("is_written", "status"),
    [(True, 500), (True, 400), (False, 409), (False, 503)],
    ids=["sent again", "failed after all", "conflict with a write that fails", "slow down"],
)
def test_a_conditional_write_that_seems_to_fail_counts_once(
    url, proxy, synced, tmp_path, is_written, status
):
    failed = set()

    def fail_once(request):
        if "If-None-Match" not in request.headers or "probe" in request.path:
            return request.relay()
        if request.path in failed:
            return request.relay()
        failed.add(request.path)
        if is_written:
            client, request.wfile = request.wfile, io.BytesIO()
            request.relay()
            request.wfile = client
        else:
            discard_body(request)
        reply(request, status)

    intercept_puts(proxy, fail_once)
    for place in (url, tmp_path / "local"):
        assert hotrow.publish_version(checkpoint(tmp_path), place) == 1
        assert delta(place) == 1
    assert len(failed) == 3
    assert files_of(synced()) == files_of(tmp_path / "local")


def test_a_store_that_ignores_conditions_is_refused(s3, model, proxy, synced, tmp_path):
    def overwrite(request):
        if "If-None-Match" in request.headers:  # The header is signed, so it cannot be dropped.
            s3.rclone("deletefile", f"s3:/{request.path}")
        request.relay()

    before = files_of(synced())
    intercept_puts(proxy, overwrite)
    with pytest.raises(OSError, match="ignores conditional writes"):
        delta(model)
    with pytest.raises(OSError, match="ignores conditional writes"):
        hotrow.publish_version(checkpoint(tmp_path), model)
    assert files_of(synced()) == before


def test_a_writer_needs_no_permission_to_delete(model, proxy, served):
    proxy.refused = "?delete"
    assert [delta(model, row) for row in (0, 1)] == [1, 2]
    assert proxy.count("?delete")
    assert served() == [1, 1, 0, 0]


def test_a_failed_read_is_not_taken_for_a_missing_delta(model, proxy):
    delta(model)
    proxy.refused = "deltas/1.safetensors"
    with pytest.raises(PermissionError, match=r"1\.safetensors: the store replied 403"):
        delta(model, withdraw=True)
    proxy.refused = None
    assert delta(model) == 2
    assert [each.delta for each in _log.look(_storage.locate(model) / "1")[1]] == [0, 1, 2]


def all_text_of(error):
    chain = [error]
    while cause := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(cause)
    return "".join(line for each in chain for line in traceback.format_exception_only(each))


def test_an_error_names_its_cause_and_no_credential(url, proxy, tmp_path, monkeypatch, capfd):
    def quote_the_request(request):  # As S3 does when a signature is wrong.
        discard_body(request)
        assert "hunter2" in str(request.headers)
        reply(request, 403, f"<Error><Code>SignatureDoesNotMatch</Code>{request.headers}</Error>")

    intercept_puts(proxy, quote_the_request)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hunter2")
    with pytest.raises(PermissionError) as raised:
        hotrow.publish_version(checkpoint(tmp_path), url)
    assert all_text_of(raised.value) == (
        f"PermissionError: {url}: the store replied 403 Forbidden; SignatureDoesNotMatch\n"
    )
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("s3://key:hunter2@models/m", "no user, port, query"),
        ("s3://key:hunter2/more@models/m", "no user, port, query"),
        ("s3://models/m?sig=hunter2", "no user, port, query"),
        ("s3://models/../hunter2", "has the form s3://BUCKET/FOLDER"),
        ("s3:models/m", "has the form"),
        ("s3://", "has the form"),
        ("https://key:hunter2@127.0.0.1/m", "begins with https:; give a local path, or"),
        (Path("s4://models/m"), "begins with s4:"),
    ],
)
def test_a_wrong_url_is_refused_and_not_repeated(url, tmp_path, monkeypatch, place, message):
    source = checkpoint(tmp_path)
    monkeypatch.chdir(tmp_path)
    for publish in (lambda: hotrow.publish_version(source, place), lambda: delta(place)):
        with pytest.raises(ValueError, match=message) as raised:
            publish()
        assert "hunter2" not in all_text_of(raised.value)
    assert list(tmp_path.iterdir()) == [source]


def test_without_the_library_it_says_what_to_install(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    with pytest.raises(ModuleNotFoundError, match=r"install hotrow\[buckets\]"):
        delta("s3://not-opened-before/m")


def test_a_profile_gives_the_keys_and_the_endpoint(s3, model, tmp_path, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "trainer")
    # If the profile's endpoint were missed, requests for AWS would end here, on loopback.
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("HTTPS_PROXY", s3.endpoint)
    (tmp_path / "config").write_text(
        f"[profile trainer]\nendpoint_url = {s3.endpoint}\n"
        f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    )
    assert [delta(model) for _ in range(3)] == [1, 2, 3]
    monkeypatch.setenv("AWS_PROFILE", "other")
    with pytest.raises(OSError, match="the AWS profile was not found"):
        delta(model)


def test_a_forked_process_is_told_and_does_not_hang(model, monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: 0)
    with pytest.raises(RuntimeError, match="`spawn`"):
        delta(model)
