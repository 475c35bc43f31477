"""grpcurl, Triton's clients, Go and Java work by the commands and programs in docs/clients.md."""

import base64
import json
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc import StatusCode
from safetensors.numpy import load_file, save_file
from serving import BUILD, ROOT, serve
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import hotrow

sys.path.append(str(ROOT / "tests" / "python"))
from cutting_relay import cutting_relay
from mock_server import messages, mock_server

PAGE = (ROOT / "docs" / "clients.md").read_text()
ADDRESS = "127.0.0.1:50051"


def documented(start):
    """The page's one block of code that starts so."""
    blocks = re.findall(r"^```\w+\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    [block] = [block for block in blocks if block.startswith(start)]
    return block


def aimed(code, client):
    assert ADDRESS in code
    return code.replace(ADDRESS, client.target)


def shell(command, folder=ROOT, seconds=60):
    """Returns its status and all that it prints."""
    done = subprocess.run(
        ["timeout", str(seconds), "bash", "-ec", f'PATH="$0:$PATH"; {command}', BUILD],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documented")
    status, output = shell(documented("hotrow synth").splitlines()[0], folder)
    assert status == 0, output
    return folder / "demo"


@pytest.fixture(scope="module")
def expected(demo):
    """The answer to the page's request."""
    t0, t1 = (table for _, table in sorted(load_file(demo / "model.safetensors").items()))
    return np.block([[t0[1] + t0[2], t1[3]], [np.zeros_like(t0[0]), t1[4]]])


@pytest.fixture(scope="module")
def synth(demo):
    """The page's model is version 1, so only a client that pins it gets its rows."""
    zeros = {name: np.zeros((100_000, 64), "f2") for name in ["t0", "t1"]}
    save_file(zeros, demo / "zeros.safetensors")
    for name in ["model", "zeros"]:
        hotrow.publish_version(demo / f"{name}.safetensors", demo / "synth")
    with serve(demo / "synth", "--device=cpu") as client:
        assert client.lookup({"t0": [1]}).model_version == 2
        yield client


def test_grpcurl(synth, expected):
    commands = re.split(r"\n(?=grpcurl)", aimed(documented("grpcurl"), synth))
    statuses, outputs = zip(*map(shell, commands), strict=True)
    assert not any(statuses), outputs
    assert {"hotrow.v1.Embeddings", "inference.GRPCInferenceService"} <= set(outputs[0].split())
    health, description, reply = map(json.loads, outputs[1:])
    assert health == {"status": "SERVING"}
    assert {model["name"] for model in description["models"]} == {"synth"}
    assert reply["model_version"] == "1"
    assert base64.b64decode(reply["tensors"][0]["data"]) == expected.tobytes()

    status, output = shell(commands[-1].replace('"model_version": 1', '"model_version": 9'))
    assert status != 0
    assert "FailedPrecondition" in output


def test_the_lookup_command(synth, expected):
    command = re.search(r"`(hotrow lookup .*?)`", PAGE)[1] + f" --target {synth.target}"
    status, output = shell(command)
    assert status == 0, output
    printed = [float(number) for number in re.findall(r"-?\d+\.\d+(?:e-\d+)?", output)]
    assert pytest.approx(expected[0, 0], abs=1e-4) in printed
    assert "FAILED_PRECONDITION" in shell(command.replace("version 1", "version 9"))[1]


def test_tritonclient(synth, expected):
    code = aimed(documented("import numpy"), synth)
    exec(code, names := {})
    np.testing.assert_array_equal(names["pooled"], expected, strict=True)
    assert names["result"].get_response().model_version == "1"
    assert sorted(names["client"].get_model_metadata("synth").versions) == ["1", "2"]
    with pytest.raises(InferenceServerException, match="FAILED_PRECONDITION"):
        exec(code.replace('model_version="1"', 'model_version="9"'), {})


needs_perf_analyzer = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="perf_analyzer is set up for x86-64"
)


def measure(command):
    """Runs perf_analyzer, which must get answers."""
    # On a busy machine, it would measure for minutes in search of a steady figure.
    status, output = shell(f"{command} --measurement-interval 200 --stability-percentage 999")
    assert status == 0, output
    assert int(re.search(r"Request count: (\d+)", output)[1]) > 0


@needs_perf_analyzer
def test_perf_analyzer(synth):
    command = aimed(documented("perf_analyzer"), synth).strip()
    measure(command)

    status, output = shell(command.replace("-x 1", "-x 9"))
    assert status != 0
    assert "version 9" in output


def test_the_service_config_is_the_python_clients():
    assert json.loads(documented("{")) == json.loads(hotrow._channel._service_config(retries=2))


def set_up_go(folder):
    """Returns the environment for Debian's libraries, which are in a GOPATH and not modules."""
    libraries = Path("/usr/share/gocode")
    environment = f"CGO_ENABLED=0 GO111MODULE=off GOPATH={folder.parents[1]}:{libraries}"
    program = documented("package main")
    if (
        "func NewClient("
        not in (libraries / "src/google.golang.org/grpc/clientconn.go").read_text()
    ):
        # The page's three changes for Debian 12.
        program = program.replace("grpc.NewClient", "grpc.Dial")
        program = re.sub(r"WithTransportCredentials.*", "WithInsecure(),", program)
        program = re.sub(r".*credentials/insecure.*", "", program)
        environment += " GRPC_GO_RETRY=on"
    (folder / "main.go").write_text(program)
    return environment


def set_up_java(folder):
    """Returns the environment for Debian's libraries."""
    (folder / "Ranker.java").write_text(documented("import static"))
    (folder / "protoc-gen-grpc-java").symlink_to("/usr/bin/grpc_java_plugin")
    jars = ["gson", "guava", "perfmark-api", "protobuf", "geronimo-annotation-1.3-spec"]
    jars += ["grpc-*", "netty-*"]
    paths = [str(path) for jar in jars for path in Path("/usr/share/java").glob(f"{jar}.jar")]
    return f"PATH=$PATH:{folder} CLASSPATH=.:{':'.join(paths)}"


@pytest.fixture(scope="module", params=["go", "java"])
def ranker(request, tmp_path_factory):
    """Builds the page's program, and gives a function that runs it against an address."""
    folder = tmp_path_factory.mktemp(request.param) / "src" / "ranker"
    folder.mkdir(parents=True)
    shutil.copy(ROOT / "proto/hotrow/v1/embeddings.proto", folder)
    (folder / "service_config.json").write_text(documented("{"))
    export = "export " + {"go": set_up_go, "java": set_up_java}[request.param](folder)
    *build, run = documented(f"protoc --{request.param}_out").splitlines()
    status, output = shell("\n".join([export, *build]), folder, seconds=600)
    assert status == 0, output
    assert ADDRESS in run
    return lambda target: shell(f"{export}; {run.replace(ADDRESS, target)}", folder)


def printed_rows(status, output):
    assert status == 0, output
    rows = re.findall(r"^\[(.*)\]$", output, re.MULTILINE)
    return np.array([row.replace(",", "").split() for row in rows], np.float32)


def test_the_program_prints_the_rows(ranker, synth, expected):
    np.testing.assert_array_equal(printed_rows(*ranker(synth.target)), expected, strict=True)


@pytest.fixture
def mock(expected):
    """Its reply is the page's, and a second tensor that takes it over 4 MiB."""
    tensors = [{"dims": [64, 64], "data": expected.tobytes()}, {"data": bytes(5 << 20)}]

    def answer(_, call):
        call.send_initial_metadata([(hotrow._channel.REPLY_BEGUN, "1")])
        return messages.LookupResponse(tensors=tensors)

    with mock_server() as server:
        server.answer = answer
        yield server


def test_the_program_retries_within_a_deadline(ranker, mock, expected):
    times_left = []
    mock.before_reply = lambda call: times_left.append(call.time_remaining())
    mock.failures = [StatusCode.UNAVAILABLE, StatusCode.CANCELLED]
    with cutting_relay(mock.target, cuts=1, after_bytes=100_000) as target:
        np.testing.assert_array_equal(printed_rows(*ranker(target)), expected)
    assert len(times_left) == 4
    assert max(times_left) < 11  # gRPC rounds a deadline up.


@pytest.mark.parametrize(
    ("failures", "cuts", "calls"),
    [([StatusCode.UNKNOWN], 0, 1), ([StatusCode.UNAVAILABLE] * 3, 0, 3), ([], 3, 3)],
    ids=["unknown", "unavailable", "cut off"],
)
def test_the_program_gives_up(ranker, mock, failures, cuts, calls):
    mock.failures = list(failures)
    with cutting_relay(mock.target, cuts, after_bytes=100_000) as target:
        status, output = ranker(target)
    assert status == 1, output
    assert len(mock.requests) == calls, output


@pytest.fixture(scope="module")
def mixed(demo):
    """Two pooled features and a sequence."""
    tables = [{"name": "t0", "features": ["a", "b"]}, {"name": "t1", "features": ["word"]}]
    tables[1] |= {"pooling": "none", "id_map": "modulo"}
    model = {"name": "mixed", "checkpoint": "model.safetensors", "tables": tables}
    (demo / "mixed.yaml").write_text(json.dumps({"models": [model]}))
    with serve("--config", demo / "mixed.yaml", "--device=cpu") as client:
        yield client


def test_padding_gives_a_batch_of_sequences(mixed):
    exec(documented("padded"), names := {"client": mixed, "np": np})
    sequences, mask = names["sequences"], names["mask"]
    assert sequences.shape == (2, 3, 64)
    assert not sequences[~mask].any()
    np.testing.assert_array_equal(sequences[mask], mixed.lookup({"word": [5, 9, 7]})["word"])


def infer(server, outputs=(), dtype="FP32", timeout=None, **arrays):
    inputs = []
    for name, values in arrays.items():
        array = np.asarray(values)
        inputs.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array)
    wanted = [triton.InferRequestedOutput(name) for name in outputs]
    with triton.InferenceServerClient(server.target) as client:
        result = client.infer(
            "mixed",
            inputs,
            outputs=wanted,
            parameters={"dtype": dtype},
            timeout=timeout,
            client_timeout=60,
        )
    return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}


