"""A trainer that publishes to a real S3 server, and a short run of the benchmark that does so."""

import numpy as np
import pytest
import torch
from growth import recommender, replay
from torch import nn
from trainers import add_other_delta, fail_once, step

import hotrow
from hotrow._trainer import _tip
from hotrow.export.__main__ import main

DAYS = 6


@pytest.fixture(scope="module")
def bucket():
    with replay.bucket() as url:
        yield url


@pytest.fixture
def url(bucket, tmp_path):
    return f"{bucket}/{tmp_path.name}"


def test_failures_and_other_writers_are_told_apart(url, monkeypatch):
    publisher = hotrow.Publisher(nn.Embedding(9, 2), url)
    publisher.publish()
    fail_once(monkeypatch, _tip, "add_delta", is_written=True)
    with pytest.raises(ConnectionError):
        step(publisher)
    assert publisher.publish() == (1, 2)
    add_other_delta(url)
    with pytest.raises(hotrow.ConflictError, match="another writer's delta 3"):
        step(publisher)
    assert publisher.publish_version() == (2, 0)
    hotrow.publish_version(publisher.model, url)
    with pytest.raises(hotrow.ConflictError, match="version 3"):
        step(publisher)


def test_the_export_command_takes_a_url_only_to_publish(url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.save({"item": torch.ones(2, 2)}, "state.pt")
    assert main(["state.pt", url, "--publish"]) == 0
    assert f"Published version 1 in {url}" in capsys.readouterr().out
    assert main(["state.pt", "ftp://bucket/ranker", "--publish"]) == main(["state.pt", url]) == 1
    with pytest.raises(hotrow.ExportError, match="publish_version"):
        hotrow.export(nn.Embedding(2, 2), url)
    assert [path.name for path in tmp_path.iterdir()] == ["state.pt"]


def test_two_shards_follow_a_trainer(url, tmp_path):
    generator = np.random.default_rng(1)
    day = generator.permutation(np.arange(DAYS).repeat(100))
    users = 40 * day + generator.integers(80, size=len(day))  # Half of each day's are new.
    movies = generator.integers(400, size=len(day)) << 40
    times = day * recommender.SECONDS_A_DAY + generator.integers(1000, size=len(day))
    records = np.column_stack([users, movies, generator.integers(11, size=len(day)), times])
    np.savetxt(ratings := tmp_path / "ratings.dat", records, "%d", delimiter="::")

    settings = replay.Settings(slots=150, sync_interval=0.1, poll_interval=0.05, longest_pause=0)
    outcome = replay.replay(ratings, url, settings)
    assert (outcome.days, outcome.last) == (DAYS, (1, DAYS))
    assert outcome.seen == {"user": set(users), "movie": set(movies)}
    assert min(outcome.evicted[name] for name in recommender.TABLES) > 50
    assert outcome.inserted["movie"] > len(set(movies))  # Some were evicted, and came back.
    assert outcome.requests > DAYS
