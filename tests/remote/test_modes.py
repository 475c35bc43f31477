"""Each stand-in gives its local module's answers, whatever has been done to the model."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import cases
import pytest
import torch
import torchrec.fx
from cases import assert_same, inputs_of
from serving import run_python, serve
from torch._dynamo.testing import CompileCounterWithBackend
from torchrec.models.dlrm import DLRM

import hotrow


@pytest.mark.parametrize("kind", cases.KINDS)
def test_eagerly(local, remote, kind):
    for samples in (1, 5, 300):
        inputs = inputs_of(kind, samples)
        assert_same(remote[kind](*inputs), local[kind](*inputs))
    if isinstance(local[kind], cases.Keyed):
        assert_same(remote[kind].sparse(cases.batch()), local[kind].sparse(cases.batch()))


@pytest.mark.parametrize("kind", cases.KINDS)
def test_copied(local, remote, kind):
    for twin in (copy.deepcopy(remote[kind]), pickle.loads(pickle.dumps(remote[kind]))):
        assert_same(twin(*inputs_of(kind)), local[kind](*inputs_of(kind)))


@pytest.mark.parametrize("kind", cases.KINDS)
def test_compiled(local, remote, kind):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(remote[kind], backend=counter, fullgraph=True, dynamic=True)
    for samples in (5, 7, 11):
        inputs = inputs_of(kind, samples)
        assert_same(compiled(*inputs), local[kind](*inputs))
    assert counter.frame_count == 1


def test_compiled_by_inductor(local, remote):
    kinds = ["embedding", "sum_bag", "weighted_bags", "sequences"]

    def run(models, inputs):
        return [models[kind].sparse(*each) for kind, each in zip(kinds, inputs, strict=True)]

    compiled = torch.compile(run, fullgraph=True, dynamic=True)
    for size in (5, 7):
        inputs = [*(inputs_of(kind, size) for kind in kinds[:2]), *[[cases.batch(size)]] * 2]
        assert_same(compiled(remote, inputs), run(local, inputs))


def export(model, kind, strict=False):
    inputs = inputs_of(kind)
    shapes = [{0: torch.export.Dim.DYNAMIC}] * len(inputs)
    return torch.export.export(model, inputs, dynamic_shapes=shapes, strict=strict)


@pytest.mark.parametrize("strict", [False, True], ids=["lenient", "strict"])
@pytest.mark.parametrize("kind", cases.KINDS)
def test_exported(local, remote, kind, strict):
    inputs = inputs_of(kind, 9)
    assert_same(export(remote[kind], kind, strict).module()(*inputs), local[kind](*inputs))


LOAD = """
import pathlib, sys
import {}, {}
for path in pathlib.Path(sys.argv[1]).glob("*.pt2"):
    inputs, expected = torch.load(path.with_suffix(".pt"))
    actual = torch.export.load(path).module()(*inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)
    print(path.stem)
assert "torchrec" not in sys.modules
"""


@pytest.mark.parametrize(
    ("order", "kinds"),
    [
        (["hotrow", "torch"], ["embedding", "bags"]),
        (["torch", "hotrow"], ["sum_bag", "keyed_bags"]),
    ],
)
def test_exported_to_another_process(local, remote, order, kinds, tmp_path):
    for kind in kinds:
        torch.export.save(export(remote[kind], kind), tmp_path / f"{kind}.pt2")
        inputs = inputs_of(kind, 9)
        torch.save((inputs, local[kind](*inputs)), tmp_path / f"{kind}.pt")
    assert sorted(run_python("-c", LOAD.format(*order), tmp_path).split()) == sorted(kinds)


@pytest.mark.parametrize("trace", [torch.fx.symbolic_trace, torchrec.fx.symbolic_trace])
@pytest.mark.parametrize("kind", cases.KINDS)
def test_traced_by_fx(local, remote, kind, trace):
    if isinstance(local[kind], cases.Keyed):
        ours, theirs, inputs = remote[kind].sparse, local[kind].sparse, [cases.batch()]
    else:
        ours, theirs, inputs = remote[kind], local[kind], inputs_of(kind)
    traced = trace(ours)
    for each in (traced, copy.deepcopy(traced)):
        assert_same(each(*inputs), theirs(*inputs))


def test_a_dlrm_that_takes_a_keyed_jagged_tensor(tmp_path):
    tables = [torchrec.EmbeddingBagConfig(cases.ROWS, cases.DIM, name) for name in cases.KEYS]
    dlrm = DLRM(torchrec.EmbeddingBagCollection(tables), 3, [cases.DIM], [4, 1])
    example, inputs = ((torch.randn(5, 3), cases.batch()) for _ in range(2))
    with serve(hotrow.export(dlrm, tmp_path)) as client:
        model = hotrow.remote(dlrm, client)
        program = torch.export.export(model, example)
        program.example_inputs = None  # torch would have to unpickle them without `weights_only`.
        torch.export.save(program, file := tmp_path / "dlrm.pt2")
        for each in (
            torch.export.load(file).module(),
            torch.compile(model, backend="aot_eager", fullgraph=True),
            pickle.loads(pickle.dumps(torchrec.fx.symbolic_trace(model))),
        ):
            assert_same(each(*copy.deepcopy(inputs)), dlrm(*copy.deepcopy(inputs)))


def answers_of(models):
    with torch.no_grad():
        return {kind: model(*inputs_of(kind)) for kind, model in models.items()}


def test_in_a_spawned_worker(local, remote):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        answers = worker.submit(answers_of, copy.deepcopy(remote)).result()
    for kind, expected in answers_of(local).items():
        assert_same(answers[kind], expected)


@pytest.mark.parametrize("kind", cases.KINDS)
def test_the_state_has_no_tables_and_the_trained_state_loads(local, remote, kind):
    state, whole = remote[kind].state_dict(), local[kind].state_dict()
    assert "dense.weight" in state
    assert all(key in whole or key.endswith(".hotrow_version") for key in state)
    assert not any(key.startswith("sparse") and key.endswith(".weight") for key in state)
    for each in (state, whole):
        twin = copy.deepcopy(remote[kind])
        cases.trained(twin).load_state_dict(each, strict=True)
        assert_same(twin(*inputs_of(kind)), local[kind](*inputs_of(kind)))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("kind", ["embedding", "sum_bag", "weighted_bags", "processed"])
def test_gradients_reach_the_dense_layers_and_the_weights(local, remote, kind, compiled):
    def gradients(model, call):
        inputs = [each.requires_grad_(each.is_floating_point()) for each in inputs_of(kind)]
        loss = sum(each.square().sum() for each in cases.tensors_in(call(*inputs)))
        leaves = [model.get_parameter(name) for name, _ in remote[kind].named_parameters()]
        leaves += [each for each in inputs if each.requires_grad and kind != "processed"]
        return torch.autograd.grad(loss, leaves)

    model = remote[kind]
    call = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    expected = gradients(local[kind], local[kind])
    torch.testing.assert_close(gradients(model, call), expected, rtol=1e-4, atol=1e-4)
