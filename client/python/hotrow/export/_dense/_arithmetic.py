"""Rewrites the arithmetic that ONNX Runtime gets right for small numbers only.

An example rarely has the values that show it, so the check would pass. A request can have them:
timestamps, hashes, large logits, and NaN for a missing value.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from hotrow.export._layers import Untyped

_Rewrite = Callable[..., object]
_Axes = int | list[int] | None

# ONNX Runtime's sigmoid is good to 1e-7, but not to a fraction of a small probability.
_MAGNIFYING = {"log", "log2", "log10", "logit", "div", "reciprocal", "pow", "sqrt", "rsqrt"}


def rewritten(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    nodes = [each for each in program.graph.nodes if hasattr(each.target, "overloadpacket")]
    names = {
        _name(node.target)
        for node in nodes
        if _rewrite_for(node.target, *torch.fx.map_arg((node.args, node.kwargs), _value))
        and (_name(node.target) != "sigmoid" or _is_magnified(node))
    }
    if not names:
        return program
    is_rewriting = False

    def decompose(operator: Untyped, *args: Untyped, **kwargs: Untyped) -> object:
        nonlocal is_rewriting  # A rewrite may use the operator that it replaces.
        if is_rewriting or not (rewrite := _rewrite_for(operator, args, kwargs)):
            return NotImplemented
        is_rewriting = True
        try:
            return rewrite(*args, **kwargs)
        finally:
            is_rewriting = False

    packets = [getattr(torch.ops.aten, name) for name in names]
    operators = [getattr(packet, each) for packet in packets for each in packet.overloads()]
    result: torch.export.ExportedProgram = program.run_decompositions(
        {
            each: partial(decompose, each)
            for each in operators
            if torch._C._dispatch_has_kernel(each.name()) and not each._schema.is_mutable
        }
    )
    return result


def _name(operator: Untyped) -> str:
    """An operator that works in place is replaced by the plain one before it is decomposed."""
    packet: Untyped = getattr(operator, "overloadpacket", operator)
    name: str = packet.__name__
    return name.removesuffix("_")


def _value(node: torch.fx.Node) -> Untyped:
    return node.meta.get("val")


def _is_magnified(node: torch.fx.Node) -> bool:
    reached = {node}
    for each in node.graph.nodes:
        if reached.intersection(each.all_input_nodes):
            reached.add(each)
    return any(callable(each.target) and _name(each.target) in _MAGNIFYING for each in reached)


def _rewrite_for(operator: Untyped, args: Untyped, kwargs: Untyped) -> _Rewrite | None:
    name = _name(operator)
    tensors = [each for each in args if isinstance(each, Tensor)]
    if operator.namespace != "aten" or not tensors:
        return None
    if name in ("div", "divide") and not kwargs.get("rounding_mode"):
        return None
    values = [each for each in args if isinstance(each, Tensor | float | torch.SymFloat)]
    types = {getattr(each, "dtype", torch.float32) for each in values} | {kwargs.get("dtype")}
    if any(each and each.is_floating_point for each in types):
        return _FLOATS.get(name)
    if tensors[0].dtype == torch.bool:
        return None
    return (_INT64 if torch.int64 in types else _INTEGERS).get(name) or _OF_ANY.get(name)


def _tensors(x: Untyped, y: Untyped) -> tuple[Tensor, Tensor]:
    """Gives two operands one type. Either may be a number."""
    dtype, like = torch.result_type(x, y), x if isinstance(x, Tensor) else y
    x, y = (
        each.to(dtype) if isinstance(each, Tensor) else like.new_full([], each, dtype=dtype)
        for each in (x, y)
    )
    return x, y


def _floats(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.float()


def _integer_fmod(x: Tensor, y: Untyped) -> Tensor:
    """ONNX Runtime computes it in float64."""
    rest = x.remainder(y)
    return torch.where((rest != 0) & ((x < 0) != (rest < 0)), rest - y, rest)


def _integer_div(x: Tensor, y: Untyped, rounding_mode: str) -> Tensor:
    """torch's translation computes it in float32."""
    return (x if rounding_mode == "floor" else x - _integer_fmod(x, y)).floor_divide(y)


