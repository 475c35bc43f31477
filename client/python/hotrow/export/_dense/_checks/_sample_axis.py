"""Follows the samples' axis through an ONNX graph, to show that no sample affects another.

Each value is shown to be of one of three kinds, or the graph is not shown to be independent:

- None: it depends neither on the samples nor on how many there are.
- Sizes: a few integers, of which some are multiples of the number of samples. They may only shape
  other values.
- PerSample: each element belongs to one sample, and is computed from that sample alone, in the same
  way wherever the sample stands in the batch.

Only the operators below may take the last two, and only along their other axes. Every size is then
a constant or a multiple of the number of samples, so the shapes of one run stand for all runs.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from hotrow._arrays import Array
from hotrow.export._layers import Untyped


@dataclass(frozen=True)
class PerSample:
    """Place `i` along `axis` belongs to sample `i // run % samples`.

    Attention folds its heads or its positions into the samples' axis, before or after them.
    """

    axis: int
    run: int = 1


@dataclass(frozen=True)
class Sizes:
    scaled: Array  # For each integer, whether it is such a multiple.


Kind = PerSample | Sizes | None


class _NotShownError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NotShownError


def keeps_samples_apart(graph: onnx.GraphProto, values: Mapping[str, Array], samples: int) -> bool:
    """`values` has every value of a run in which each input had a row for each of `samples`."""
    kinds: dict[str, Kind] = {each.name: PerSample(0) for each in graph.input}
    try:
        for proto in graph.node:
            node = _Node(proto, values, kinds, samples)
            kind = _kind_of_outputs(node)
            kinds |= dict.fromkeys(filter(None, proto.output), kind)
            if kind and node.op in _RECURRENT and proto.output[0]:
                kinds[proto.output[0]] = PerSample(2)  # The states of every step.
    except _NotShownError:
        return False
    return all(
        kinds.get(each.name) == PerSample(0) and len(values[each.name]) == samples
        for each in graph.output
    )


class _Node:
    def __init__(
        self,
        proto: onnx.NodeProto,
        values: Mapping[str, Array],
        kinds: Mapping[str, Kind],
        samples: int,
    ) -> None:
        names = [name for name in (*proto.input, *proto.output) if name]
        _require(all(isinstance(values[name], np.ndarray) for name in names))
        # A subgraph can read values that are not among the node's inputs.
        _require(not proto.domain and not any(each.HasField("g") for each in proto.attribute))
        self.op = proto.op_type
        self.samples = samples
        self.inputs: list[Untyped] = [values[name] if name else None for name in proto.input]
        self.kinds = [kinds.get(name) for name in proto.input]
        self.output: Array = values[next(filter(None, proto.output))]
        self.attributes = {
            each.name: onnx.helper.get_attribute_value(each) for each in proto.attribute
        }

    def data(self) -> PerSample:
        """Returns the first input's kind, if no other input has anything to do with the samples."""
        if not isinstance(self.kinds[0], PerSample) or any(self.kinds[1:]):
            raise _NotShownError
        return self.kinds[0]

    def optional(self, position: int) -> Untyped:
        return self.inputs[position] if position < len(self.inputs) else None

    def axes(self, given: Untyped) -> list[int]:
        """Counts axes of the first input from the front. None stands for all of them."""
        rank = self.inputs[0].ndim
        return list(range(rank)) if given is None else [int(i) % rank for i in np.ravel(given)]

    def apart_from(self, axes: Untyped) -> PerSample:
        _require(self.data().axis not in self.axes(axes))
        return self.data()


def _kind_of_outputs(node: _Node) -> Kind:
    _require(not node.op.startswith(("Random", "Bernoulli", "Multinomial", "Dropout")))
    if not any(node.kinds):
        return None
    has_samples = any(isinstance(each, PerSample) for each in node.kinds)
    rule = (_RULES if has_samples else _SIZE_RULES).get(node.op)
    if rule is None:
        raise _NotShownError
    return rule(node)


def _sizes(scaled: Untyped) -> Sizes | None:
    return Sizes(np.asarray(scaled)) if np.any(scaled) else None


