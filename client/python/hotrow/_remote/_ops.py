"""Registers the custom ops that a compiled or exported model has in place of its lookups.

This runs whenever both hotrow and torch have been imported, so that a saved program can be loaded.
Any of hotrow's other modules may be half imported at that moment, so none is imported up here.

`_kernels` describes the ops' arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

_BAGS = (
    "Tensor handle, Tensor? call, Tensor? weights, Tensor ids, Tensor? lengths, Tensor? offsets, "
    "Tensor? batch_sizes, Tensor? inverse, str[] keys, str[] inverse_keys"
)
_WEIGHTS, _FIRST_LIST = 2, 8  # Positions in _BAGS.

_LIBRARY = torch.library.Library("hotrow", "DEF")  # type: ignore[no-untyped-call]


def _define(name: str, schema: str, fake: Callable[..., object]) -> None:
    def kernel(*arguments: object) -> object:
        from hotrow._remote import _kernels

        return getattr(_kernels, name)(*arguments)

    # A call to a server cannot be replayed by a CUDA graph, nor folded into a constant.
    wanted = ("pt2_compliant_tag", "cudagraph_unsafe", "nondeterministic_seeded")
    tags = [getattr(torch.Tag, tag) for tag in wanted if hasattr(torch.Tag, tag)]
    torch.library.define(f"hotrow::{name}", schema, lib=_LIBRARY, tags=tags)
    torch.library.impl(f"hotrow::{name}", "default", kernel, lib=_LIBRARY)
    torch.library.register_fake(f"hotrow::{name}", fake, lib=_LIBRARY)


def _fake_pooled(
    handle: torch.Tensor,
    call: torch.Tensor | None,
    weights: torch.Tensor | None,
    ids: torch.Tensor,
    lengths: torch.Tensor | None,
    offsets: torch.Tensor | None,
    batch_sizes: torch.Tensor | None,
    inverse: torch.Tensor | None,
    keys: Sequence[str],
    inverse_keys: Sequence[str],
    width: int,
    dtype: torch.dtype,
) -> torch.Tensor:
    samples: int | torch.SymInt
    if inverse is not None:
        samples = inverse.shape[1]
    elif batch_sizes is not None:
        samples = torch.library.get_ctx().new_dynamic_size()
    elif offsets is not None:
        samples = offsets.numel() - 1
    else:
        assert lengths is not None
        samples = lengths.numel() // len(keys)
    return ids.new_empty((samples, width), dtype=dtype)


def _fake_unpooled(
    handle: torch.Tensor,
    call: torch.Tensor | None,
    ids: Sequence[torch.Tensor],
    dim: int,
    dtype: torch.dtype,
) -> list[torch.Tensor]:
    return [each.new_empty((*each.shape, dim), dtype=dtype) for each in ids]


def _fake_weights_gradient(gradient: torch.Tensor, *bags: Any) -> torch.Tensor:  # noqa: ANN401
    weights: torch.Tensor = bags[_WEIGHTS]
    return weights.new_empty(weights.shape)


def _save_bags(ctx: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:  # noqa: ANN401
    ctx.save_for_backward(*inputs[:_FIRST_LIST])
    ctx.keys = inputs[_FIRST_LIST : _FIRST_LIST + 2]
    ctx.count = len(inputs)


def _pooled_backward(ctx: Any, gradient: torch.Tensor) -> tuple[object, ...]:  # noqa: ANN401
    gradients = [None] * ctx.count
    gradients[_WEIGHTS] = torch.ops.hotrow.weights_gradient(gradient, *ctx.saved_tensors, *ctx.keys)
    return tuple(gradients)


_define("pooled", f"({_BAGS}, int width, ScalarType dtype) -> Tensor", _fake_pooled)
_define("weights_gradient", f"(Tensor gradient, {_BAGS}) -> Tensor", _fake_weights_gradient)
_define(
    "unpooled",
    "(Tensor handle, Tensor? call, Tensor[] ids, int dim, ScalarType dtype) -> Tensor[]",
    _fake_unpooled,
)
_define("new_call", "(Tensor like) -> Tensor", lambda like: like.new_empty((), dtype=torch.int64))
torch.library.register_autograd(
    "hotrow::pooled", _pooled_backward, setup_context=_save_bags, lib=_LIBRARY
)
