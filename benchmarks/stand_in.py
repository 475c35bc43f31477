"""Measures the CPU time that a lookup costs its caller, with remote tables and with local ones.

The sides are a RemoteEmbeddingBagCollection and the float32 EmbeddingBagCollection that it stands
in for. The time is that of the whole calling process, so it includes gRPC's threads.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import native
import torch
from servers import GENERATOR_CORE, serving
from serving import DIM, SKEW
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from turns import Ratio, print_table, take_turns

import hotrow
from client import as_keyed_jagged

LOCAL, REMOTE = "local", "stand-in"

# DLRM-v2's large tables are cut down, which favours the local collection. The small ones
# are not scaled with them, because a table of one row would repeat its bag for every candidate.
MOST_ROWS = 100_000


@dataclass(frozen=True)
class Shape:
    """A batch of users, each with as many candidates. Every second feature is the user's."""

    users: int
    candidates: int
    first_of_user: int = 0  # From feature 0 the user has 138 of a sample's 214 ids; from 1, 76.


SHAPES = {
    "1 user, 200 candidates": Shape(1, 200),
    "The same, with the halves swapped": Shape(1, 200, first_of_user=1),
    "4 users, 50 candidates each": Shape(4, 50),
    "200 samples, nothing repeated": Shape(200, 1),
    "1 user, 16 candidates": Shape(1, 16),
    "1 sample": Shape(1, 1),
}


def make_collection(module: native.Module) -> EmbeddingBagCollection:
    tables = [
        EmbeddingBagConfig(min(module.dlrm_rows(n), MOST_ROWS), DIM, f"t{n}")
        for n in range(native.DLRM_TABLES)
    ]
    return EmbeddingBagCollection(tables)


def draw_batches(
    module: native.Module, local: EmbeddingBagCollection, shape: Shape, count: int
) -> list[KeyedJaggedTensor]:
    """Draws new ids. A KeyedJaggedTensor caches what a collection computes, so use each once."""
    features = {}
    for number, table in enumerate(local.embedding_bag_configs()):
        repeats = shape.candidates if number % 2 == shape.first_of_user else 1
        bags = shape.users * shape.candidates // repeats
        ids = module.fresh_ids(table.num_embeddings, SKEW, count, bags, module.dlrm_bag(number))
        features[table.name] = ids.repeat_interleave(repeats, dim=1)
    return [as_keyed_jagged({name: ids[n] for name, ids in features.items()}) for n in range(count)]


def cpu_per_call(collection: torch.nn.Module, batches: list[KeyedJaggedTensor]) -> float:
    start = time.process_time()
    for batch in batches:
        collection(batch)
    return (time.process_time() - start) / len(batches)


@torch.inference_mode()
def compare(
    sides: Mapping[str, torch.nn.Module], module: native.Module, flags: argparse.Namespace
) -> Iterator[list[object]]:
    def turn(name: str, shape: Shape) -> float:
        return cpu_per_call(sides[name], draw_batches(module, sides[LOCAL], shape, flags.calls))

    for title, shape in SHAPES.items():
        for batch in draw_batches(module, sides[LOCAL], shape, 10):
            ours, theirs = sides[REMOTE](batch), sides[LOCAL](batch)
            assert ours.keys() == theirs.keys()
            torch.testing.assert_close(ours.values(), theirs.values())
        times = take_turns({name: partial(turn, name, shape) for name in sides}, flags.rounds)
        medians = (f"{1e3 * statistics.median(times[name]):.2f}" for name in (LOCAL, REMOTE))
        yield [title, *medians, Ratio.of(times[REMOTE], times[LOCAL])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=16, help="turns for each side")
    parser.add_argument("--calls", type=int, default=50, help="in a turn")
    flags = parser.parse_args()
    os.sched_setaffinity(0, {GENERATOR_CORE})
    torch.set_num_threads(1)
    module = native.Module()
    local = make_collection(module)
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(hotrow.export(local, folder).with_name("hotrow.yaml")) as server,
        hotrow.Client(server.target) as client,
    ):
        sides = {LOCAL: local, REMOTE: hotrow.RemoteEmbeddingBagCollection.like(local, client)}
        os.sync()
        headings = ["Batch", "Local, ms", "Stand-in, ms", "Stand-in over local"]
        print_table(headings, compare(sides, module, flags))


if __name__ == "__main__":
    main()
