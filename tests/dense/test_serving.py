"""The real server with dense halves: swaps, hand-made graphs, Triton's clients and metrics."""

import itertools
import re
import shutil
import subprocess
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import onnx
import pytest
import serving
import torch
import tritonclient.grpc as triton
from numpy.testing import assert_allclose, assert_array_equal
from rankers import CASES
from safetensors.numpy import save_file
from serving import BUILD, refusal, serve
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import hotrow

ROWS = np.arange(20, dtype="f4").reshape(10, 2)

GRAPH = """
g (float[n, 2] item, float[n, 2] x, int64[n, 1] weights) => (float[n, 2] output, bool[n, 2] high) {
    factor = Cast <to = 1> (weights)
    sum = Add (item, x)
    output = Mul (sum, factor)
    high = Greater (item, x)
}"""
DENSE = {"x": np.float32([[1, 9], [2, 2]]), "weights": np.int64([[10]])}
SCORES = [[30, 120], [80, 90]]  # For the ids 1 and 3.


def write_model(folder, graph=GRAPH, **saving):
    """Returns a folder of versions that was published by hand."""
    (version := folder / "1").mkdir(parents=True)
    save_file({"item": ROWS}, version / "model.safetensors")
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {graph}')
    for each in model.graph.initializer:  # Only raw bytes are ever saved in another file.
        each.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(each), each.name))
    onnx.save(model, version / "dense.onnx", **saving)
    (version / "READY").touch()
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("served") / "ranker")


@pytest.fixture(scope="module")
def client(folder):
    with serve(folder, "--device=cpu") as client:
        yield client


def test_every_score_is_wholly_one_models_through_fifty_swaps(tmp_path):
    case = CASES["dlrm"]
    request = case.request(7).repeated(7)
    expected = []
    for seed in range(2):
        torch.manual_seed(seed)
        model = case.model().eval()
        hotrow.export(model, tmp_path / f"export{seed}", example=case.arguments(request))
        expected.append(model(*case.arguments(request)).detach())
    assert (expected[0] - expected[1]).abs().min() > 1e-3

    def publish(version):
        hotrow.publish_version(tmp_path / f"export{version % 2}", tmp_path / "versions")

    def call_until_done():
        while not done.is_set():
            scores = client.score(request.features, request.dense)
            assert_allclose(scores["output"], expected[scores.model_version % 2], atol=1e-5, rtol=0)
            with changed:
                seen.add(scores.model_version)
                changed.notify()

    publish(1)
    (config := tmp_path / "c.yaml").write_text("{poll_interval: 10ms, slow_request_log: off}")
    done, changed, seen = threading.Event(), threading.Condition(), set()
    arguments = tmp_path / "versions", "--config", config, "--device=cpu"
    with serve(*arguments) as client, ThreadPoolExecutor() as pool:
        callers = [pool.submit(call_until_done) for _ in range(4)]
        try:
            for version in range(2, 52):
                publish(version)
                with changed:
                    assert changed.wait_for(lambda version=version: version in seen, timeout=30)
        finally:
            done.set()
            for each in callers:
                each.result()


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_packed_model_keeps_its_dense_half_and_can_be_published(precision, tmp_path):
    graph = """g (float[n, 2] item) => (float[n, 2] output) <float[2] w = {2, 3}> {
        output = Mul (item, w)
    }"""
    source = write_model(tmp_path / "source", graph, save_as_external_data=True, size_threshold=0)
    assert len(list((source / "1").iterdir())) == 4
    packed = tmp_path / "packed.safetensors"
    pack = [BUILD / "hotrow", "pack", source, f"--precision={precision}", "--output"]
    subprocess.run([*pack, packed], check=True)
    over_graph = subprocess.run(
        [*pack, source / "1" / "dense.onnx", "--force"], capture_output=True
    )
    assert b"is one of the inputs" in over_graph.stderr
    shutil.rmtree(source)
    hotrow.publish_version(packed, tmp_path / "versions")
    for model, placement in itertools.product(
        [packed, tmp_path / "versions"], ["mapped", "cached"]
    ):
        with serve(model, "--device=cpu", f"--placement={placement}") as client:
            assert_allclose(client.score({"item": [3]})["output"], [[12, 21]], atol=0.01)


