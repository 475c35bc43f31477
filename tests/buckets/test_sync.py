"""hotrow-sync, with real rclone, a real S3 server and real hotrow servers."""

import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from ports import reserved_address
from processes import Server, eventually, pack
from proxy import proxy_to
from safetensors.numpy import save_file
from serving import ROOT

import hotrow

SCRIPT = ROOT / "k8s/hotrow/files/hotrow-sync"
BUSYBOX = ["busybox", "sh"]  # As in rclone's image. Debian's runs its own awk, sort and so on.
LISTING = "GET /models?"


def files_in(folder):
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {str(path.relative_to(folder)) for path in paths if ".sync" not in path.parts}


def version(number, deltas=(), snapshots=()):
    """The names of a version's files, for tests that need no server."""
    names = ["model.safetensors", "READY", *(f"deltas/{n}.safetensors" for n in deltas)]
    names += [f"snapshots/{n}/{name}" for n in snapshots for name in ("model.safetensors", "READY")]
    names += [f"LAST_DELTA.{max(deltas)}"] if deltas else []
    return {f"m/{number}/{name}" for name in names}


class Bucket:
    def __init__(self, s3, url, root):
        self.s3, self.url, self.root = s3, url, root

    def put(self, names, text="contents"):
        folder = self.root / "put"
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("" if "LAST_" in name else text)
        self._copy(folder, "--ignore-times")
        shutil.rmtree(folder)

    def _copy(self, folder, *flags):
        self.s3.rclone(
            "copy", folder, self.url, "--exclude={READY,LAST_*}", "--transfers=16", *flags
        )
        self.s3.rclone("copy", folder, self.url, "--include={READY,LAST_*}", *flags)

    def remove(self, *patterns):
        self.s3.rclone("delete", self.url, *(f"--include=/{pattern}" for pattern in patterns))

    def files(self):
        listing = self.s3.rclone("lsf", "-R", "--files-only", "--exclude=.*", self.url)
        return set(listing.splitlines())

    def publish(self, value):
        save_file({"t": np.full((100, 4), value, "f4")}, self.root / "t.safetensors")
        return hotrow.publish_version(self.root / "t.safetensors", f"{self.url}/m")

    def set(self, row, value, version=1):
        return hotrow.publish_delta({"t": ([row], [[value] * 4])}, f"{self.url}/m", version)


class Copy:
    """A folder, and the script that fills it."""

    def __init__(self, url, proxy, folder):
        self.url, self.proxy, self.folder = url, proxy, folder
        self.shell = BUSYBOX
        self.environment = {"AWS_ENDPOINT_URL": proxy.endpoint, "HOTROW_SYNC_INTERVAL": "0.05"}
        self.log = folder.with_name(f"{folder.name}.log")
        self.config = folder.with_name(f"{folder.name}.yaml")
        self.config.write_text(
            f"poll_interval: 10ms\nmodels: [{{name: m, checkpoint: {folder.name}/m, "
            "tables: [{name: t, pooling: none}]}]"
        )

    def start(self, *arguments):
        with self.log.open("w") as log:
            command = [*self.shell, SCRIPT, *arguments]
            return subprocess.Popen(command, env=os.environ | self.environment, stderr=log)

    def run(self, action, expect=0):
        assert self.start(action, self.url, self.folder).wait(100) == expect, self.log.read_text()
        return self.log.read_text()

    def is_fresh(self, seconds):
        return subprocess.run([SCRIPT, "check", self.folder, str(seconds)]).returncode == 0

    @contextmanager
    def following(self):
        process = self.start("follow", self.url, self.folder)
        try:
            yield process
        finally:
            process.terminate()
            assert process.wait(10) == 0, self.log.read_text()

    def await_passes(self, count=2):
        """Waits until that many passes have begun and ended."""
        wanted = self.proxy.count(LISTING) + count + 1
        eventually(lambda: self.proxy.count(LISTING) >= wanted)

    def files(self):
        return files_in(self.folder)

    def becomes(self, names):
        eventually(lambda: self.files() == names, 30)

    def stamps(self):
        infos = {name: (self.folder / name).stat() for name in self.files()}
        return {name: (info.st_ctime_ns, info.st_ino) for name, info in infos.items()}

    def fold(self):
        done = pack("--config", self.config, "--fold", "--prune")
        assert done.returncode == 0, done.stderr


