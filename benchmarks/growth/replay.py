"""Replays ratings through a trainer that publishes to a bucket each day, while two shards serve.

Each shard has its own copy of the bucket, and requests run throughout. It fails if a request does,
if a day's user or movie is not served, or if the shards' answers at the end of a day are not the
model's. Everything is on loopback.
"""

import argparse
import itertools
import os
import random
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from ports import reserved_address
from s3_server import s3_server
from servers import HOTROW, ROOT, started
from turns import print_table

import hotrow
from growth.recommender import TABLES, Day, Recommender, read_days

SYNC = ROOT / "k8s" / "hotrow" / "files" / "hotrow-sync"
SHARDS = 2
IDS_IN_REQUEST = 100
GIVE_UP_SECONDS = 120


@dataclass(frozen=True)
class Settings:
    slots: int = 8192  # Of each table. MovieTweetings has more users and movies than this.
    sync_interval: float | None = None  # In seconds. None is the default, here and below.
    poll_interval: float | None = None
    longest_pause: float = 2.5  # Before a day, so that publishing is not in step with polling.


@dataclass
class Outcome:
    days: int = 0
    requests: int = 0
    last: hotrow.Published = field(default_factory=lambda: hotrow.Published(0, 0))
    seen: dict[str, set[int]] = field(default_factory=lambda: {name: set() for name in TABLES})
    inserted: Counter[str] = field(default_factory=Counter)
    evicted: Counter[str] = field(default_factory=Counter)
    publishing: list[float] = field(default_factory=list)  # The seconds that `publish` took.
    arriving: list[float] = field(default_factory=list)  # From then until both shards served it.


@contextmanager
def bucket() -> Iterator[str]:
    """Gives the URL of a folder that this process and its children can reach."""
    with s3_server() as s3, mock.patch.dict(os.environ, s3.environment):
        yield s3.new_url()


@contextmanager
def shards_of(url: str, settings: Settings) -> Iterator[list[str]]:
    """Starts the shards, each with its own sync of the bucket, and gives their addresses."""
    environment = dict(os.environ)
    if settings.sync_interval:
        environment["HOTROW_SYNC_INTERVAL"] = str(settings.sync_interval)
    poll = f"poll_interval: {settings.poll_interval}s\n" if settings.poll_interval else ""
    tables = ", ".join(f"{{name: {name}, sharding: row}}" for name in TABLES)
    with ExitStack() as stack:
        targets = [stack.enter_context(reserved_address()) for _ in range(SHARDS)]
        servers = []
        for shard, target in enumerate(targets):
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            arguments = [url, str(home / "models")]
            subprocess.run([SYNC, "pull", *arguments], env=environment, check=True)
            follow = [str(SYNC), "follow", *arguments]
            stack.callback(stack.enter_context(subprocess.Popen(follow, env=environment)).terminate)
            (config := home / "hotrow.yaml").write_text(
                f"shards: {targets}\ndevice: cpu\n{poll}"
                f"models: [{{name: ratings, checkpoint: models/ratings, tables: [{tables}]}}]\n"
            )
            listen = [f"--listen={target}", "--metrics-listen=127.0.0.1:0"]
            command = [HOTROW, "serve", f"--config={config}", f"--shard={shard}", *listen]
            servers.append(stack.enter_context(started(command)))
        for server in servers:
            server.await_metric("hotrow_peer_up", SHARDS - 1)
        yield targets


def send_requests(clients: Sequence[hotrow.Client], days: list[Day], stop: threading.Event) -> int:
    """Looks up past, present and future ids at each shard in turn. It raises if a call fails."""
    ids = {name: torch.cat([day.ids[name] for day in days]).numpy() for name in TABLES}
    generator = np.random.default_rng(1)
    count = 0
    for client in itertools.cycle(clients):
        if stop.wait(0.002):
            break
        client.lookup({name: generator.choice(each, IDS_IN_REQUEST) for name, each in ids.items()})
        count += 1
    return count


def seconds_until_served(clients: Sequence[hotrow.Client], published: hotrow.Published) -> float:
    """`wait_for` would add the 0.3 seconds in which it looks for other replicas."""
    start = time.monotonic()
    for client in clients:
        while ((model := client.describe().model()).version, model.delta) < published:
            if time.monotonic() > start + GIVE_UP_SECONDS:
                raise TimeoutError(f"{client.target} never served {published}")
            time.sleep(0.01)
    return time.monotonic() - start


