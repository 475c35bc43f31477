"""The Python clients and `hotrow loadtest --score` against the real server, on hand-made graphs."""

import asyncio
import json
import subprocess

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from serving import BUILD, serve
from torchrec import KeyedJaggedTensor

import hotrow

CONFIG = """
default_model: ranker
models:
  - name: ranker
    checkpoint: model.safetensors
    dense: ranker.onnx
    tables:
      - {name: rows, features: [user, item, spare]}
      - {name: sequences, tensor: rows, features: [seen], pooling: none}
  - name: jagged
    checkpoint: model.safetensors
    dense: jagged.onnx
    tables: [{name: rows, features: [seen], pooling: none}]
  - name: types
    checkpoint: model.safetensors
    dense: types.onnx
    tables: [{name: rows, features: [item]}]
  - name: plain
    checkpoint: model.safetensors
"""

RANKER = """
ranker (float[n, 2] user, float[n, 2] item, float[n, length, 2] seen, float[n, length] ages,
        float[n, 2] x) => (float[n, 2] output) {
    history = Einsum <equation = "nld,nl->nd"> (seen, ages)
    match = Mul (user, item)
    output = Sum (match, history, x)
}"""

JAGGED = """
jagged (float[ids, 2] seen, int64[n] "seen.lengths", float[ids, 1] ages)
       => (float[ids, 2] output, int64[n] counts) {
    output = Mul (seen, ages)
    counts = Identity ("seen.lengths")
}"""

TYPES = """
types (float[n, 2] item, float16[n] half, bfloat16[n] brain, int64 count, int32[n] small,
       bool[n] flag) => (float[n, 2] item_out, float16[n] half_out, bfloat16[n] brain_out,
                         int64 count_out, int32[n] small_out, bool[n] flag_out) {
    item_out = Identity (item)
    half_out = Identity (half)
    brain_out = Identity (brain)
    count_out = Identity (count)
    small_out = Identity (small)
    flag_out = Not (flag)
}"""

# Small whole numbers, so that every sum is exact.
ROWS = np.arange(20, dtype="f4").reshape(10, 2)
BAGS = {"user": [[1, 2]] * 3, "item": [[3], [4], [5]], "seen": [[6, 7]] * 3}
DENSE = {"ages": [[1.0, 2.0]] * 3, "x": np.arange(6.0).reshape(3, 2)}
EXPECTED = ((ROWS[1] + ROWS[2]) * ROWS[3:6] + ROWS[6] + 2 * ROWS[7] + DENSE["x"]).astype("f4")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    save_file({"rows": ROWS}, folder / "model.safetensors")
    (folder / "hotrow.yaml").write_text(CONFIG)
    for text in [RANKER, JAGGED, TYPES]:
        model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + text)
        facts = {"format": 1, "independent_samples": text is RANKER}
        onnx.helper.set_model_props(model, {"hotrow.dense": json.dumps(facts)})
        onnx.save(model, folder / f"{model.graph.name}.onnx")
    with serve("--config", folder / "hotrow.yaml", "--device=cpu") as client:
        yield client


def keyed(ids, lengths, **options):
    return KeyedJaggedTensor(list(BAGS), torch.tensor(ids), None, torch.tensor(lengths), **options)


@pytest.mark.parametrize(
    "inputs",
    [
        BAGS,
        BAGS | {"user": [[1, 2]], "seen": [[6, 7]], "spare": [[], [], [9]]},
        keyed([1, 2] * 3 + [3, 4, 5] + [6, 7] * 3, [2] * 3 + [1] * 3 + [2] * 3),
        keyed([1, 2, 3, 4, 5, 6, 7], [2, 1, 1, 1, 2], stride_per_key_per_rank=[[1], [3], [1]]),
        keyed(
            [9, 1, 2, 5, 3, 4, 6, 7],
            [1, 2, 1, 1, 1, 2],
            stride_per_key_per_rank=[[2], [3], [1]],
            inverse_indices=(list(BAGS), torch.tensor([[1, 1, 1], [1, 2, 0], [0, 0, 0]])),
        ),
    ],
    ids=["dict", "user_once", "keyed", "stride_per_key", "inverse_indices"],
)
def test_every_form_of_input_gives_the_same_scores(client, inputs):
    for dense in [DENSE, DENSE | {"ages": torch.tensor([[1.0, 2.0]], requires_grad=True)}]:
        assert_array_equal(client.score(inputs, dense)["output"], EXPECTED, strict=True)