@pytest.fixture
def bucket(s3, url, tmp_path):
    return Bucket(s3, url, tmp_path)


@pytest.fixture
def proxy(s3):
    with proxy_to(s3.endpoint) as proxy:
        yield proxy


@pytest.fixture
def copy(url, proxy, tmp_path):
    return Copy(url, proxy, tmp_path / "copy")


@pytest.fixture
def folder_of_fold(s3, url, tmp_path):
    with proxy_to(s3.endpoint) as proxy:
        yield Copy(url, proxy, tmp_path / "fold")


def rows(server, *ids):
    return server.client.lookup({"t": [list(ids)]})["t"][:, 0].tolist()


@pytest.mark.parametrize("shell", [BUSYBOX, ["sh"], ["bash"]], ids=lambda words: words[0])
def test_a_pull_copies_what_is_published_in_a_publishers_order(bucket, copy, shell):
    published = version(1, range(1, 31), [20]) | {"m/LAST_VERSION.2", "a b/$(x) *'.npy", "-n"}
    unpublished = {"m/2/model.safetensors", "m/3/READY", "m/1/snapshots/25/model.safetensors"}
    bucket.put(published | unpublished | {"m/.hidden/x", "m/1/deltas/.31"})
    copy.shell = shell
    copy.run("pull")
    assert copy.files() == published

    names = ["model.safetensors", *(f"deltas/{n}.safetensors" for n in range(1, 31))]
    names += ["snapshots/20/model.safetensors", "snapshots/20/READY", "LAST_DELTA.30", "READY"]
    stamps = copy.stamps()
    times = [stamps[f"m/1/{name}"][0] for name in names]
    assert times == sorted(times)
    assert times[0] < times[-1]

    copy.proxy.requests.clear()
    copy.run("pull")
    assert copy.stamps() == stamps
    assert len(copy.proxy.requests) == 1


def test_a_server_follows_versions_deltas_folds_and_a_withdrawal_without_a_complaint(
    bucket, copy, folder_of_fold
):
    bucket.publish(0)
    copy.run("pull")
    with copy.following(), Server(copy.config) as server:
        eventually(server.is_ready)
        for fold in range(3):
            for row in range(2 * fold, 2 * fold + 2):
                bucket.set(row, row + 1)
            # A fold prunes only what an earlier one has covered, which the server has by then.
            eventually(lambda row=row: rows(server, row) == [row + 1])
            folder_of_fold.run("pull")
            folder_of_fold.fold()
            folder_of_fold.run("push")
        expected = version(1, [5, 6], [4, 6]) | {"m/LAST_VERSION.1"}
        assert bucket.files() == expected
        copy.becomes(expected)

        bucket.publish(100)
        bucket.set(0, 101, version=2)
        eventually(lambda: rows(server, 0) == [101])
        bucket.remove("m/2/READY")
        eventually(lambda: rows(server, *range(6)) == list(range(1, 7)))
        eventually(lambda: not (copy.folder / "m/2").exists())
        assert set(re.findall(r"level=(\w+)", server.log().partition("msg=ready")[2])) == {"info"}
        assert "cannot" not in copy.log.read_text()

        server.restart()
        eventually(server.is_ready)
        assert server.metric("snapshot_delta") == 6


def test_a_slow_version_holds_up_no_delta_and_arrives_with_its_own(bucket, copy):
    bucket.put(version(1))
    copy.run("pull")
    with copy.following():
        with copy.proxy.holding("/m/2/model.safetensors"):
            bucket.put(version(2, [1]))
            eventually(lambda: copy.proxy.count("/m/2/model.safetensors"))
            bucket.put(version(1, [1]) - version(1))
            bucket.put(version(2, [2]) - version(2))
            copy.becomes(version(1, [1]))
        copy.becomes(version(1, [1]) | version(2, [1]) | version(2, [2]))
    assert copy.proxy.count(f"GET /{copy.url[5:]}/m/2/model.safetensors") == 1


