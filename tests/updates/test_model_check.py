"""Random operations on a folder and on copies of it, beside a dictionary of what each state holds.

There are two replicas of two shards. The first reads the folder itself. Each shard of the second
reads a copy of its own, which is brought up to date one file at a time, in any order and in part.
Two of the tables are keyed, and their keys are inserted, deleted and inserted again.

HOTROW_SEEDS and HOTROW_STEPS make a longer run.
"""

import contextlib
import os
import random
import shutil
import subprocess
import time

import numpy as np
import pytest
from ports import reserved_address
from processes import Server, eventually, pack
from safetensors.numpy import save_file
from serving import BUILD

import hotrow
from hotrow._publish import _folder, _log

SEEDS = range(int(os.environ.get("HOTROW_SEEDS", "1")))
STEPS = int(os.environ.get("HOTROW_STEPS", "300"))
ROWS, DIM = 12, 4
KEYED = ("by_key", "cached_by_key")
TABLES = ("by_row", "by_column", "replicated", *KEYED)
KEYS = np.array([(-1) ** i * i**17 for i in range(2, ROWS + 2)])  # A state has a row for each.
BASE_KEYS = 4  # The last of them has the row that `cached_by_key` gives for unknown keys.
DEVICES = ("cpu", "emulator32", "emulator64")
CONFIG = """
poll_interval: 5ms
peer_timeout: 50ms
shards: ["{0}", "{1}"]
models:
  - name: m
    checkpoint: {folder}
    pooling: none
    tables:
      - {{name: by_row, sharding: row, placement: cached}}
      - {{name: by_column, sharding: column, precision: fp16}}
      - {{name: replicated, sharding: replicated, placement: mapped}}
      - {{name: by_key, id_map: keys, id_tensor: keys, unknown_ids: zero, precision: fp16}}
      - name: cached_by_key
        id_map: keys
        id_tensor: keys
        unknown_ids: last_row
        placement: cached
"""


class WrongAnswerError(AssertionError):
    pass


def require(condition, *what):
    if not condition:
        raise WrongAnswerError(*what)


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def answers_of(table, state, possible):
    """An absent key gets the last row of the base, which may have had more or fewer deltas."""
    rows = state[table]
    if table != "cached_by_key":
        return [rows]
    return [np.where(rows == 0, other[table][BASE_KEYS - 1], rows) for other in possible]