def test_a_transpose_that_changes_nothing_is_not_taken_for_one_that_does(tmp_path):
    graph = """g (float[n, 2] item) => (float[n, 2] output) <float[2, 2] w = {1, 0, 0, 1}> {
        same = Transpose <perm = [0, 1]> (item)
        output = Gemm (same, w)
    }"""
    with serve(write_model(tmp_path, graph), "--device=cpu") as client:
        assert_array_equal(client.score({"item": [1, 3]})["output"], ROWS[[1, 3]])


def test_a_graph_that_does_not_fit_stops_the_start(tmp_path):
    folder = write_model(tmp_path, GRAPH.replace("[n, 2] item", "[n, 3] item"))
    assert re.search(r"dense.onnx.*'item'.*\[-1, 3\].*\[-1, 2\]", refusal(folder))


def test_inspect_lists_the_inputs_and_outputs(folder):
    text = subprocess.check_output([BUILD / "hotrow", "inspect", folder], text=True)
    assert re.search(r"(?s)runs alone.*weights +int64 \[-1, 1\] +dense input.*high +bool", text)


def test_a_host_without_the_runtime_serves_lookups_and_says_why(folder, tmp_path, monkeypatch):
    program = shutil.copy(BUILD / "hotrow", tmp_path)
    (tmp_path / "libonnxruntime.so.1").touch()  # It hides any that the system has.
    monkeypatch.setattr(serving, "SERVE", [program, *serving.SERVE[1:]])
    with serve(folder, "--device=cpu") as client:
        assert_array_equal(client.lookup({"item": [1]})["item"], ROWS[[1]])
        assert "ONNX Runtime" in client.describe().model().scoring_error
        with pytest.raises(hotrow.RpcError, match="cannot score: ONNX Runtime") as raised:
            client.score({"item": [1, 3]}, DENSE)
        assert raised.value.code == grpc.StatusCode.FAILED_PRECONDITION


def test_large_inputs_are_not_taken_for_names(client):
    samples = 300_000
    dense = {"x": np.ones((samples, 2), "f4"), "weights": np.int64([[2]])}
    scores = client.score({"item": np.full(samples, 3)}, dense)
    assert_array_equal(scores["output"], np.tile([14, 16], (samples, 1)))


