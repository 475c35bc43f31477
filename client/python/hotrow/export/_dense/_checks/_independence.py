"""Decides whether the server may join requests into one run of a graph, and cut large ones.

A wrong yes would mix one caller's data into another's scores. So the graph's structure must show
that each sample stands alone, and then its results must agree.
"""

from collections.abc import Iterator

import numpy as np
import onnx
import torch

from hotrow._arrays import Array
from hotrow.export._dense._arguments import Batch
from hotrow.export._dense._checks._agreement import TOLERANCE, differs
from hotrow.export._dense._checks._probes import Probe, Prober
from hotrow.export._dense._checks._runtime import Feeds, Session
from hotrow.export._dense._checks._sample_axis import keeps_samples_apart
from hotrow.export._dense._inputs import SAMPLES, GraphInput

# Primes that are rarely a model's own sizes. Their padded lengths differ too, so that a reshaping
# cannot pass because two sizes happen to be equal.
_PROBES = (Probe(23), Probe(31, "same"))


def is_shown(encoded: bytes, inputs: list[GraphInput], prober: Prober) -> bool:
    if not inputs or any(each.symbols.get(0) != SAMPLES for each in inputs):
        return False
    model = onnx.load_from_string(encoded)
    watched, session = Session(with_every_output(model), optimised=False), Session(encoded)
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    for probe in _PROBES:
        feeds = next(_runnable(session, inputs, prober.batches(probe)), None)
        if feeds is None:
            return False
        # Only the shapes of the inputs matter.
        shapes = {name: np.empty(each.shape, bool) for name, each in feeds.items()}
        values = constants | shapes | watched.run(feeds)
        if not keeps_samples_apart(model.graph, values, probe.samples):
            return False
        if not agrees_in_parts(session, feeds, probe.samples):
            return False
    return True


def with_every_output(model: onnx.ModelProto) -> bytes:
    added = onnx.ModelProto()
    outputs = {each.name for each in model.graph.output}
    for node in model.graph.node:
        added.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in node.output if name and name not in outputs
        )
    encoded: bytes = model.SerializeToString() + added.SerializeToString()  # Protobuf merges them.
    return encoded


def _runnable(
    session: Session, inputs: list[GraphInput], batches: Iterator[Batch]
) -> Iterator[Feeds]:
    """Yields inputs with random rows, for each batch on which the graph gives some numbers."""
    generator = torch.Generator().manual_seed(1)
    for batch in batches:
        feeds = {each.name: each.make(batch).cpu() for each in inputs}
        for each in inputs:
            if not each.dense and feeds[each.name].is_floating_point():
                feeds[each.name].uniform_(-0.1, 0.1, generator=generator)
        try:
            outputs = session.run(feeds)
        except Exception:  # The model does not take these values either.
            continue
        if all(np.isfinite(each).any() for each in outputs.values()):
            yield feeds


def agrees_in_parts(session: Session, feeds: Feeds, samples: int) -> bool:
    """Returns whether samples get the same results when they are shuffled, and cut into runs."""
    whole = session.run(feeds)
    order = np.random.default_rng(1).permutation(samples)
    parts: list[Array] = [order, order[:1], order[1:3], order[3:]]
    for part in parts:
        try:
            outputs = session.run({name: each[torch.tensor(part)] for name, each in feeds.items()})
        except Exception:
            return False
        for name, actual in outputs.items():
            expected = whole[name][part]
            # An element is only as exact as the large ones that it may be a difference of.
            sizes = np.abs(expected[np.isfinite(expected)]) if expected.dtype.kind == "f" else [0]
            noise = TOLERANCE * float(np.median(sizes)) if len(sizes) else 0
            if expected.shape != actual.shape or differs(expected, actual, noise).any():
                return False
    return True