def _remainder(x: Untyped, y: Untyped) -> Tensor:
    """`x - floor(x / y) * y` rounds twice, and can even have the wrong sign."""
    x, y = _tensors(x, y)
    rest = x.fmod(y)
    return torch.where((rest != 0) & ((y < 0) != (rest < 0)), rest + y, rest)


def _float_div(x: Tensor, y: Untyped, rounding_mode: str = "floor") -> Tensor:
    """`1 // 0.1` is 9, though `1 / 0.1` rounds to 10."""
    x, y = _tensors(x, y)
    if rounding_mode != "floor":
        return torch.trunc(x / y)
    rest = x.fmod(y)
    whole = ((x - rest) / y).round() - ((rest != 0) & ((y < 0) != (rest < 0))).to(y.dtype)
    return torch.where(y == 0, x / y, whole)


def _clamp(x: Tensor, min: Untyped = None, max: Untyped = None) -> Tensor:
    """ONNX Runtime's Clip, Max, Min and Sign can misread an int64 whose bit 31 is set."""
    for bound, is_beyond in ((min, torch.lt), (max, torch.gt)):
        if bound is not None:
            x, bound = _tensors(x, bound)
            x = torch.where(is_beyond(x, bound), bound, x)
    return x


def _float_clamp(x: Tensor, min: Untyped = None, max: Untyped = None) -> object:
    """Without one of its bounds, Clip turns an infinity into the largest number."""
    if (min is None) == (max is None):
        return NotImplemented
    return torch.minimum(*_tensors(x, max)) if min is None else torch.maximum(*_tensors(x, min))


def _sign(x: Tensor) -> Tensor:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _axes(x: Tensor, dim: _Axes) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return sorted((axis % x.ndim for axis in given), reverse=True) if x.ndim else []


def _nan_as(value: float, x: Tensor) -> Tensor:
    return x.masked_fill(x.isnan(), value) if x.is_floating_point() else x