def test_the_dense_stage_is_in_the_metrics(folder):
    command = [*serving.SERVE, folder, "--device=cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r" address=(\S+) metrics=(\S+)", line) for line in process.stderr)
            target, metrics = next(filter(None, found)).groups()
            with hotrow.Client(target) as client:
                client.wait_until_ready()
                client.lookup({"item": [1]})
                client.score({"item": [1, 3]}, DENSE)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for _ in range(1000):  # A request is recorded just after its reply.
                page = direct.open(f"http://{metrics}/metrics", timeout=30).read().decode()
                if re.search(r'hotrow_requests_total{code="OK".*} 2\n', page):
                    break
        finally:
            process.terminate()
    assert 'hotrow_stage_duration_seconds_count{model="ranker",stage="dense"} 1\n' in page
    assert 'hotrow_dense_run_samples_sum{model="ranker"} 2\n' in page


def infer(client, dense, outputs=(), **parameters):
    arrays = {"ids": np.int64([1, 3]), "lengths": np.int32([1, 1]), **dense}
    inputs = [
        triton.InferInput(name, each.shape, np_to_triton_dtype(each.dtype)).set_data_from_numpy(
            each
        )
        for name, each in arrays.items()
    ]
    with triton.InferenceServerClient(client.target) as stock:
        return stock.infer(
            "ranker",
            inputs,
            outputs=list(map(triton.InferRequestedOutput, outputs)),
            parameters=parameters,
        )


TRITON_DENSE = {"x": DENSE["x"], "dense.weights": DENSE["weights"]}


def test_tritons_client_scores_and_still_looks_up(client):
    result = infer(client, TRITON_DENSE)
    assert_array_equal(result.as_numpy("output"), SCORES)
    assert_array_equal(result.as_numpy("high"), [[True, False], [True, True]])
    assert [each.name for each in infer(client, TRITON_DENSE, ["high"]).get_response().outputs] == [
        "high"
    ]
    for outputs in ([], ["pooled"]):
        assert_array_equal(infer(client, {}, outputs).as_numpy("pooled"), ROWS[[1, 3]])
    with triton.InferenceServerClient(client.target) as stock:
        metadata = stock.get_model_metadata("ranker")
    described = [
        (each.name, each.datatype, each.shape) for each in (*metadata.inputs, *metadata.outputs)
    ]
    assert described[-5:] == [
        ("dense.weights", "INT64", [-1, 1]),
        ("output", "FP32", [-1, 2]),
        ("high", "BOOL", [-1, 2]),
        ("pooled", "FP32", [-1, 2]),
        ("item", "FP32", [-1, 2]),
    ]
    everything = infer(client, TRITON_DENSE, [each.name for each in metadata.outputs])
    assert [each.name for each in everything.get_response().outputs] == ["output", "high"]


@pytest.mark.parametrize(
    ("dense", "outputs", "message"),
    [
        ({}, ["output"], "'x' is missing"),
        (TRITON_DENSE | {"x": np.zeros((2, 3), "f4")}, [], r"'x' is float32 \[2, 3\].*\[-1, 2\]"),
        (TRITON_DENSE | {"x": np.zeros((2, 2))}, [], "'x'.*FP64"),
        (TRITON_DENSE, ["pooled"], "'pooled' is a lookup's"),
        (TRITON_DENSE, ["hihg"], "unknown output 'hihg'"),
        (TRITON_DENSE, ["high", "high"], "twice"),
    ],
)
def test_tritons_client_is_told_what_is_wrong(client, dense, outputs, message):
    with pytest.raises(InferenceServerException, match=message):
        infer(client, dense, outputs)


def test_tritons_client_never_gets_rows_for_an_output_of_the_same_name(tmp_path):
    graph = """g (float[n, 2] rows) => (float[n, 2] item, float[n, 2] pooled, float[n, 2] score) {
        item = Neg (rows)
        pooled = Neg (rows)
        score = Abs (rows)
    }"""
    folder = write_model(tmp_path / "ranker", graph)
    model = onnx.load(folder / "1" / "dense.onnx")
    settings = '{"format": 1, "inputs": {"rows": ["item"]}}'
    onnx.helper.set_model_props(model, {"hotrow.dense": settings})
    onnx.save(model, folder / "1" / "dense.onnx")
    rows = ROWS[[1, 3]]
    with serve(folder, "--device=cpu") as client:
        for name in ("item", "pooled"):
            with pytest.raises(InferenceServerException, match=f"'{name}'; set the parameter"):
                infer(client, {}, [name])
            assert_array_equal(infer(client, {}, [name], scores=False).as_numpy(name), rows)
            assert_array_equal(infer(client, {}, [name], scores=True).as_numpy(name), -rows)
            assert_array_equal(infer(client, {}, [name, "score"]).as_numpy(name), -rows)
        assert_array_equal(infer(client, {}, scores=True).as_numpy("item"), -rows)
        with pytest.raises(InferenceServerException, match="must be a bool"):
            infer(client, {}, scores="false")


def test_a_version_is_published_again_with_its_hand_made_graph(tmp_path):
    graph = """g (float[n, 2] item) => (float[n, 2] output) <float[2] w = {2, 3}> {
        output = Mul (item, w)
    }"""
    saving = {"save_as_external_data": True, "location": "dense.onnx.data", "size_threshold": 0}
    source = write_model(tmp_path / "staging", graph, **saving) / "1"
    hotrow.publish_version(source, tmp_path / "ranker")
    shutil.rmtree(source)
    with serve(tmp_path / "ranker", "--device=cpu") as client:
        assert_array_equal(client.score({"item": [1]})["output"], [[4, 9]])


def test_an_output_that_declares_no_shape_is_refused(tmp_path):
    graph = write_model(tmp_path) / "1" / "dense.onnx"
    model = onnx.load(graph)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, graph)
    result = subprocess.run([BUILD / "hotrow", "inspect", tmp_path], capture_output=True, text=True)
    assert "output 'output' declares no shape" in result.stderr
