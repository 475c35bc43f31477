"""Times Score on one core, with its callers on another, for DLRM with two sizes of MLPs.

peers: beside the whole model behind Python or Triton, and beside hotrow's own parts run alone.
callers: the CPU time of server and caller together, beside a lookup and torch in the caller.
isolation: the latency of lookups on another model, with and without scoring at its limit.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import native
import onnxruntime
import torch
import triton_peer
import whole_model
from servers import BUILD, GENERATOR_CORE, Figures, Server, cpu_seconds, serving, started
from serving import CONCURRENCY, PRECISION, DlrmIds, dlrm_requests
from torchrec import EmbeddingBagCollection, KeyedJaggedTensor
from turns import Ratio, print_table, take_turns
from whole_model import DENSE_COLUMNS, MLPS, keys_of

import hotrow

MOST_ROWS = 1_000_000  # In a table. That makes 0.9 GiB in all.
PARTS = ("echo", "kernel", "ONNX Runtime")
TRITON_TENSORS = """input { name: "dense" data_type: TYPE_FP32 dims: [-1, -1] }
output { name: "output" data_type: TYPE_FP32 dims: [-1, -1] }
"""


@dataclass(frozen=True)
class Setting:
    """One model, which has been exported to `folder` and is being served."""

    mlps: str
    model: torch.nn.Module
    folder: Path
    server: Server
    ids: DlrmIds
    flags: argparse.Namespace


def batch_of(
    model: torch.nn.Module, ids: DlrmIds, values: torch.Tensor, samples: int
) -> tuple[torch.Tensor, KeyedJaggedTensor]:
    sparse = KeyedJaggedTensor(keys_of(model), values, lengths=ids.lengths(samples))
    return torch.randn(samples, DENSE_COLUMNS), sparse


def time_calls(
    call: Callable[[torch.Tensor], object], requests: torch.Tensor, seconds: float
) -> Figures:
    """Calls a function in this process with one request after another."""
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < seconds:
        call(requests[calls % len(requests)])
        calls += 1
    return Figures(calls / spent, 1e6 * spent / calls)


def graph_alone(folder: Path, samples: int) -> Callable[[torch.Tensor], object]:
    """Runs the graph on inputs that stay in the CPU's cache, with the runtime's defaults."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "dense.onnx", options)
    inputs = {
        each.name: torch.randn(samples, each.shape[1]).numpy() for each in session.get_inputs()
    }
    return lambda _: session.run(None, inputs)


def check_scores(setting: Setting, servers: Sequence[Server]) -> None:
    dense, sparse = batch_of(setting.model, setting.ids, setting.ids.draw(16)[0], 16)
    for server in servers:
        with hotrow.Client(server.target, timeout=60) as client:
            scores = client.score(sparse, dense={"dense_features": dense})["output"]
        torch.testing.assert_close(
            torch.tensor(scores), setting.model(dense, sparse), atol=1e-5, rtol=0
        )


def peers_column(rounds: dict[str, list[Figures]]) -> dict[str, object]:
    cpu = {name: [each.cpu_us for each in side] for name, side in rounds.items()}
    rate = {name: [each.per_second for each in side] for name, side in rounds.items()}
    servers = [name for name in rounds if name not in PARTS]
    parts = [sum(each) for each in zip(*(cpu[name] for name in PARTS), strict=True)]
    return {
        **{f"Requests a second: {n}": round(statistics.median(rate[n])) for n in servers},
        **{f"hotrow's over {n}'s": Ratio.of(rate["hotrow"], rate[n]) for n in servers[1:]},
        **{f"CPU per request, us: {n}": round(statistics.median(cpu[n])) for n in cpu},
        "hotrow's over its three parts": Ratio.of(cpu["hotrow"], parts),
    }


def peers(setting: Setting) -> None:
    flags, folder, real = setting.flags, setting.folder, setting.server
    torch.save(setting.model, saved := folder / "whole.pt")
    with ExitStack() as stack:
        servers = {
            "hotrow": real,
            "Python": stack.enter_context(
                started([sys.executable, whole_model.__file__, saved, real.target])
            ),
            "echo": stack.enter_context(started([BUILD / "benchmarks/echo_server", real.target])),
        }
        check_scores(setting, [real, servers["Python"]])
        if flags.triton:
            triton = stack.enter_context(
                triton_peer.triton_serving(
                    flags.triton,
                    folder,
                    "triton_whole_model",
                    TRITON_TENSORS,
                    {"MODEL": str(saved)},
                )
            )
        kernel = stack.enter_context(
            setting.ids.module.hotrow(folder / "model.safetensors", PRECISION, "float32", 1)
        )
        os.sync()
        columns = []
        for samples in flags.samples:
            load = [
                "--score",
                "--model=ranker",
                f"--concurrency={CONCURRENCY}",
                *dlrm_requests(samples),
            ]
            lengths, ids = setting.ids.lengths(samples), setting.ids.draw(samples)
            sides = {
                name: partial(each.saturate, flags.seconds, *load) for name, each in servers.items()
            }
            look_up = partial(lambda bags, request: kernel(bags, request, None, None), lengths)
            sides["kernel"] = partial(time_calls, look_up, ids, flags.seconds / 2)
            sides["ONNX Runtime"] = partial(
                time_calls, graph_alone(folder, samples), ids, flags.seconds / 2
            )
            if flags.triton:
                dense = torch.randn(samples, DENSE_COLUMNS)
                requests = [
                    triton_peer.infer_request(lengths=lengths, ids=each, dense=dense)
                    for each in ids
                ]
                sides["Triton"] = partial(
                    triton_peer.saturate, triton, requests, 4 * samples, flags.seconds, CONCURRENCY
                )
            columns.append(peers_column(take_turns(sides, flags.rounds)))
    rows = ([name, *(each[name] for each in columns)] for name in columns[0])
    print_table([f"Samples in a request, {setting.mlps} MLPs", *map(str, flags.samples)], rows)