class World:
    def __init__(self, root, seed, device, stack):
        self.random = random.Random(seed)
        self.root, self.folder = root, root / "folder"
        self.copies = [root / "copy0", root / "copy1"]
        self.states = {}  # For each version, each table's rows after each delta.
        self.live = {}  # For each published version, the deltas that are part of it.
        self.ids = {}
        self.seen = {}  # The last delta of each version that each shard of the first replica gave.
        self.set_aside = {}  # The bytes of the deltas that are missing for now, by path.
        self.checked = self.exact = 0
        self.publish()
        self.config = root / "0.yaml"
        self.servers = []
        addresses = [stack.enter_context(reserved_address()) for _ in range(4)]
        for i, folder in enumerate([self.folder, self.folder, *self.copies]):
            folder.mkdir(exist_ok=True)
            config = root / f"{i}.yaml"
            config.write_text(CONFIG.format(*addresses[i - i % 2 :], folder=folder.name))
            server = Server(
                config, f"--shard={i % 2}", "--threads=1", address=addresses[i], device=device
            )
            self.servers.append(stack.enter_context(server))
        self.fp32_config = root / "fp32.yaml"
        self.fp32_config.write_text(self.config.read_text().replace("fp16", "fp32"))

    def some_version(self):
        return self.random.choice(sorted(self.live)[-2:])

    def delta_file(self, version, number):
        return self.folder / str(version) / "deltas" / f"{number}.safetensors"

    def unfolded(self, version):
        folded = max(_folder.numbered(self.folder / str(version) / "snapshots"), default=0)
        return [number for number in self.live[version] if number > folded]

    def publish(self):
        rows = {
            table: np.full((ROWS, DIM), self.random.randrange(1, 2000), "f4") for table in TABLES
        }
        base = rows | {table: rows[table][:BASE_KEYS] for table in KEYED}
        save_file(base | {"keys": KEYS[:BASE_KEYS]}, self.root / "source.safetensors")
        for table in KEYED:
            rows[table][BASE_KEYS:] = 0  # No row that is published is zeros, so this means absent.
        version = hotrow.publish_version(self.root / "source.safetensors", self.folder)
        self.states[version], self.live[version] = {0: rows}, [0]
        self.ids[version] = _folder.model_id(self.folder / str(version))

    def delta(self, version=None):
        version = version or self.some_version()
        rows = {table: each.copy() for table, each in self.latest(version).items()}
        updates, deletes = {}, {}
        for table in self.random.sample(TABLES, self.random.randint(1, 3)):
            # In a table that is not keyed, the last id has no row.
            ids = self.random.choices(range(ROWS if table in KEYED else ROWS + 1), k=5)
            values = [self.random.choice([*range(1, 2000, 99), 1e5]) for _ in ids]
            new_rows = np.repeat(values, DIM).reshape(-1, DIM)
            updates[table] = KEYS[ids] if table in KEYED else ids, new_rows
            for row, value in zip(ids, values, strict=True):
                if row < ROWS and (value < 1e5 or table not in ("by_column", "by_key")):
                    rows[table][row] = value
            if table in KEYED:
                gone = self.random.sample(sorted({*range(ROWS)} - {*ids}), 4)
                deletes[table] = KEYS[gone]
                rows[table][gone] = 0
        try:
            number = hotrow.publish_delta(
                updates, self.folder, version, deletes=deletes, check=False, withdraw=True
            )
        except _log.BrokenLogError:
            assert self.set_aside
            return
        self.states[version][number] = rows
        self.live[version].append(number)

    def latest(self, version):
        return self.states[version][self.live[version][-1]]

    def fold(self):
        flags = ["--config", self.config, "--fold"]
        fp32 = ["--config", self.fp32_config, "--fold"]
        flags = self.random.choice([flags, [*flags, "--prune"], fp32])
        if not self.set_aside:
            pack(*flags)  # It refuses a log whose end has been removed.

    def killed_fold(self):
        command = [BUILD / "hotrow", "pack", "--config", self.config, "--fold", "--prune"]
        if not self.set_aside:
            with subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as fold:
                time.sleep(self.random.uniform(0.01, 0.05))
                fold.kill()

    def roll_back(self):
        if len(self.live) > 1 and not self.set_aside:
            del self.live[version := max(self.live)]
            shutil.rmtree(self.folder / str(version))

    def remove_last_delta(self):
        if self.unfolded(version := self.some_version()) and not self.set_aside:
            self.delta_file(version, self.live[version].pop()).unlink()

    def lose_or_restore_delta(self):
        if self.set_aside:
            path, contents = self.set_aside.popitem()
            path.write_bytes(contents)
        elif earlier := self.unfolded(version := self.some_version())[:-1]:
            path = self.delta_file(version, self.random.choice(earlier))
            self.set_aside[path] = path.read_bytes()
            path.unlink()

    def touch(self):
        folder = self.random.choice([self.folder, *self.copies])
        if names := sorted(files_in(folder)):
            (folder / self.random.choice(names)).touch()

    def kill_and_restart(self):
        self.random.choice(self.servers).restart()

    def differences(self, copy):
        wanted, present = files_in(self.folder), files_in(copy)
        return sorted(
            name
            for name in wanted | present
            if name not in wanted & present
            or (self.folder / name).read_bytes() != (copy / name).read_bytes()
        )

    def copy_file(self, copy, name, whole):
        if not (self.folder / name).exists():
            (copy / name).unlink()
            for parent in name.parents[:-1]:
                if not (self.folder / parent).exists() and not any((copy / parent).iterdir()):
                    (copy / parent).rmdir()
            return
        contents = (self.folder / name).read_bytes()
        if contents and not whole:
            # An empty READY is how a version is published by hand, so a part has at least one byte.
            size = self.random.choice([self.random.randint(1, len(contents)), len(contents) - 16])
            contents = contents[:size].ljust(self.random.choice([0, len(contents)]), b"\0")
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(copy / name, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(contents)
            file.truncate()

    def copy_some(self):
        for copy in self.copies:
            names = self.differences(copy)
            for name in self.random.sample(names, self.random.randint(0, len(names))):
                self.copy_file(copy, name, whole=self.random.random() < 0.7)

    def ask(self, server, version=0, tables=TABLES):
        """Checks a reply against the dictionary, and returns what it says that it is."""
        try:
            inputs = {table: [KEYS if table in KEYED else np.arange(ROWS)] for table in tables}
            reply = server.client.lookup(inputs, model_version=version)
        except hotrow.RpcError as error:
            if error.code.name not in ("UNAVAILABLE", "FAILED_PRECONDITION"):
                raise
            return None
        named = reply.model_version, reply.delta, reply.highest_delta
        require(reply.model_id == self.ids[reply.model_version], "other weights", named)
        states = self.states[reply.model_version]
        possible = [states[n] for n in states if reply.delta <= n <= reply.highest_delta]
        for table in tables:
            matches = [
                (reply[table] == answers).all(axis=1)
                for state in possible
                for answers in answers_of(table, state, possible)
            ]
            require(np.any(matches, axis=0).all(), "wrong rows", table, named)
        self.checked += 1
        self.exact += reply.delta == reply.highest_delta
        return named

    def check_all(self):
        for server in self.servers:
            server.log()  # It is still running.
            for table in TABLES:
                named = self.ask(server, self.random.choice([0, self.some_version()]), [table])
                if named and server in self.servers[:2]:
                    version, delta, highest = named
                    seen = self.seen.get((server, version), 0)
                    require(highest >= seen, "it went backwards", named)
                    self.seen[server, version] = max(delta, seen)

    def settle(self):
        """Once the folder is whole and still, every server has every acknowledged delta."""
        if self.set_aside:
            self.lose_or_restore_delta()
        for version, deltas in self.live.items():
            if deltas[-1] != max(self.states[version]):
                self.delta(version)
        for copy in self.copies:
            for name in self.differences(copy):
                self.copy_file(copy, name, whole=True)
        for server in self.servers:
            for version in [0, *sorted(self.live)[-2:]]:
                number = version or max(self.live)
                wanted = number, self.live[number][-1], self.live[number][-1]
                eventually(lambda s=server, v=version, w=wanted: self.ask(s, v) == w)
            eventually(server.is_ready)


OPERATIONS = {
    World.publish: 3,
    World.delta: 30,
    World.fold: 6,
    World.killed_fold: 2,
    World.roll_back: 2,
    World.remove_last_delta: 5,
    World.lose_or_restore_delta: 4,
    World.touch: 4,
    World.kill_and_restart: 4,
    World.copy_some: 36,
    World.settle: 4,
}


def run(root, seed, device="cpu"):
    root.mkdir()
    with contextlib.ExitStack() as stack:
        world = World(root, seed, device, stack)
        for operation in world.random.choices([*OPERATIONS], [*OPERATIONS.values()], k=STEPS):
            operation(world)
            time.sleep(world.random.uniform(0, 0.015))
            world.check_all()
        world.settle()
    print(f"{device}, seed {seed}: {world.checked} replies, {world.exact} at one delta")
    return world


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("device", DEVICES)
def test_no_delta_is_lost_no_reply_is_wrong_and_all_converge(tmp_path, device, seed):
    assert run(tmp_path / "run", seed * len(DEVICES) + DEVICES.index(device), device).exact > STEPS


def forget_marks(monkeypatch):
    monkeypatch.setattr(_folder, "raise_mark", lambda *_: None)


def omit_seals(monkeypatch):
    monkeypatch.setattr(_log.Seal, "metadata", lambda _: {})
    monkeypatch.setitem(OPERATIONS, World.remove_last_delta, 0)  # It would only block the log.


def drop_deletes(monkeypatch):
    publish = hotrow.publish_delta
    monkeypatch.setattr(hotrow, "publish_delta", lambda *args, deletes, **kw: publish(*args, **kw))


@pytest.mark.parametrize("plant", [forget_marks, omit_seals, drop_deletes])
def test_it_finds_a_planted_fault(tmp_path, monkeypatch, plant):
    plant(monkeypatch)
    with pytest.raises(WrongAnswerError):  # noqa: PT012
        for seed in range(10):
            run(tmp_path / str(seed), seed)
