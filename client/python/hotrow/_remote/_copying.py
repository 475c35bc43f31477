"""Copies a model's modules and their state, and puts other modules in place of some."""

import contextlib
import copy
import functools
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle

from hotrow._remote._stand_in import Copy, StandIn

# Makes the module that takes another's place.
Maker = Callable[[Copy], torch.nn.Module]


class Undistributed(torch.nn.Module):
    """Takes the place of a DistributedDataParallel, so that the state dict keeps its keys.

    That wrapper is tied to the parameters that it was made with, and to its process group.
    """

    def __init__(self, module: torch.nn.Module, ranks: int) -> None:
        super().__init__()
        self.module = module
        self.training = module.training
        self._ranks = ranks

    def forward(self, *arguments: object, **options: object) -> object:
        if self._ranks > 1 and self.training and torch.is_grad_enabled():
            raise RuntimeError(
                "this model's gradients are no longer averaged over ranks; to train it, wrap its "
                "`module` in a new DistributedDataParallel, and to serve it, call `eval`"
            )
        return self.module(*arguments, **options)


class Copier:
    """Copies modules, parameters and buffers, and makes whatever referred to one refer to its copy.

    `copy.deepcopy` will not do. It would fail on a model's locks and files, duplicate all of its
    plain data, and leave its closures looking up the local tables.
    """

    def __init__(
        self, kept: Sequence[torch.nn.Module], makers: Mapping[torch.nn.Module, Maker]
    ) -> None:
        """`kept` are all the modules that stay local, and `makers` replace the others."""
        self._makers = makers
        self._copies: dict[int, tuple[object, Any]] = {}  # The original is kept, to keep its id.
        self._deep_copies: dict[int, Any] = {}
        self._memory = {memory_of(tensor) for module in kept for tensor in own_tensors(module)}
        self._parts = {id(each) for each in makers}
        for module in kept:
            # A module changes its own containers, such as those of its hooks, or a cache.
            containers = [
                e for e in vars(module).values() if issubclass(type(e), dict | list | set)
            ]
            self._parts.update(map(id, [module, *own_tensors(module), *containers]))

    def copy(self, value: Any) -> Any:  # noqa: ANN401
        """Returns `value` itself unless it is a part of the model, or refers to one."""
        if type(value) in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError):
                # A proxy gives its object only as the owner of a method.
                if id(target := getattr(value.__repr__, "__self__", None)) in self._parts:
                    return weakref.proxy(self.copy(target))
            return value
        if not isinstance(value, _MAY_REFER):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value, value  # In case it refers to itself.
            if isinstance(value, torch.nn.Module):
                new: object = self._copy_module(value)
            elif isinstance(value, torch.Tensor):
                new = self._copy_tensor(value) if memory_of(value) in self._memory else value
            else:
                new = self._copy_referrer(value)
            self._copies[id(value)] = value, new
        return self._copies[id(value)][1]

    def _copy_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """Tensors that shared their memory share it still, as a TBE's buffer and its tables do."""
        if type(tensor) is torch.nn.Parameter:  # Its own deepcopy would clone it.
            return torch.nn.Parameter(self._copy_tensor(tensor.data), tensor.requires_grad)
        return copy.deepcopy(tensor if tensor.is_leaf else tensor.detach(), self._deep_copies)

    def _copy_module(self, original: Any) -> torch.nn.Module:  # noqa: ANN401
        if make := self._makers.get(original):
            return make(self.copy)
        if isinstance(original, torch.jit.ScriptModule | StandIn):
            return copy.deepcopy(original, self._deep_copies)
        if isinstance(original, DistributedDataParallel):
            return Undistributed(self.copy(original.module), original.process_group.size())
        is_graph = isinstance(original, torch.fx.GraphModule)  # Each has a class of its own.
        new: Any = (torch.fx.GraphModule if is_graph else object).__new__(type(original))
        self._copies[id(original)] = original, new
        state = dict(vars(original))
        is_compiled = "dynamo_ctx" in state  # The wrapper that torch.compile returns.
        for name in ("_compiled_call_impl", *(("forward", "_forward") if is_compiled else ())):
            state.pop(name, None)
        vars(new).update({name: self.copy(value) for name, value in state.items()})
        if is_compiled:
            new._initialize()
        if is_graph:
            new.graph = copy.deepcopy(original.graph)
        copied: torch.nn.Module = new
        return copied

    def _copy_referrer(self, value: Any) -> object:  # noqa: ANN401
        if isinstance(value, types.MethodType):
            function, owner = self.copy(value.__func__), self.copy(value.__self__)
            if isinstance(owner, StandIn):  # It is of another class.
                return getattr(owner, function.__name__, value)
            is_same = function is value.__func__ and owner is value.__self__
            return value if is_same else types.MethodType(function, owner)
        if isinstance(value, types.FunctionType):
            return self._copy_closure(value)
        if isinstance(value, functools.partial):
            parts = value.func, value.args, value.keywords
            function, arguments, options = new = self.copy(parts)
            return value if new is parts else type(value)(function, *arguments, **options)
        if isinstance(value, weakref.ref):
            return weakref.ref(self.copy(value())) if id(value()) in self._parts else value
        if isinstance(value, _WrappedHook | RemovableHandle):  # A lazy module has such handles.
            twin = object.__new__(type(value))
            vars(twin).update({name: self.copy(each) for name, each in vars(value).items()})
            return twin
        return self._copy_container(value)

    def _copy_container(self, container: Any) -> object:  # noqa: ANN401
        old = list(dict.values(container) if isinstance(container, dict) else container)
        items = list(map(self.copy, old))
        if all(a is b for a, b in zip(old, items, strict=True)):
            return copy.copy(container) if id(container) in self._parts else container
        if not isinstance(container, dict):
            return getattr(type(container), "_make", type(container))(items)  # A named tuple's.
        mapping = copy.copy(container)
        for key, item in zip(dict.keys(container), items, strict=True):
            mapping[key] = item
        return mapping

    def _copy_closure(self, function: types.FunctionType) -> types.FunctionType:
        cells = list(function.__closure__ or ())
        for index, cell in enumerate(cells):
            with contextlib.suppress(ValueError):  # The variable has no value.
                if (item := self.copy(cell.cell_contents)) is not cell.cell_contents:
                    cells[index] = types.CellType(item)
        old = function.__defaults__, function.__kwdefaults__
        defaults, keyword_defaults = new = self.copy(old)
        is_same = all(a is b for a, b in zip(cells, function.__closure__ or (), strict=True))
        if is_same and new is old:
            return function
        twin = types.FunctionType(
            function.__code__, function.__globals__, function.__name__, defaults, tuple(cells)
        )
        twin.__kwdefaults__ = keyword_defaults
        vars(twin).update(self.copy(vars(function)))
        return twin


def memory_of(tensor: torch.Tensor) -> int:
    """Returns a number that is the same for a tensor and its views."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return tensor.untyped_storage()._cdata if is_plain else id(tensor)


def own_tensors(module: torch.nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


_WrappedHook = torch.nn.modules.module._WrappedHook
_MAY_REFER = (
    torch.nn.Module,
    torch.Tensor,
    weakref.ref,
    dict,
    list,
    set,
    tuple,
    RemovableHandle,
    types.MethodType,
    types.FunctionType,
    functools.partial,
    _WrappedHook,
)