def check_served(model: Recommender, day: Day, client: hotrow.Client) -> None:
    """Raises unless each of the day's ids has a row of its own."""
    for name, ids in day.ids.items():
        rows = client.lookup({name: [-2, *ids.tolist()]})[name]  # No rating has the id -2.
        if set(ids.tolist()) - model.keys(name) or (rows[1:] == rows[0]).all(axis=1).any():
            raise AssertionError(f"a {name} that was rated today is served as an unknown id")


def replay_day(
    day: Day,
    model: Recommender,
    publisher: hotrow.Publisher,
    clients: Sequence[hotrow.Client],
    outcome: Outcome,
) -> None:
    before = {name: model.keys(name) for name in TABLES}
    model.learn(day)
    start = time.monotonic()
    outcome.last = publisher.publish()
    outcome.publishing.append(time.monotonic() - start)
    outcome.arriving.append(seconds_until_served(clients, outcome.last))

    for name in TABLES:
        outcome.seen[name].update(day.ids[name].tolist())
        outcome.inserted[name] += len(model.keys(name) - before[name])
        outcome.evicted[name] += len(before[name] - model.keys(name))
    ever_seen = {name: np.fromiter(ids, np.int64) for name, ids in outcome.seen.items()}
    for client in clients:
        check_served(model, day, client)
        hotrow.verify(model, client, [ever_seen])
    outcome.days += 1


def replay(ratings: Path, url: str, settings: Settings) -> Outcome:
    torch.manual_seed(1)
    pauses = random.Random(1)
    days = list(read_days(ratings))
    model = Recommender(settings.slots)
    outcome = Outcome()
    with ExitStack() as stack:
        publisher = hotrow.Publisher(model, f"{url}/ratings")
        publisher.publish()  # It has no keys yet, so every one will come in a delta.
        targets = stack.enter_context(shards_of(url, settings))
        clients = [stack.enter_context(hotrow.Client(each, retries=0)) for each in targets]
        stop = threading.Event()
        load = stack.enter_context(ThreadPoolExecutor()).submit(send_requests, clients, days, stop)
        stack.callback(stop.set)
        for day in days:
            if load.done():
                break
            time.sleep(pauses.uniform(0, settings.longest_pause))
            replay_day(day, model, publisher, clients, outcome)
            print(f"day {outcome.days}: served after {outcome.arriving[-1]:.2f} s", flush=True)
    outcome.requests = load.result()
    return outcome


def report(outcome: Outcome) -> None:
    print(
        f"\n{outcome.days} days, to version {outcome.last.version} and delta {outcome.last.delta}; "
        f"{outcome.requests:,} requests, and none failed"
    )
    counts = [
        [name, *(f"{n:,}" for n in (len(ids), outcome.inserted[name], outcome.evicted[name]))]
        for name, ids in outcome.seen.items()
    ]
    print_table(["Table", "Distinct ids", "Inserted", "Evicted"], counts)
    stages = {
        "publish()": outcome.publishing,
        "From its return until both shards serve the delta": outcome.arriving,
        "Both": list(np.add(outcome.publishing, outcome.arriving)),
    }
    times = [
        [name, *(f"{each:.2f}" for each in np.percentile(seconds, [50, 99, 100]))]
        for name, seconds in stages.items()
    ]
    print_table(["Seconds", "Median", "p99", "Most"], times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", type=Path, help="lines of user::movie::rating::time")
    parser.add_argument("--slots", type=int, default=Settings.slots, help="of each table")
    parser.add_argument("--sync-interval", type=float, metavar="SECONDS")
    parser.add_argument("--poll-interval", type=float, metavar="SECONDS")
    flags = parser.parse_args()
    if not flags.ratings.is_file():
        parser.error(f"{flags.ratings} is not a file")
    torch.set_num_threads(1)
    settings = Settings(flags.slots, flags.sync_interval, flags.poll_interval)
    with bucket() as url:
        report(replay(flags.ratings, url, settings))


if __name__ == "__main__":
    main()