def _scaled(node: _Node, position: int) -> Array:
    kind = node.kinds[position]
    _require(not isinstance(kind, PerSample))
    return kind.scaled if isinstance(kind, Sizes) else np.zeros(node.inputs[position].shape, bool)


def _shape(node: _Node) -> Kind:
    scaled = np.arange(node.inputs[0].ndim) == node.data().axis
    return _sizes(scaled[node.attributes.get("start") : node.attributes.get("end")])


def _same_sizes(node: _Node) -> Kind:
    _require(not any(node.kinds[1:]) and node.output.dtype == np.int64)
    return _sizes(_scaled(node, 0).reshape(node.output.shape))


def _picked_sizes(node: _Node) -> Kind:
    _require(not any(node.kinds[1:]) and node.inputs[0].ndim == 1)
    if node.op == "Gather":
        return _sizes(_scaled(node, 0)[node.inputs[1]])
    bounds = [node.inputs[1], node.inputs[2], node.optional(4)]
    return _sizes(
        _scaled(node, 0)[slice(*(each if each is None else each.item() for each in bounds))]
    )


def _multiplied_sizes(node: _Node) -> Kind:
    _require(not (_scaled(node, 0) & _scaled(node, 1)).any())
    return _sizes(_scaled(node, 0) | _scaled(node, 1))