def test_a_pull_ends_with_what_was_published_while_it_ran(bucket, copy):
    bucket.put(version(1))
    with copy.proxy.holding("model.safetensors"):
        process = copy.start("pull", copy.url, copy.folder)
        eventually(lambda: copy.proxy.count("model.safetensors"))
        bucket.put(version(1, [1]) - version(1))
    assert process.wait(60) == 0
    assert copy.files() == version(1, [1])


@pytest.mark.parametrize("is_behind", [False, True])
def test_pruned_deltas_stay_until_their_snapshot_is_here(bucket, copy, is_behind):
    before, after = version(1, [1, 2]), version(1, [4 if is_behind else 3], [3 if is_behind else 2])
    bucket.put(before)
    copy.run("pull")
    bucket.put(after - before)
    bucket.remove(*before - after)
    with copy.proxy.holding("snapshots"), copy.following():
        copy.await_passes()
        assert copy.files() == (before if is_behind else before | version(1, [3]))
    copy.run("pull")
    assert copy.files() == after


def test_what_follows_a_file_that_cannot_be_read_waits_and_the_failure_shows(bucket, copy):
    bucket.put(version(1) | version(2))
    copy.run("pull")
    bucket.put((version(1, [1]) | version(2, [1, 2, 3]) | version(3)) - version(1) - version(2))
    copy.proxy.refused = "/m/2/deltas/2."
    assert "cannot copy" in copy.run("pull", expect=1)
    assert copy.files() == version(1, [1]) | version(2) | {"m/2/deltas/1.safetensors"} | version(3)

    bucket.put(version(4))
    copy.proxy.refused = "/m/4/model"
    with copy.following():
        eventually(lambda: "cannot copy" in copy.log.read_text() and not copy.is_fresh(1))
        assert "m/4/READY" not in copy.files()
        copy.proxy.refused = None
        copy.becomes(bucket.files())
        eventually(lambda: copy.is_fresh(1))


def test_a_version_that_is_published_again_is_replaced_as_a_whole(bucket, copy):
    shards = {"m/1/part-1.safetensors", "m/1/part-2.safetensors", "m/1/READY"}
    bucket.put(shards | {"m/1/deltas/1.safetensors"}, "old")
    copy.run("pull")
    bucket.remove("m/1/deltas/*")
    time.sleep(1)  # The files keep their sizes, and a bucket's times are in seconds.
    bucket.put(shards, "new")

    def contents():
        return {(copy.folder / name).read_text() for name in shards}

    with copy.following():
        with copy.proxy.holding("part-2"):
            bucket.put({"other"})
            copy.await_passes()
            assert contents() == {"old"}
        copy.becomes(shards | {"other"})
        eventually(lambda: contents() == {"new"})


def test_a_pass_takes_a_few_requests_however_many_deltas_there_are(bucket, copy):
    bucket.put(version(1, range(1, 1101)))
    copy.run("pull")
    assert copy.proxy.count("HEAD") == 0
    stamps = copy.stamps()
    bucket.put({"m/1/deltas/1101.safetensors", "m/1/LAST_DELTA.1101"})
    bucket.remove("m/1/LAST_DELTA.1100")
    del stamps["m/1/LAST_DELTA.1100"]
    copy.proxy.requests.clear()
    copy.run("pull")
    assert copy.files() == version(1, range(1, 1102))
    assert stamps.items() <= copy.stamps().items()
    assert (copy.proxy.count(LISTING), len(copy.proxy.requests)) == (2, 4)


def test_a_pull_removes_a_withdrawn_version_and_a_withdrawn_delta(bucket, copy):
    bucket.put(version(1, [1, 2]) | version(2, [1], [1]))
    copy.run("pull")
    bucket.remove("m/2/READY", "m/1/deltas/2.*")
    copy.run("pull")
    assert copy.files() == version(1, [1, 2]) - {"m/1/deltas/2.safetensors"}
    assert not (copy.folder / "m/2").exists()