def test_every_type_goes_both_ways(client):
    dense = {
        "half": np.array([0.5, -2], "f2"),
        "brain": torch.tensor([2.0**100, -1.5], dtype=torch.bfloat16),
        "count": np.uint8(200),
        "small": torch.tensor([-1, 2], dtype=torch.int32),
        "flag": [True, False],
    }
    expected = {
        "item_out": ROWS[[1, 2]],
        "half_out": dense["half"],
        "brain_out": np.array([2.0**100, -1.5], "f4"),
        "count_out": np.array(200),
        "small_out": np.array([-1, 2], "i4"),
        "flag_out": np.array([False, True]),
    }
    scores = client.score({"item": [1, 2]}, dense, model="types")
    assert list(scores) == list(expected)
    for name, values in expected.items():
        assert_array_equal(scores[name], values, strict=True)


def test_a_description_says_what_a_score_needs_and_who_answered(client):
    description = client.describe()
    model = description.model()
    assert model.dense_inputs == (
        hotrow.TensorSpec("ages", (-1, -1), "float32"),
        hotrow.TensorSpec("x", (-1, 2), "float32"),
    )
    assert model.outputs == (hotrow.TensorSpec("output", (-1, 2), "float32"),)
    scored = {each.name: each.scored_bag_length for each in model.features if each.is_scored}
    assert scored == {"user": 0, "item": 0, "seen": -1}
    assert (model.scoring_error, description.model("plain").outputs) == ("", ())

    scores = client.score(BAGS, DENSE, model_id=model.id)
    assert (scores.model_version, scores.delta, scores.highest_delta) == (1, 0, 0)
    assert (scores.model_id, scores.fingerprint) == (model.id, model.fingerprint)


@pytest.mark.parametrize(
    ("inputs", "dense", "options", "message"),
    [
        (BAGS, {"x": DENSE["x"]}, {}, "INVALID_ARGUMENT: .*ages"),
        (BAGS, DENSE | {"x": np.ones((3, 5))}, {}, "INVALID_ARGUMENT: .*'x'"),
        (BAGS, DENSE | {"x": np.ones((3, 2), int)}, {}, "INVALID_ARGUMENT: .*'x'"),
        ({"user": [1], "seen": [[6, 7]]}, DENSE, {}, "INVALID_ARGUMENT: .*item"),
        (BAGS, DENSE, {"model_version": 2}, "FAILED_PRECONDITION"),
        ({"rows": [1]}, None, {"model": "plain"}, "FAILED_PRECONDITION"),
    ],
)
def test_the_servers_refusals_keep_their_codes(client, inputs, dense, options, message):
    with pytest.raises(hotrow.RpcError, match=message):
        client.score(inputs, dense, **options)


def test_each_asyncio_call_gets_its_own_scores(client):
    async def use():
        async with hotrow.AsyncClient(client.target, timeout=120) as ours:
            calls = [ours.score(BAGS, DENSE | {"x": DENSE["x"] + i}) for i in range(30)]
            return await asyncio.gather(*calls)

    for i, scores in enumerate(asyncio.run(use())):
        assert_array_equal(scores["output"], EXPECTED + i)


def load_test(client, *flags):
    command = [BUILD / "hotrow", "loadtest", "--score", f"--target={client.target}", *flags]
    brief = ["--warm-up=0", "--duration=300ms", "--max-errors=0", "--json=-"]
    checked = ["--verify-scores", "--verify-samples=5"]
    return subprocess.run(command + brief + checked, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    "flags",
    [
        ["--workload=zipf"],
        ["--workload=candidates", "--user-features=user,seen", "--dense-shape=ages=1,20"],
        ["--trace={trace}"],
        ["--model=types"],
        ["--model=jagged", "--trace={trace}", "--samples=3", "--dense-shape=ages=seen.ids,1"],
    ],
)
def test_a_load_test_makes_requests_that_the_server_scores(client, tmp_path, flags):
    (trace := tmp_path / "trace.csv").write_text("user,item,seen\n1 2,3,4\n,5,6 7 8\n")
    done = load_test(client, *(flag.format(trace=trace) for flag in flags))
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["method"], report["errors"], report["verified"]["checked"]) == ("Score", 0, 5)
    assert report["server"]["cpu_seconds_per_request"] > 0


def test_a_load_test_that_guesses_a_size_wrongly_says_how_to_set_it(client):
    done = load_test(client, "--model=jagged")
    assert done.returncode == 1
    assert "ages" in done.stderr
    assert "--dense-shape" in done.stderr
