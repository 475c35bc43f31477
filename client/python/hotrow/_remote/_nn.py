"""Stand-ins for nn.Embedding and nn.EmbeddingBag."""

import functools
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, Self

import torch
from torch.nn.utils.parametrize import type_before_parametrizations

from hotrow._packed import PackedTable
from hotrow._remote import _graph
from hotrow._remote._features import LocalFeature
from hotrow._remote._lookup import Lookup
from hotrow._remote._stand_in import VERSION_KEY, Copy, Replacement, StandIn
from hotrow.export._layers import Untyped
from hotrow.export._modules import find_layers
from hotrow.export._paths import join
from hotrow.export._tensors import why_unreadable

Local = torch.nn.Embedding | torch.nn.EmbeddingBag


class _PlainStandIn(StandIn):
    """It has the local module's class and attributes, and gives rows of its weight's type."""

    _TABLE_ATTRIBUTES = ("weight",)

    def _set_up(self, local: Local, lookup: Lookup, copy: Copy) -> Self:
        torch.nn.Module.__init__(self)
        others = vars(local).keys() - vars(self).keys() - {"_compiled_call_impl"}
        vars(self).update({name: copy(vars(local)[name]) for name in others})
        self.training = local.training
        self._dtype = local.weight.dtype
        self._connect(lookup)
        return self

    def __setattr__(self, name: str, value: Any) -> None:  # noqa: ANN401
        if name == "weight":  # As `torch.func.functional_call` does. It would be ignored.
            raise AttributeError("a stand-in takes no weight, because its rows are on the server")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[object, ...]:
        """Its class has no name that pickle could import."""
        return _new_stand_in, (type(self).__bases__[1],), self.__getstate__()

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """`to`, `half` and their kin call this to convert a module's tensors."""
        self._dtype = fn(torch.empty(0, dtype=self._dtype, device="cpu")).dtype
        return self

    @property
    def hotrow_version(self) -> torch.Tensor:
        """It has the weight's type, so that a state dict records that too."""
        return super().hotrow_version.to(self._dtype)

    def _load_from_state_dict(
        self,
        state: MutableMapping[str, Any],
        prefix: str,
        *others: Any,  # noqa: ANN401
    ) -> None:
        super()._load_from_state_dict(state, prefix, *others)
        saved = state.get(f"{prefix}weight", state.get(prefix + VERSION_KEY))
        if saved is not None and others[0].get("assign_to_params_buffers"):  # From the metadata.
            self._dtype = saved.dtype
        extra = {key: each for key, each in state.items() if key == f"{prefix}_extra_state"}
        torch.nn.Module._load_from_state_dict(self, extra, prefix, *others)

    def _tables_of_state(self, state: Mapping[str, Any]) -> list[PackedTable]:
        if "weight" not in state and (other := [key for key in state if "weight" in key]):
            raise ValueError(
                f"the server's table cannot be checked against {other[0]!r}, from which a weight "
                "is computed; call hotrow.remote on the model after it has loaded this state"
            )
        if "weight" not in state or why_unreadable(state["weight"]):
            return []
        local = torch.nn.Embedding.from_pretrained(  # type: ignore[no-untyped-call]
            state["weight"], max_norm=self.max_norm, norm_type=self.norm_type
        )
        return list(find_layers(local)[0].tables)


class RemoteEmbedding(_PlainStandIn):
    """Gives an nn.Embedding's answers by calling a server."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return embedding(self._handle, input, self.embedding_dim, self._dtype)


class RemoteEmbeddingBag(_PlainStandIn):
    """Gives an nn.EmbeddingBag's answers by calling a server."""

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        settings = self.mode, self.include_last_offset, self.embedding_dim, self._dtype
        return embedding_bag(self._handle, input, offsets, per_sample_weights, *settings)


@functools.cache
def _stand_in_class(local: type) -> type[_PlainStandIn]:
    """Returns a subclass of `local`, since a model may call its methods or test for it."""
    base = RemoteEmbeddingBag if issubclass(local, torch.nn.EmbeddingBag) else RemoteEmbedding
    return type(f"Remote{local.__name__}", (base, local), {})


def _new_stand_in(local: type) -> _PlainStandIn:
    return object.__new__(_stand_in_class(local))


def embedding(handle: torch.Tensor, ids: Untyped, dim: int, dtype: torch.dtype) -> torch.Tensor:
    if not ids.is_nested:
        return _graph.unpooled(handle, dim, dtype, [ids])[0]
    [rows] = _graph.unpooled(handle, dim, dtype, [ids.values()])
    return torch.nested.nested_tensor_from_jagged(rows, ids.offsets(), ids.lengths())


def embedding_bag(
    handle: torch.Tensor,
    ids: Untyped,
    offsets: torch.Tensor | None,
    weights: Untyped,
    mode: str,
    include_last_offset: bool,
    dim: int,
    dtype: torch.dtype,
) -> torch.Tensor:
    if weights is not None and mode != "sum":
        raise NotImplementedError(f"per_sample_weights need mode='sum', not {mode!r}")
    if weights is not None and weights.shape != ids.shape:
        raise ValueError(f"per_sample_weights have shape {weights.shape}, not {ids.shape}")
    if ids.is_nested and ids.dim() == 2:
        ids, offsets = ids.values(), ids.offsets()
        weights = None if weights is None else weights.values()
    elif ids.dim() == 2 and offsets is None:
        offsets = torch.arange(ids.shape[0] + 1, device=ids.device) * ids.shape[1]
        ids, weights = ids.flatten(), None if weights is None else weights.flatten()
    elif ids.dim() != 1 or offsets is None or offsets.dim() != 1:
        raise ValueError("the input must be 2-D with no offsets, or 1-D with 1-D offsets")
    elif not include_last_offset:
        offsets = torch.cat([offsets, offsets.new_full((1,), ids.shape[0], dtype=torch.int64)])
    return _graph.pooled(handle, dim, dtype, ids, weights, offsets=offsets)


# They branch on their arguments, which torch.fx cannot see, so it records a call of each.
torch.fx.wrap(embedding)
torch.fx.wrap(embedding_bag)


def replacement_for(module: Untyped, path: str) -> Replacement:
    is_bag = isinstance(module, torch.nn.EmbeddingBag)
    kind = torch.nn.EmbeddingBag if is_bag else torch.nn.Embedding
    if type(module).forward is not kind.forward:
        raise ValueError(f"its forward is not {kind.__name__}'s")
    if is_bag and module.mode == "max":
        raise ValueError("the server has no max pooling")
    for name in [*module._parameters, *module._buffers, *module._modules]:
        if name not in ("weight", "parametrizations"):
            raise ValueError(f"it has {name!r} besides its weight, which a stand-in cannot hold")
    for name in ("_lookup", "_handle", "_dtype"):
        if hasattr(module, name):
            raise ValueError(f"a stand-in would hide its attribute {name!r}")
    local = type_before_parametrizations(module)
    return Replacement(
        module,
        [feature_of(module, path)],
        lambda lookup, copy: _new_stand_in(local)._set_up(module, lookup, copy),
    )


def feature_of(module: Untyped, path: str) -> LocalFeature:
    is_bag = isinstance(module, torch.nn.EmbeddingBag)
    name = path or "embedding"
    rows, dim = module.weight.shape
    return LocalFeature(
        name,
        "",
        name,
        join(path, "weight"),
        module.mode if is_bag else "none",
        dim,
        rows,
        padding_id=module.padding_idx % rows if is_bag and module.padding_idx is not None else None,
        is_weighted=None,
        id_maps=("none",),
        unknown_ids="error",
        has_max_norm=module.max_norm is not None,
    )
