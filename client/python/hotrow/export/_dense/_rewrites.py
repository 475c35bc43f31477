"""Removes copying that a model does for convenience. No value is computed differently."""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir


@dataclass(frozen=True)
class _Piece:
    """A range of `whole` along one axis. `alone` is the value that has just this range, if any."""

    whole: ir.Value
    start: int
    stop: int
    alone: ir.Value | None


def drop_idle_nodes(model: ir.Model) -> None:
    """Removes each Slice that takes everything, and each Transpose that moves no axis.

    ONNX Runtime would copy for the first, and fuse the second into a Gemm as if it did transpose.
    """
    for node in model.graph:
        if _is_idle(node) and not node.outputs[0].is_graph_output() and (value := node.inputs[0]):
            node.outputs[0].replace_all_uses_with(value)


def _is_idle(node: ir.Node) -> bool:
    if node.op_type == "Transpose":
        order = list(node.attributes.get_ints("perm") or [])
        return bool(order) and order == sorted(order)
    if node.op_type != "Slice":
        return False
    start, end, *rest = map(_only_number, node.inputs[1:])
    return start == 0 and end == np.iinfo(np.int64).max and rest[1:] in ([], [1])


def rejoin_pieces(model: ir.Model) -> None:
    """Where neighbouring pieces of a tensor are concatenated, takes them from it in one piece.

    TorchRec's models cut the pooled matrix into its features and join them again, which would be a
    quarter of a small DLRM's time.
    """
    for node in list(model.graph):
        if node.op_type == "Concat" and (shape := node.outputs[0].shape) is not None:
            axis = node.attributes["axis"].as_int() % len(shape)
            parts = _joined_inputs(node, axis)
            if len(parts) < len(node.inputs):
                values = [_value_of(part, axis, node) for part in parts]
                node.resize_inputs(len(values))
                for position, value in enumerate(values):
                    node.replace_input_with(position, value)
                if len(values) == 1 and not node.outputs[0].is_graph_output():
                    node.outputs[0].replace_all_uses_with(values[0])


def _joined_inputs(concat: ir.Node, axis: int) -> list[_Piece | ir.Value]:
    parts: list[_Piece | ir.Value] = []
    for value in filter(None, concat.inputs):
        piece, last = _as_piece(value, axis), parts[-1] if parts else None
        if (
            piece
            and isinstance(last, _Piece)
            and (last.whole, last.stop) == (piece.whole, piece.start)
        ):
            parts[-1] = _Piece(piece.whole, last.start, piece.stop, None)
        else:
            parts.append(piece or value)
    return parts


def _as_piece(value: ir.Value, axis: int) -> _Piece | None:
    node = value.producer()
    if node is None or node.op_type not in ("Split", "Slice") or (whole := node.inputs[0]) is None:
        return None
    size = _size(whole, axis)
    if size is None or whole.shape is None:
        return None
    if node.op_type == "Split":
        sizes = [_size(each, axis) for each in node.outputs]
        if (node.attributes.get_int("axis") or 0) % len(whole.shape) != axis or None in sizes:
            return None
        ends = [0, *itertools.accumulate(each or 0 for each in sizes)]
        index = node.outputs.index(value)
        return _Piece(whole, ends[index], ends[index + 1], value)
    bounds = [_only_number(each) for each in node.inputs[1:]]
    if len(bounds) < 3 or None in bounds or bounds[3:] not in ([], [1]):
        return None
    if bounds[2] not in (axis, axis - len(whole.shape)):
        return None
    start, stop, _ = slice(bounds[0], bounds[1]).indices(size)
    return _Piece(whole, start, max(start, stop), value)


def _value_of(part: _Piece | ir.Value, axis: int, user: ir.Node) -> ir.Value:
    if isinstance(part, ir.Value):
        return part
    if part.alone:
        return part.alone
    if (part.start, part.stop) == (0, _size(part.whole, axis)):
        return part.whole
    bounds = [
        ir.node("Constant", [], {"value": ir.tensor(np.array([each], np.int64))})
        for each in (part.start, part.stop, axis)
    ]
    cut = ir.node("Slice", [part.whole, *(each.outputs[0] for each in bounds)])
    user.prepend([*bounds, cut])
    return cut.outputs[0]


def _size(value: ir.Value, axis: int) -> int | None:
    size = None if value.shape is None else value.shape[axis]
    return size if isinstance(size, int) else None


def _only_number(value: ir.Value | None) -> int | None:
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return int(tensor.numpy().item()) if tensor is not None and tensor.size == 1 else None
