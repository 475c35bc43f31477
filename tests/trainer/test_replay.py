"""A short run of the benchmark in which two shards follow a trainer through a bucket."""

import numpy as np
from growth import recommender, replay

DAYS = 6


def test_two_shards_follow_a_trainer_through_a_bucket(tmp_path):
    generator = np.random.default_rng(1)
    day = generator.permutation(np.arange(DAYS).repeat(100))
    users = 40 * day + generator.integers(80, size=len(day))  # Half of each day's are new.
    movies = generator.integers(400, size=len(day)) << 40
    times = day * recommender.SECONDS_A_DAY + generator.integers(1000, size=len(day))
    records = np.column_stack([users, movies, generator.integers(11, size=len(day)), times])
    np.savetxt(ratings := tmp_path / "ratings.dat", records, "%d", delimiter="::")

    settings = replay.Settings(slots=150, sync_interval=0.1, poll_interval=0.05, longest_pause=0)
    outcome = replay.replay(ratings, settings)
    assert (outcome.days, outcome.last) == (DAYS, (1, DAYS))
    assert outcome.seen == {"user": set(users), "movie": set(movies)}
    assert min(outcome.evicted[name] for name in recommender.TABLES) > 50
    assert outcome.inserted["movie"] > len(set(movies))  # Some were evicted, and came back.
    assert outcome.requests > DAYS