def _arg_extreme(largest: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """torch picks a NaN if there is one. ONNX Runtime does only if it comes first."""
    if largest:
        return _nan_as(math.inf, x).argmax(dim, keepdim)
    return _nan_as(-math.inf, x).argmin(dim, keepdim)


def _extreme(largest: bool, x: Tensor, dim: _Axes = None, keepdim: bool = False) -> Tensor:
    if x.is_floating_point():
        nans = x.masked_fill(~x.isnan(), 0).sum(dim, keepdim)
        return (torch.amax if largest else torch.amin)(x, _axes(x, dim), keepdim) + nans
    for axis in _axes(x, dim):
        x = x.gather(axis, _arg_extreme(largest, x, axis, True))
        x = x if keepdim else x.squeeze(axis)
    return x


def _max_or_min(largest: bool, x: Tensor, dim: Untyped = None, keepdim: bool = False) -> object:
    if isinstance(dim, Tensor):  # The other of two.
        if x.is_floating_point() or dim.is_floating_point():
            return x.maximum(dim) if largest else x.minimum(dim)
        return _clamp(x, min=dim) if largest else _clamp(x, max=dim)
    values = _extreme(largest, x, dim, keepdim)
    return values if dim is None else (values, _arg_extreme(largest, x, dim, keepdim))


def _sort(x: Tensor, dim: int = -1, descending: bool = False, **_: object) -> tuple[Tensor, Tensor]:
    """A NaN would put the other values out of order. ONNX's sorting is always stable."""
    order = _nan_as(math.inf, x).sort(dim, descending).indices
    return x.gather(dim, order), order


def _topk(x: Tensor, k: int, dim: int = -1, *flags: bool) -> tuple[Tensor, Tensor]:
    order = _nan_as(math.inf, x).topk(k, dim, *flags).indices
    return x.gather(dim, order), order


def _sum(x: Tensor, dim: _Axes = None, keepdim: bool = False, dtype: Untyped = None) -> Tensor:
    """ONNX Runtime adds in float64, which is exact for the halves of an int64."""
    x = x.long()
    halves = x.floor_divide(2**32), x.remainder(2**32)
    high, low = (each.double().sum(dim, keepdim).long() for each in halves)
    return (high * 2**32 + low).to(dtype or torch.int64)


def _prod(
    x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: Untyped = None
) -> object:
    if dim is None or not x.ndim or type(x.shape[dim]) is not int or not x.shape[dim]:
        return NotImplemented
    product: Untyped = math.prod(torch.split(x.long(), 1, dim))
    return (product if keepdim else product.squeeze(dim)).to(dtype or torch.int64)


def _pow(x: Tensor, exponent: Untyped) -> object:
    is_unrolled = type(exponent) is int and 3 < exponent < 64
    return math.prod([x] * exponent) if is_unrolled else NotImplemented


def _logsumexp(x: Tensor, dim: _Axes, keepdim: bool = False) -> Tensor:
    x = _floats(x)
    peak = x.amax(_axes(x, dim), True)
    peak = peak.masked_fill(peak.abs() == math.inf, 0)
    result = (x - peak).exp().sum(dim, True).log() + peak
    return result if keepdim else result.squeeze(_axes(x, dim))


def _logaddexp(x: Tensor, y: Tensor, scale: float = 1) -> Tensor:
    """torch's translation overflows above 88."""
    gap = torch.where(x == y, 0, (x - y).abs())  # Infinities have no difference.
    return x.maximum(y) + torch.nn.functional.softplus(-gap * scale) / scale


def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    places = torch.arange(x.shape[dim], device=x.device)
    terms = torch.where(places <= places[:, None], x.movedim(dim, -1)[..., None, :], -math.inf)
    return _logsumexp(terms, -1).movedim(-1, dim)


def _in_float64(function: Callable[[Tensor], Tensor]) -> _Rewrite:
    """For a sum that cancels, or a bucket's edge: `log(32768) / log(2)` is below 15 in float32."""
    return lambda x: function(x.double()).to(_floats(x).dtype)


def _named(names: str, rewrite: _Rewrite) -> dict[str, _Rewrite]:
    return dict.fromkeys(names.split(), rewrite)


_OF_ANY: dict[str, _Rewrite] = {
    "log2": _in_float64(lambda x: x.log() / x.new_full([], 2).log()),
    "log10": _in_float64(lambda x: x.log() / x.new_full([], 10).log()),
    "log1p": _in_float64(lambda x: (x + 1).log()),
    "expm1": _in_float64(lambda x: x.exp() - 1),
    "logsumexp": _logsumexp,
    "sort": _sort,
    "argsort": lambda *args, **named: _sort(*args, **named)[1],
}

_EXTREMES: dict[str, _Rewrite] = {
    "amax": partial(_extreme, True),
    "amin": partial(_extreme, False),
    "max": partial(_max_or_min, True),
    "min": partial(_max_or_min, False),
    **_named("sign sgn", _sign),
}

_FLOATS: dict[str, _Rewrite] = {
    **_OF_ANY,
    **_EXTREMES,
    **_named("div divide floor_divide", _float_div),
    **_named("clamp clip clamp_min", _float_clamp),
    "clamp_max": lambda x, max: _float_clamp(x, max=max),
    "remainder": _remainder,
    "argmax": partial(_arg_extreme, True),
    "argmin": partial(_arg_extreme, False),
    "topk": _topk,
    "logaddexp": _logaddexp,
    "logaddexp2": partial(_logaddexp, scale=math.log(2)),
    "logcumsumexp": _logcumsumexp,
    "sigmoid": lambda x: (1 + (-x).exp()).reciprocal(),
}

_INTEGERS: dict[str, _Rewrite] = {**_named("div divide", _integer_div), "prod": _prod, "pow": _pow}

_INT64: dict[str, _Rewrite] = {
    **_INTEGERS,
    **_EXTREMES,
    **_named("clamp clip clamp_min maximum hardtanh", _clamp),
    **_named("clamp_max minimum", lambda x, max: _clamp(x, max=max)),
    "relu": partial(_clamp, min=0),
    "relu6": partial(_clamp, min=0, max=6),
    "fmod": _integer_fmod,
    "sum": _sum,
}