def test_only_the_newest_versions_are_copied_if_so_told(bucket, copy):
    copy.environment["HOTROW_SYNC_VERSIONS"] = "2"
    other = {"n/1/model.npy", "n/1/READY"}
    bucket.put(version(8) | version(9) | version(10) | other)
    copy.run("pull")
    assert copy.files() == version(9) | version(10) | other
    with copy.following():
        with copy.proxy.holding("/m/11/model"):
            bucket.put(version(11))
            copy.await_passes()
            assert copy.files() == version(9) | version(10) | other
        copy.becomes(version(10) | version(11) | other)
        bucket.remove("m/11/**")
        copy.becomes(version(9) | version(10) | other)


@pytest.mark.parametrize("accident", ["refusal", "wrong key", "no server", "emptied", "model gone"])
def test_an_accident_removes_nothing(bucket, copy, accident):
    bucket.put(version(1, [1]) | {"n/model.npy"})
    copy.run("pull")
    stamps = copy.stamps()
    with reserved_address() as closed:
        match accident:
            case "refusal":
                copy.proxy.refused = ""
            case "wrong key":
                copy.environment |= {"AWS_SECRET_ACCESS_KEY": "wrong-secret", "RCLONE_VERBOSE": "2"}
            case "no server":
                copy.environment["AWS_ENDPOINT_URL"] = f"http://{closed}"
                copy.environment["RCLONE_LOW_LEVEL_RETRIES"] = "1"
            case "emptied":
                bucket.remove("**")
            case "model gone":
                bucket.remove("m/**")
        log = copy.run("pull", expect=0 if accident == "model gone" else 1)
    assert copy.stamps() == stamps
    assert "secret" not in log


def test_a_folder_that_holds_anything_else_is_refused(bucket, copy):
    bucket.put(version(1) | {"other/m/2/model.npy", "other/m/2/READY"})
    copy.url = f"{bucket.url}/mistyped"
    assert "holds no files" in copy.run("pull", expect=1)
    assert not copy.is_fresh(1000)
    copy.url = bucket.url
    with copy.following():
        copy.becomes(bucket.files())
        second = subprocess.run([SCRIPT, "pull", copy.url, copy.folder], capture_output=True)
        assert b"another hotrow-sync" in second.stderr

    copy.url = f"{bucket.url}/other"
    assert "did not come from" in copy.run("pull", expect=1)
    shutil.rmtree(copy.folder / ".sync")
    copy.url = bucket.url
    assert "did not come from" in copy.run("pull", expect=1)
    assert copy.files() == bucket.files()


@pytest.mark.parametrize("held", [LISTING, "model.safetensors"])
def test_it_stops_at_once_and_leaves_no_rclone_running(bucket, copy, held):
    bucket.put(version(1))
    with copy.proxy.holding(held), copy.following():
        eventually(lambda: copy.proxy.count(held))
        began = time.monotonic()
    assert time.monotonic() - began < 2
    copy.run("pull")  # An rclone would still hold the folder's lock.
    assert copy.files() == version(1)


def test_a_url_is_text(bucket, copy):
    copy.url = bucket.url = f"{bucket.url}/a b/$(touch x),'c':*"
    bucket.put(version(1))
    copy.url += "/"
    copy.run("pull")
    assert copy.files() == version(1)


@pytest.mark.parametrize(
    "url", ["models/a", "s3://", "s3:///a", "s3://u:secret@a", "az://a?secret"]
)
def test_a_bad_url_is_refused_and_not_repeated(copy, url):
    copy.url = url
    log = copy.run("pull", expect=1)
    assert "the URL must" in log
    assert "secret" not in log