def test_tritonclient_reads_the_metadata(mixed):
    with triton.InferenceServerClient(mixed.target) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert [client.is_model_ready("mixed", each) for each in ["", "1", "2"]] == [1, 1, 0]
        assert client.get_server_metadata().name == "hotrow"
        outputs = client.get_model_metadata("mixed").outputs
        inputs = client.get_model_config("mixed").config.input
    shapes = {each.name: list(each.shape) for each in outputs}
    assert shapes == {"pooled": [-1, -1], "word": [-1, 64], "a": [-1, 64], "b": [-1, 64]}
    assert [each.name for each in inputs if not each.optional] == ["ids", "lengths"]


@pytest.mark.parametrize("integer", [np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize(("dtype", "name"), [("FP32", "float32"), ("FP16", "float16")])
def test_an_inference_is_a_lookup(mixed, dtype, name, integer):
    ids, lengths = np.arange(7, dtype=integer), np.array([[2, 0], [1, 1], [1, 2]], integer)
    weights = np.linspace(-1, 2, 7, dtype="f4")
    answer = mixed.lookup(
        hotrow.Batch(["a", "b", "word"], lengths.ravel(), ids, weights), dtype=name
    )
    pooled = answer.tensors[0].values
    arrays = {"ids": ids, "lengths": lengths, "weights": weights}
    np.testing.assert_equal(
        infer(mixed, [], dtype, **arrays), {"pooled": pooled, "word": answer["word"]}
    )
    named = infer(mixed, ["b", "pooled"], dtype, **arrays)
    np.testing.assert_equal(named, {"b": answer["b"], "pooled": pooled})


def test_an_inference_with_features_and_batch_sizes(mixed):
    features = np.array(["b", "a"], object)
    outputs = infer(mixed, features=features, batch_sizes=[1, 2], lengths=[2, 1, 0], ids=[1, 2, 3])
    np.testing.assert_equal(outputs, dict(mixed.lookup({"b": [[1, 2]], "a": [[3], []]})))


def test_tritonclients_timeout_is_a_deadline(mixed):
    arrays = {"ids": [7] * 200_000, "lengths": [200_000, 0, 0]}
    infer(mixed, timeout=60_000_000, **arrays)
    with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
        infer(mixed, timeout=1, **arrays)


@needs_perf_analyzer
@pytest.mark.parametrize(
    "lists",
    [
        {"features": ["b"], "lengths": [2]},
        {"features": ["word"], "lengths": [2]},
        {"batch_sizes": [1, 2, 1], "lengths": [1, 0, 1, 0]},
    ],
)
def test_perf_analyzer_with_features_or_batch_sizes(mixed, tmp_path, lists):
    """It asks for every output in the metadata, whatever inputs it sends."""
    lists = lists | {"ids": [1, 2]}
    request = {name: {"content": each, "shape": [len(each)]} for name, each in lists.items()}
    (tmp_path / "data.json").write_text(json.dumps({"data": [request]}))
    measure(f"perf_analyzer -i grpc -u {mixed.target} -m mixed --input-data {tmp_path}/data.json")


def test_typed_contents_give_the_answer_of_raw_ones(mixed, tmp_path):
    ids, lengths = [99_999] * 400_000, [400_000, 0, 0]
    raw = infer(mixed, ids=ids, lengths=lengths)["pooled"]

    def send_typed(**lists):
        inputs = [
            {
                "name": name,
                "datatype": "INT32",
                "shape": [len(each)],
                "contents": {"int_contents": each},
            }
            for name, each in lists.items()
        ]
        (tmp_path / "request").write_text(json.dumps({"model_name": "mixed", "inputs": inputs}))
        method = "inference.GRPCInferenceService/ModelInfer"
        return shell(f"grpcurl -plaintext -d @ {mixed.target} {method} <request", tmp_path)[1]

    [pooled, _] = json.loads(send_typed(ids=ids, lengths=lengths))["raw_output_contents"]
    assert base64.b64decode(pooled) == raw.tobytes()