def callers(setting: Setting) -> None:
    model, server = setting.model, setting.server

    def cpu_ms(
        call: Callable[[torch.Tensor, KeyedJaggedTensor], object],
        requests: torch.Tensor,
        samples: int,
    ) -> float:
        # A KeyedJaggedTensor caches what is computed from it, so each is used once.
        batches = [batch_of(model, setting.ids, each, samples) for each in requests[:1000]]
        start = time.process_time() + cpu_seconds(server.pid)
        for batch in batches:
            call(*batch)
        return 1e3 * (time.process_time() + cpu_seconds(server.pid) - start) / len(batches)

    with hotrow.Client(server.target, model="ranker") as client:
        remote = hotrow.RemoteEmbeddingBagCollection(client)
        shapes = EmbeddingBagCollection(remote.embedding_bag_configs(), device=torch.device("meta"))
        split = whole_model.new_dlrm(shapes, setting.mlps)
        split.set_submodule("sparse_arch.embedding_bag_collection", remote)
        split.dense_arch, split.over_arch = model.dense_arch, model.over_arch
        calls: dict[str, Callable[[torch.Tensor, KeyedJaggedTensor], object]] = {
            "Lookup and torch": split,
            "Score": lambda dense, sparse: client.score(sparse, dense={"dense_features": dense}),
        }
        rows = []
        for samples in setting.flags.samples:
            ids = setting.ids.draw(samples)
            batch = batch_of(model, setting.ids, ids[0], samples)
            torch.testing.assert_close(split(*batch), model(*batch))
            sides = {name: partial(cpu_ms, call, ids, samples) for name, call in calls.items()}
            theirs, ours = take_turns(sides, setting.flags.rounds).values()
            medians = (f"{statistics.median(each):.2f}" for each in (theirs, ours))
            rows.append([samples, *medians, Ratio.of(ours, theirs)])
    print_table(
        [
            f"Samples, {setting.mlps} MLPs",
            *(f"{name}, ms" for name in calls),
            "Score's over the other",
        ],
        rows,
    )


def isolation(setting: Setting) -> None:
    server, seconds = setting.server, 2 * setting.flags.seconds

    def lookups(samples: int, rate: int) -> float:
        load = [f"--rate={rate}", f"--duration={seconds}s", "--warm-up=0.5s", "--max-errors=0"]
        report = server.load_test("--model=other", *load, *dlrm_requests(samples))
        return 1e3 * float(report["latency_seconds"]["p99"])

    def beside_scores(samples: int, rate: int) -> float:
        load = [
            "--score",
            "--model=ranker",
            f"--concurrency={CONCURRENCY}",
            "--workload=dlrm",
            "--samples=200",
            "--reuse=16",
        ]
        with ThreadPoolExecutor(1) as pool:
            scores = pool.submit(server.saturate, seconds + 1.5, *load)
            p99 = lookups(samples, rate)
            if scores.done():
                raise RuntimeError("the scores ended before the lookups did")
            scores.result()
        return p99

    rows = []
    for samples, rate in {1: 1000, 16: 500, 200: 100}.items():
        sides = {each.__name__: partial(each, samples, rate) for each in (lookups, beside_scores)}
        alone, loaded = take_turns(sides, setting.flags.rounds).values()
        medians = (f"{statistics.median(each):.2f}" for each in (alone, loaded))
        rows.append([samples, rate, *medians, Ratio.of(loaded, alone)])
    headings = [
        f"Samples in a lookup, {setting.mlps} MLPs",
        "Rate",
        "p99 alone, ms",
        "Beside scores, ms",
        "Ratio",
    ]
    print_table(headings, rows)


@torch.no_grad()
def main() -> None:
    parts = {"peers": peers, "callers": callers, "isolation": isolation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--mlps", nargs="+", choices=MLPS, default=list(MLPS))
    parser.add_argument("--samples", nargs="+", type=int, default=[1, 16, 200], help="per request")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    parser.add_argument("--seconds", type=float, default=1.5, help="in a turn")
    parser.add_argument("--triton", type=Path, help="where nvidia-pytriton is installed")
    flags = parser.parse_args()
    os.sched_setaffinity(0, {GENERATOR_CORE})
    torch.set_num_threads(1)
    module = native.Module()
    ids = DlrmIds(module, [min(module.dlrm_rows(n), MOST_ROWS) for n in range(native.DLRM_TABLES)])
    tables = whole_model.quantised_tables(ids.rows)
    for mlps in flags.mlps:
        model = whole_model.new_dlrm(tables, mlps)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            hotrow.export(model, folder, example=batch_of(model, ids, ids.draw(16)[0], 16))
            config = folder / "two.yaml"
            config.write_text(
                "default_model: ranker\n"
                "models:\n"
                "  - {name: ranker, checkpoint: model.safetensors}\n"
                "  - {name: other, checkpoint: model.safetensors, dense: none}\n"
            )
            with serving(config) as server:
                for part in flags.parts:
                    parts[part](Setting(mlps, model, folder, server, ids, flags))


if __name__ == "__main__":
    main()