@pytest.mark.parametrize(
    ("url", "key", "expected"),
    [
        ("gs://box/ranker", "", [":gcs:box/ranker/", "RCLONE_GCS_ENV_AUTH=true"]),
        ("az://box", "", [":azureblob:box/", "RCLONE_AZUREBLOB_ENV_AUTH=true"]),
        ("az://box", "secret", [":azureblob:box/", "RCLONE_AZUREBLOB_KEY=secret"]),
    ],
)
def test_what_rclone_is_told_for_other_clouds(copy, tmp_path, url, key, expected):
    """A stand-in records it, since the real one might look for a cloud's metadata service."""
    (tmp_path / "rclone").write_text(
        '#!/bin/sh\nprintf "%s\\n" "$@" >"$0.arguments"\nenv >"$0.environment"\n'
        "echo 'Get \"https://store/box?sig=secret\": secret-token refused' >&2\nexit 1\n"
    )
    (tmp_path / "rclone").chmod(0o755)
    copy.url = url
    copy.environment |= {"PATH": f"{tmp_path}:/usr/bin:/bin", "AZURE_STORAGE_ACCOUNT_KEY": key}
    copy.environment["AWS_SESSION_TOKEN"] = "secret-token"
    log = copy.run("pull", expect=1)
    arguments = (tmp_path / "rclone.arguments").read_text()
    environment = (tmp_path / "rclone.environment").read_text().splitlines()
    assert arguments.splitlines()[-1] == expected[0]
    assert [line for line in environment if line == expected[1] or "ENV_AUTH" in line] == expected[
        1:
    ]
    assert "refused" in log
    assert "secret" not in log + arguments


@pytest.fixture
def folded(bucket, folder_of_fold):
    """Its second fold is done but not sent. That adds snapshot 2, and prunes delta 1."""
    bucket.publish(0)
    for row in (1, 2):
        bucket.set(row, row)
        folder_of_fold.run("pull")
        folder_of_fold.fold()
        if row == 1:
            folder_of_fold.run("push")
    folder_of_fold.proxy.requests.clear()
    return folder_of_fold


def writes(copy):
    requests = (request.partition("?")[0].split() for request in copy.proxy.requests)
    return [
        f"{verb} {path.partition('/m/1/')[2]}" for verb, path in requests if verb in "PUT DELETE"
    ]


def test_a_push_sends_only_what_the_fold_changed(bucket, folded):
    bucket.set(3, 3)
    bucket.publish(1)
    before = bucket.files()
    # These are not a fold's doing.
    (folded.folder / "m/1/deltas/2.safetensors").rename(folded.folder / "m/1/deltas/4.safetensors")
    folded.run("push")
    assert writes(folded) == [
        "PUT snapshots/2/model.safetensors",
        "PUT snapshots/2/READY",
        "DELETE deltas/1.safetensors",
    ]
    assert before - bucket.files() == {"m/1/deltas/1.safetensors"}
    assert "pull first" in folded.run("push", expect=1)


def test_a_push_that_fails_removes_nothing(bucket, folded):
    before = bucket.files()
    folded.proxy.refused = "snapshots/2/READY"
    assert "cannot write" in folded.run("push", expect=1)
    assert before <= bucket.files()


@pytest.mark.parametrize("change", ["m/1/deltas/2.safetensors", "m/1/READY"])
def test_a_push_leaves_a_version_that_lost_a_file_meanwhile(bucket, folded, change):
    with folded.proxy.holding("PUT"):
        process = folded.start("push", folded.url, folded.folder)
        eventually(lambda: folded.proxy.count("PUT"))
        bucket.remove(change)
    assert process.wait(60) == 1
    assert "fold again" in folded.log.read_text()
    assert writes(folded) == ["PUT snapshots/2/model.safetensors"]


def test_rclones_variables_for_debugging_leak_nothing_and_break_nothing(bucket, copy):
    bucket.put(version(1))
    copy.environment |= {
        "RCLONE_LOG_LEVEL": "DEBUG",
        "RCLONE_DUMP_HEADERS": "true",
        "RCLONE_PROGRESS": "true",
        "RCLONE_S3_ACCESS_KEY_ID": os.environ["AWS_ACCESS_KEY_ID"],
        "RCLONE_S3_SECRET_ACCESS_KEY": (secret := os.environ["AWS_SECRET_ACCESS_KEY"]),
    }
    assert secret not in copy.run("pull")
    assert copy.files() == version(1)
    left = [path.read_text() for path in (copy.folder / ".sync").rglob("*") if path.is_file()]
    assert not [text for text in left if secret in text or "DEBUG" in text]
