"""Requests may share a run only if no sample can affect another."""

import graphs
import onnx
import onnx.parser
import pytest
import torch
from rankers import DIM, ids, module, table
from torch import nn

import hotrow
from hotrow.export._dense._checks import _independence
from hotrow.export._dense._checks._runtime import Session
from hotrow.export._dense._checks._sample_axis import keeps_samples_apart

SAMPLES = 6


def is_independent(head, folder, **layers):
    model = module(lambda self, item: head(self, self.item(item)), item=table(), **layers)
    hotrow.export(model, folder, example=ids(1))
    return graphs.settings(folder)["independent_samples"]


@pytest.mark.parametrize(
    "head",
    [
        lambda self, x: x + 1e-12 * x.mean(0),
        lambda self, x: torch.where(x > 1e6, x.amax(0), x),
        lambda self, x: x + 1e-12 * x.shape[0],
        lambda self, x: x + (torch.arange(x.shape[0]) > 10**6)[:, None],
        lambda self, x: self.attention(x, x, x)[0],  # It takes a matrix for one sequence.
    ],
)
def test_a_dependence_however_small_or_rare(head, tmp_path):
    assert not is_independent(head, tmp_path, attention=nn.MultiheadAttention(DIM, 2))


def test_batch_statistics(tmp_path):
    norm = nn.BatchNorm1d(4, track_running_stats=False)
    assert not is_independent(lambda self, x: self.norm(x.view(-1, 4, 4)), tmp_path, norm=norm)


def test_many_operations_within_a_sample(tmp_path):
    def head(self, x):
        grid = torch.cat([self.token.expand(x.shape[0], -1, -1), x.view(-1, 4, 4)], dim=1)
        grid = nn.functional.pad(self.convolution(grid), (0, 1)).repeat(1, 2, 1).cumsum(1)
        pairs = torch.einsum("bik,bjk->bij", grid, grid).triu().flatten(1).softmax(1)
        last = self.recurrent(grid)[0][:, -1]
        return x.gather(1, x.topk(3).indices) + pairs[:, :3] + x.std(1, keepdim=True) + last

    layers = {"token": nn.Parameter(torch.rand(1, 1, 4)), "convolution": nn.Conv1d(5, 2, 2)}
    assert is_independent(head, tmp_path, **layers, recurrent=nn.LSTM(4, 3, batch_first=True))


def hand_made(nodes):
    header = '<ir_version: 10, opset_import: ["" : 18]> g (float[n, 6] x) => (float[a, b] y)'
    constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] back = {-1},
        int64[1] far = {-999}, int64[1] six = {6}, int64 first = {0}, int64[2] matrix = {-1, 6},
        int64[2] turned = {6, -1}, int64[2] thirds = {-1, 2}, int64[4] shift = {1, 0, -1, 0},
        float[1, 1, 6] w = {1, 2, 3, 4, 5, 6}, float[1, 1, 1] u = {1},
        int64[6] order = {1, 0, 2, 3, 4, 5}, float[6, 1] places = {1, 2, 3, 4, 5, 6}>"""
    return onnx.parser.parse_model(f"{header} {constants} {{ {nodes} }}")


FEEDS = {"x": torch.rand(SAMPLES, 6)}  # Square, so that a mistaken axis has the right size.


def follows(nodes):
    model = hand_made(nodes)
    values = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    values |= Session(_independence.with_every_output(model), optimised=False).run(FEEDS)
    return keeps_samples_apart(model.graph, values | {"x": FEEDS["x"].numpy()}, SAMPLES)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softmax<axis=1>(x)",
        "t = Transpose(x) s = Softmax<axis=0>(t) y = Transpose(s)",
        "r = Reshape(x, thirds) s = Softmax(r) y = Reshape(s, matrix)",
        "y = Gather<axis=1>(x, order)",
        "y = MatMul(x, places)",
        "s = Unsqueeze(x, zero) h = RNN<hidden_size=1>(s, w, u) y = Flatten<axis=3>(h)",
        "n = Shape<end=1>(x) s = Concat<axis=0>(n, six) z = ConstantOfShape(s) y = Add(x, z)",
    ],
)
def test_structures_that_keep_samples_apart(nodes):
    assert follows(nodes)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softmax<axis=0>(x)",
        "y = Transpose(x)",
        "t = Transpose(x) y = Add(x, t)",
        "t = Transpose(x) y = MatMul(x, t)",
        "y = MatMul(x, x)",
        "y = Gemm<transA=1>(x, places)",
        'y = Einsum<equation="ik,jk->ij">(x, x)',
        'y = Einsum<equation="ij->ji">(x)',
        "y = Add(x, places)",
        "y = CumSum(x, first)",
        "y, i = TopK<axis=0>(x, six)",
        "y = Gather(x, order)",
        "i = ArgMax<axis=1, keepdims=0>(x) y = Gather(x, i)",
        "i = ArgMax<axis=1>(x) y = GatherElements(x, i)",
        "i = ArgMax<axis=1>(x) y = GatherND(x, i)",
        "y = Slice(x, back, far, zero, back)",
        "y = Slice(x, zero, six, zero)",
        "y = Pad(x, shift)",
        "y = Trilu(x)",
        "s = Unsqueeze(x, one) h = RNN<hidden_size=1>(s, w, u) y = Flatten(h)",
        "y = LayerNormalization<axis=0>(x, x)",
        "m = ReduceMean(x) y = Sub(x, m)",
        "m = ReduceMax(x, zero) y = Sub(x, m)",
        "y = Reshape(x, turned)",
        "y = Reshape(x, thirds)",
        "t = Transpose(x) y = Reshape(t, matrix)",
        "y = Concat<axis=0>(x, x)",
        "y = Concat<axis=1>(x, places)",
        "n = Shape<end=1>(x) f = Cast<to=1>(n) y = Div(x, f)",
        "n = Shape<end=1>(x) y = Slice(x, zero, n, one)",
        "r = RandomUniformLike(places) m = ReduceMax(r) y = Add(x, m)",
        "y = LpNormalization(x)",  # Any operator that is not known.
        "y = Identity(places)",
    ],
)
def test_structures_that_may_not(nodes):
    assert not follows(nodes)


@pytest.mark.parametrize(("axis", "agrees"), [(1, True), (0, False)])
def test_results_are_compared_too(axis, agrees):
    session = Session(hand_made(f"y = Softmax<axis={axis}>(x)").SerializeToString())
    assert _independence.agrees_in_parts(session, FEEDS, SAMPLES) == agrees