def _repeated(node: _Node) -> Kind:
    """Follows a value that is broadcast to some sizes: every sample gets the same."""
    rank = node.output.ndim
    scaled = _scaled(node, len(node.inputs) - 1)
    axes = (np.flatnonzero(scaled) + rank - len(scaled)).tolist()
    if isinstance(kind := node.kinds[0], PerSample):
        axis = kind.axis + rank - node.inputs[0].ndim
        is_left_alone = _size_at(node.inputs[1].tolist(), axis - rank) == 1
        _require(axes == [axis] or (not axes and is_left_alone))
        return PerSample(axis, kind.run)
    _require(len(axes) == 1)
    if node.op == "Expand":
        _require(node.kinds[0] is None and _size_at(node.inputs[0].shape, axes[0] - rank) == 1)
    return PerSample(axes[0], node.output.shape[axes[0]] // node.samples)


def _size_at(shape: Sequence[int], from_end: int) -> int:
    return shape[from_end] if -from_end <= len(shape) else 1


def _tile(node: _Node) -> Kind:
    if node.kinds[0] is None:
        axes = np.flatnonzero(_scaled(node, 1)).tolist()
        _require(len(axes) == 1 and node.inputs[0].shape[axes[0]] == 1)
        return PerSample(axes[0], node.output.shape[axes[0]] // node.samples)
    return node.apart_from(np.flatnonzero(node.inputs[1] != 1))


def _aligned(node: _Node, labels: Sequence[Sequence[object]], result: Sequence[object]) -> Kind:
    """Follows inputs whose axes are labelled, as in Einstein's notation, and broadcast by label.

    The samples must have the same label in all of them, and keep it in the result. An input without
    samples must not vary along it, or a sample's position would matter.
    """
    _require(not any(isinstance(each, Sizes) for each in node.kinds))
    found = {
        (names[kind.axis], kind.run)
        for names, kind in zip(labels, node.kinds, strict=True)
        if isinstance(kind, PerSample)
    }
    _require(len(found) == 1)
    [(label, run)] = found
    _require(label in result)
    for names, kind, value in zip(labels, node.kinds, node.inputs, strict=True):
        places = [axis for axis, name in enumerate(names) if name == label]
        _require(len(places) == 1 if kind else all(value.shape[axis] == 1 for axis in places))
    return PerSample(list(result).index(label), run)


def _from_end(rank: int) -> list[object]:
    return list(range(-rank, 0))


def _elementwise(node: _Node) -> Kind:
    labels = [_from_end(0 if each is None else each.ndim) for each in node.inputs]
    return _aligned(node, labels, _from_end(node.output.ndim))


def _matmul(node: _Node) -> Kind:
    a, b = (each.ndim for each in node.inputs)
    rows, columns = ["row"][: a - 1], ["column"][: b - 1]
    labels = [[*_from_end(a - 2), *rows, "sum"], [*_from_end(b - 2), "sum", *columns]]
    return _aligned(node, labels, [*_from_end(max(a, b) - 2), *rows, *columns])


def _gemm(node: _Node) -> Kind:
    a = "ki" if node.attributes.get("transA") else "ik"
    b = "jk" if node.attributes.get("transB") else "kj"
    biases = ["" if each is None else "ij"[2 - each.ndim :] for each in node.inputs[2:]]
    return _aligned(node, [a, b, *biases], "ij")


def _einsum(node: _Node) -> Kind:
    terms, arrow, result = node.attributes["equation"].decode().replace(" ", "").partition("->")
    _require(arrow)

    def labels(term: str, value: Array) -> list[object]:
        before, _, after = term.partition("...")
        return [*before, *_from_end(value.ndim - len(before + after)), *after]

    return _aligned(
        node, list(map(labels, terms.split(","), node.inputs)), labels(result, node.output)
    )


def _concat(node: _Node) -> Kind:
    kind = node.kinds[0]
    if not isinstance(kind, PerSample) or any(each != kind for each in node.kinds):
        raise _NotShownError
    _require([kind.axis] != node.axes(node.attributes["axis"]))
    return kind


def _reshaped(node: _Node) -> Kind:
    """The elements keep their order, so the samples must still take turns at the same stride."""
    kind = node.kinds[0]
    if not isinstance(kind, PerSample):
        raise _NotShownError
    stride = kind.run * math.prod(node.inputs[0].shape[kind.axis + 1 :])
    if node.op == "Reshape":
        # Only the size that scales with the samples, or else the inferred one, can hold them.
        axes = (
            np.flatnonzero(_scaled(node, 1)).tolist()
            or np.flatnonzero(node.inputs[1] == -1).tolist()
        )
        _require(len(axes) == 1 and node.inputs[1].all())
        axis = axes[0]
    elif node.op == "Flatten":
        axis = int(node.data().axis >= len(node.inputs[0].shape[: node.attributes.get("axis", 1)]))
    elif node.op == "Squeeze":
        return _without(node.apart_from(node.optional(1)), node.axes(node.optional(1)))
    else:
        added = node.inputs[1] % node.output.ndim
        axis = [i for i in range(node.output.ndim) if i not in added][node.data().axis]
    step = math.prod(node.output.shape[axis + 1 :])
    _require(step and stride and stride % step == 0)
    _require(node.output.shape[axis] % (stride // step * node.samples) == 0)
    return PerSample(axis, stride // step)


def _without(kind: PerSample, axes: Sequence[int]) -> PerSample:
    return PerSample(kind.axis - sum(axis < kind.axis for axis in axes), kind.run)


def _transpose(node: _Node) -> Kind:
    order = node.attributes.get("perm") or node.axes(None)[::-1]
    return PerSample(node.axes(order).index(node.data().axis), node.data().run)


def _reduction(node: _Node) -> Kind:
    given = node.attributes.get("axis", 0) if node.op.startswith("Arg") else node.optional(1)
    _require(given is not None and np.size(given))
    kind = node.apart_from(given)
    return kind if node.attributes.get("keepdims", 1) else _without(kind, node.axes(given))


def _slice(node: _Node) -> Kind:
    starts, ends, axes, steps = map(node.optional, range(1, 5))
    axes = np.arange(len(starts)) if axes is None else axes
    is_whole = (starts == 0) & (ends >= 2**62) & (True if steps is None else steps == 1)
    return node.apart_from(axes[~is_whole])


def _pad(node: _Node) -> Kind:
    is_padded = node.inputs[1].reshape(2, -1).any(axis=0)
    return node.apart_from(np.array(node.axes(node.optional(3)))[is_padded])


def _gather(node: _Node) -> Kind:
    data, indices = node.inputs
    [axis] = node.axes(node.attributes.get("axis", 0))
    picks = [f"index {i}" for i in range(indices.ndim)]
    own = _from_end(data.ndim)
    return _aligned(node, [own, picks], [*own[:axis], *picks, *own[axis + 1 :]])


def _gather_nd(node: _Node) -> Kind:
    data, indices = node.inputs
    _require(not node.attributes.get("batch_dims"))
    picks = [f"index {i}" for i in range(indices.ndim)]
    own = _from_end(data.ndim)
    return _aligned(node, [own, picks], [*picks[:-1], *own[indices.shape[-1] :]])


def _by_elements(node: _Node) -> Kind:
    """Follows GatherElements and ScatterElements, whose inputs go together on all axes but one."""
    kind = node.kinds[0]
    if not isinstance(kind, PerSample) or any(each != kind for each in node.kinds):
        raise _NotShownError
    _require(len({each.shape[kind.axis] for each in node.inputs}) == 1)
    _require([kind.axis] != node.axes(node.attributes.get("axis", 0)))
    return kind


def _layer_norm(node: _Node) -> Kind:
    [first] = node.axes(node.attributes.get("axis", -1))
    _require(node.data().axis < first)
    return _elementwise(node)


def _first_axis(node: _Node) -> Kind:
    """Follows an operator that is defined to treat each place along its first axis alike."""
    _require(node.data().axis == 0 and not node.attributes.get("training_mode"))
    return node.data()


def _recurrent(node: _Node) -> Kind:
    """Returns the kind of the last states. Only the inputs and first states may have samples."""
    states = [node.kinds[i] for i in (0, 5, 6) if node.optional(i) is not None]
    _require(all(each == PerSample(1) for each in states) and not node.attributes.get("layout"))
    _require(not any(node.kinds[1:4] + node.kinds[7:]) and node.optional(4) is None)
    return PerSample(1)


_RECURRENT = ("GRU", "LSTM", "RNN")

_Rule = Callable[[_Node], Kind]


def _for_each(operators: str, rule: _Rule) -> dict[str, _Rule]:
    return dict.fromkeys(operators.split(), rule)


_SIZE_RULES: dict[str, _Rule] = {
    **_for_each("Cast Identity Reshape Squeeze Unsqueeze Abs", _same_sizes),
    **_for_each("Gather Slice", _picked_sizes),
    **_for_each("Expand ConstantOfShape", _repeated),
    "Concat": lambda node: _sizes(
        np.concatenate([_scaled(node, i) for i in range(len(node.inputs))], node.attributes["axis"])
    ),
    "Mul": _multiplied_sizes,
    "Tile": _tile,
}

_RULES: dict[str, _Rule] = {
    **_for_each(
        "Abs Add And Atan BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu Clip Cos Div "
        "Elu Equal Erf Exp Floor Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN "
        "LeakyRelu Less LessOrEqual Log Max Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu "
        "Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Sub Sum Tan Tanh Where Xor",
        _elementwise,
    ),
    **_for_each(
        "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
        "ReduceSum ReduceSumSquare",
        _reduction,
    ),
    **_for_each("Flatten Reshape Squeeze Unsqueeze", _reshaped),
    **_for_each("GatherElements ScatterElements", _by_elements),
    **_for_each("AveragePool BatchNormalization Conv InstanceNormalization", _first_axis),
    **_for_each(
        "LogSoftmax Softmax TopK", lambda node: node.apart_from(node.attributes.get("axis", -1))
    ),
    **dict.fromkeys(_RECURRENT, _recurrent),
    "Concat": _concat,
    "CumSum": lambda node: node.apart_from(node.inputs[1]),
    "Einsum": _einsum,
    "Expand": _repeated,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Gemm": _gemm,
    "LayerNormalization": _layer_norm,
    "MatMul": _matmul,
    "Pad": _pad,
    "Shape": _shape,
    "Slice": _slice,
    "Split": lambda node: node.apart_from(node.attributes.get("axis", 0)),
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": lambda node: node.apart_from([-2, -1]),
}
