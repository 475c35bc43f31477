"""Supports `max_norm`, with which a module shortens each row that it looks up, in place.

The exported rows are shortened already. The user's own weights must not change meanwhile, so such a
module is only ever run on a shortened copy of them.
"""

import copy
from functools import partial

import torch


def has_max_norm(module: torch.nn.Module) -> bool:
    return (
        isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag)
        and module.max_norm is not None
    )


def shortened(rows: torch.Tensor, max_norm: float, norm_type: float = 2.0) -> torch.Tensor:
    """Returns the rows as a lookup would leave them."""
    wide = rows.detach().to(torch.promote_types(rows.dtype, torch.float32), copy=True)
    every = torch.arange(len(rows), device=rows.device)
    return torch.embedding_renorm_(wide, every, max_norm, norm_type).to(rows.dtype)


def look_up_shortened_rows(module: torch.nn.Module) -> None:
    """Replaces the module's `forward` with one that changes nothing, and so can be traced."""
    if has_max_norm(module) and (weight := module._parameters.get("weight")) is not None:
        twin = copy.copy(module)
        rows = shortened(weight, vars(module)["max_norm"], vars(module)["norm_type"])
        vars(twin).update(_parameters={}, weight=rows, max_norm=None)
        vars(module)["forward"] = partial(type(module).forward, twin)
