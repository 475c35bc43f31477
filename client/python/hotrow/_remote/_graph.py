"""The lookups as a model's `forward` makes them, which compilers and tracers can record."""

import threading
from collections.abc import Sequence

import torch
from torch.fx import _symbolic_trace

from hotrow._remote import _handles, _kernels, _ops  # noqa: F401  (It registers the ops.)


class _Thread(threading.local):
    def __init__(self) -> None:
        # The calls in progress of models that follow the latest version. It is a list because
        # torch.compile records a change to one, but loses an assignment to a thread's attribute.
        self.calls: list[torch.Tensor] = []


_THREAD = _Thread()

_is_fx_tracing = getattr(_symbolic_trace, "is_fx_symbolic_tracing", _symbolic_trace.is_fx_tracing)


def use_one_version_per_call(model: torch.nn.Module) -> None:
    """Keeps all lookups in a call of the model to the version that answers the first of them."""
    model.register_forward_pre_hook(_begin_call, prepend=True)
    model.register_forward_hook(_end_call, always_call=True)


def _begin_call(*_: object) -> None:
    _THREAD.calls.append(torch.ops.hotrow.new_call(torch.empty(0, device="cpu")))


def _end_call(*_: object) -> None:
    _THREAD.calls.pop()


def _current_call() -> torch.Tensor | None:
    return _THREAD.calls[-1] if _THREAD.calls else None


def pooled(
    handle: torch.Tensor,
    width: int,
    dtype: torch.dtype,
    ids: torch.Tensor,
    weights: torch.Tensor | None,
    *,
    lengths: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
    keys: Sequence[str] = ("",),
    batch_sizes: torch.Tensor | None = None,
    inverse: tuple[list[str], torch.Tensor] | None = None,
) -> torch.Tensor:
    """See `_kernels.pooled`."""
    inverse_keys, indices = (keys, None) if inverse is None else inverse
    needs_gradient = weights is not None and weights.requires_grad
    is_direct = _is_direct(handle, ids) and not needs_gradient
    run = _kernels.pooled if is_direct else torch.ops.hotrow.pooled
    bags = weights, ids, lengths, offsets, batch_sizes, indices, list(keys), list(inverse_keys)
    return run(handle, _current_call(), *bags, width, dtype)


def unpooled(
    handle: torch.Tensor, dim: int, dtype: torch.dtype, ids: list[torch.Tensor]
) -> list[torch.Tensor]:
    """See `_kernels.unpooled`."""
    run = _kernels.unpooled if _is_direct(handle, ids[0]) else torch.ops.hotrow.unpooled
    return run(handle, _current_call(), ids, dim, dtype)


def _is_direct(handle: torch.Tensor, ids: torch.Tensor) -> bool:
    """Returns whether nothing is recording ops, so the time of torch's dispatch can be saved."""
    if _is_recorded(ids):
        return False
    if _is_fx_tracing():
        raise ValueError(
            f"the ids of {_handles.lookup_of(handle).features[0].table!r} do not depend on the "
            "model's inputs, so torch.fx would store their rows as a constant; keep that module "
            "local with hotrow.remote's exclude=, or use torch.export"
        )
    return True


def _is_recorded(ids: torch.Tensor) -> bool:
    return bool(
        torch.compiler.is_compiling()
        or type(ids) is not torch.Tensor
        or ids.is_meta
        or torch.overrides.has_torch_function_unary(ids)
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )
