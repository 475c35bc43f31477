"""Replaces, while a model is traced, the operations that would not reach ONNX as they are meant."""

import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import NoReturn

import torch
from torch.overrides import TorchFunctionMode

from hotrow.export._dense._borrowing import LayerError
from hotrow.export._layers import Untyped

# For each result of a regrouping, the matrices and the columns that make it up.
_Regrouping = list[list[tuple[int, slice]]]


@contextmanager
def portable_operations(model: torch.nn.Module) -> Iterator[None]:
    """Use it within `evaluating`, which undoes the changes to the model."""
    torchrec = sys.modules.get("torchrec")
    if torchrec is None:
        with _symbolic_builtins(model), _Replacements():
            yield
        return

    from torchrec.modules.regroup import KTRegroupAsDict

    for module in model.modules():
        if type(module).forward is KTRegroupAsDict.forward:
            vars(module)["forward"] = partial(_regroup_as_dict, module)
    # It hands FBGEMM its plan as tensors, whose values a trace does not know.
    original = vars(torchrec.KeyedTensor)["regroup"]
    torchrec.KeyedTensor.regroup = staticmethod(_regroup)
    try:
        with _symbolic_builtins(model), _Replacements():
            yield
    finally:
        torchrec.KeyedTensor.regroup = original


@contextmanager
def _symbolic_builtins(model: torch.nn.Module) -> Iterator[None]:
    """Python's `len`, `min` and `max` would fix a size, so they are hidden in the model's files."""
    builtins = {
        "len": _len,
        "min": partial(_extreme, min, torch.sym_min),
        "max": partial(_extreme, max, torch.sym_max),
    }
    with ExitStack() as stack:
        for module in model.modules():
            scope = getattr(inspect.unwrap(type(module).forward), "__globals__", {})
            if scope.get("__name__", "").partition(".")[0] != "torch":
                for name in builtins.keys() - scope.keys():
                    scope[name] = builtins[name]
                    stack.callback(scope.pop, name)
        yield


def _len(value: Untyped) -> int:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else len(value)


def _extreme(builtin: Untyped, symbolic: Untyped, *args: object, **kwargs: object) -> object:
    are_sizes = len(args) > 1 and all(isinstance(each, int | torch.SymInt) for each in args)
    if are_sizes and not kwargs and any(isinstance(each, torch.SymInt) for each in args):
        return reduce(symbolic, args)
    return builtin(*args, **kwargs)


def guard_attention(traced: torch.fx.GraphModule) -> None:
    """Gives zeros to a query whose keys are all masked, as torch does. ONNX's Softmax gives NaN.

    That is the lot of every new user, whose history is all padding.
    """
    graph, aten = traced.graph, torch.ops.aten
    for node in graph.find_nodes(
        op="call_function", target=aten.scaled_dot_product_attention.default
    ):
        mask = node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")
        if mask is None:
            continue
        users = list(node.users)
        with graph.inserting_before(node.next):
            if mask.meta["val"].dtype != torch.bool:
                mask = graph.call_function(aten.ne.Scalar, (mask, -torch.inf))
            count = graph.call_function(aten.sum.dim_IntList, (mask, [-1], True))
            is_empty = graph.call_function(aten.eq.Scalar, (count, 0))
            guarded = graph.call_function(aten.masked_fill.Scalar, (node, is_empty, 0.0))
        for added in (mask, count, is_empty, guarded):
            added.meta = added.meta or {"nn_module_stack": node.meta["nn_module_stack"]}
        for user in users:
            user.replace_input_with(node, guarded)
    traced.recompile()


class _Replacements(TorchFunctionMode):
    def __torch_function__(
        self, func: Untyped, types: object, args: Untyped = (), kwargs: Untyped = None
    ) -> object:
        name = getattr(getattr(func, "overloadpacket", func), "_qualified_op_name", "")
        replacement: Untyped = _FBGEMM.get(name) or _TORCH.get(func, func)
        return replacement(*args, **(kwargs or {}))


def _squeeze(input: torch.Tensor, *dims: Untyped, **named: Untyped) -> torch.Tensor:
    """Without axes, ONNX's Squeeze would also remove the samples' axis from a batch of one."""
    if dims or named:
        return input.squeeze(*dims, **named)
    axes = [axis for axis, size in enumerate(input.shape) if type(size) is int and size == 1]
    return input.squeeze(axes) if axes else input


def _embedding(input: torch.Tensor, weight: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
    """ONNX would count a negative id from the table's end. This makes it fail, as torch does."""
    return torch.nn.functional.embedding(input.masked_fill(input < 0, weight.shape[0]), weight)


def _embedding_bag(
    input: torch.Tensor, weight: torch.Tensor, offsets: torch.Tensor | None = None, **named: Untyped
) -> torch.Tensor:
    """Pools a matrix of ids at once. torch's translation has a loop over the samples."""
    if offsets is not None or named["mode"] == "max":
        return torch.nn.functional.embedding_bag(input, weight, offsets, **named)
    padding, weights = named["padding_idx"], named["per_sample_weights"]
    counted = (input >= 0 if padding is None else input != padding % len(weight)).to(weight.dtype)
    factors = counted if weights is None else counted * weights
    sums = (_embedding(input, weight) * factors[..., None]).sum(1)
    return sums if named["mode"] == "sum" else sums / counted.sum(1, keepdim=True).clamp(min=1)


def _log_sigmoid(input: torch.Tensor) -> torch.Tensor:
    """Log(Sigmoid(x)) would overflow."""
    return -torch.nn.functional.softplus(-input)


def _topk(
    input: torch.Tensor, k: Untyped, dim: int = -1, largest: bool = True, sorted: bool = True
) -> object:
    """A trace cannot show that `min(10, len(x))` is at most `len(x)`, which `topk` demands."""
    if type(k) is int:
        return input.topk(k, dim, largest, sorted)
    first = torch.arange(k, device=input.device)
    parts = [each.index_select(dim, first) for each in input.sort(dim, largest)]
    kind: Untyped = torch.return_types.topk
    return kind(parts)


def _repeat_interleave(
    input: torch.Tensor,
    repeats: Untyped = None,
    dim: int | None = None,
    output_size: int | None = None,
) -> torch.Tensor:
    """Spreads each sample's row over its bag. torch's translation does not take `output_size`."""
    if repeats is None:
        input, repeats = torch.arange(input.shape[0], device=input.device), input
    if output_size is None or not isinstance(repeats, torch.Tensor) or not repeats.ndim:
        return input.repeat_interleave(repeats, dim)
    input = input.flatten() if dim is None else input
    ends = repeats.expand(input.shape[dim or 0]).cumsum(0)
    steps = ends.new_zeros(output_size + 1).scatter_add(0, ends, torch.ones_like(ends))
    return input.index_select(dim or 0, steps.cumsum(0).narrow(0, 0, output_size))


def _packed(*_: object, **__: object) -> NoReturn:
    raise LayerError(
        "a packed sequence's shape depends on its lengths; run the layer on the padded batch, and "
        "take each sample's last state with `gather`"
    )


def _complete_cumsum(t_in: torch.Tensor) -> torch.Tensor:
    return torch.cat([t_in.new_zeros(1), t_in.cumsum(0).to(t_in.dtype)])


def _padded(
    values: torch.Tensor, offsets: torch.Tensor, max_sequence_length: int, padding_value: float = 0
) -> torch.Tensor:
    offsets = offsets.long()
    places = offsets[:-1, None] + torch.arange(max_sequence_length, device=offsets.device)
    rows = torch.cat([values.new_full([1, *values.shape[1:]], padding_value), values])
    return rows[torch.where(places < offsets[1:, None], places + 1, 0)]


def _to_padded_dense(
    values: torch.Tensor,
    offsets: Sequence[torch.Tensor],
    max_lengths: Sequence[int],
    padding_value: float = 0,
) -> torch.Tensor:
    for each, length in reversed(list(zip(offsets, max_lengths, strict=True))):
        values = _padded(values, each, length, padding_value)
    return values


def _plan_regrouping(
    keys: Sequence[Sequence[str]], lengths: Sequence[Sequence[int]], groups: Sequence[Sequence[str]]
) -> _Regrouping:
    places = {
        key: (matrix, slice(end - width, end))
        for matrix, (names, widths) in enumerate(zip(keys, lengths, strict=True))
        for key, width, end in zip(names, widths, itertools.accumulate(widths), strict=True)
    }
    return [[places[key] for key in group] for group in groups]


def _regrouped(
    matrices: Sequence[torch.Tensor], plan: _Regrouping, *_: object
) -> list[torch.Tensor]:
    return [torch.cat([matrices[i][:, columns] for i, columns in group], dim=1) for group in plan]


def _regroup(
    keyed_tensors: Sequence[Untyped], groups: Sequence[Sequence[str]]
) -> list[torch.Tensor]:
    keys = [each.keys() for each in keyed_tensors]
    plan = _plan_regrouping(keys, [each.length_per_key() for each in keyed_tensors], groups)
    return _regrouped([each.values() for each in keyed_tensors], plan)


def _regroup_as_dict(module: Untyped, keyed_tensors: Sequence[Untyped]) -> dict[str, torch.Tensor]:
    groups = module.embedding_cast(_regroup(keyed_tensors, module._groups))
    return dict(zip(module._keys, groups, strict=True))


_TORCH: dict[object, Callable[..., object]] = {
    torch.squeeze: _squeeze,
    torch.Tensor.squeeze: _squeeze,
    torch.nn.functional.embedding: _embedding,
    torch.nn.functional.embedding_bag: _embedding_bag,
    torch.nn.functional.logsigmoid: _log_sigmoid,
    torch.repeat_interleave: _repeat_interleave,
    torch.Tensor.repeat_interleave: _repeat_interleave,
    torch.topk: _topk,
    torch.Tensor.topk: _topk,
    torch._pack_padded_sequence: _packed,
}

_FBGEMM: dict[str, Callable[..., object]] = {
    "fbgemm::asynchronous_complete_cumsum": _complete_cumsum,
    "fbgemm::asynchronous_inclusive_cumsum": lambda t_in: _complete_cumsum(t_in)[1:],
    "fbgemm::asynchronous_exclusive_cumsum": lambda t_in: _complete_cumsum(t_in)[:-1],
    "fbgemm::jagged_1d_to_dense": _padded,
    "fbgemm::jagged_2d_to_dense": _padded,
    "fbgemm::jagged_to_padded_dense": _to_padded_dense,
    "fbgemm::kt_regroup_arguments": lambda _, *plan: (_plan_regrouping(*plan), None, None, None),
    "fbgemm::permute_multi_embedding": _regrouped,
    "fbgemm::regroup_keyed_tensor": lambda values, *plan: _regrouped(
        values, _plan_regrouping(*plan)
    ),
}
