"""Copies a model's modules, but not its tensors, and puts other modules in place of some."""

import contextlib
import functools
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle

from hotrow._remote._stand_in import StandIn

# Makes the module that takes another's place. It is given a function that copies modules.
Maker = Callable[[Callable[[torch.nn.Module], torch.nn.Module]], torch.nn.Module]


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
    """Copies modules, and makes whatever referred to one of them refer to its copy.

    `copy.deepcopy` will not do. It would fail on a model's locks and files, duplicate all of its
    plain data, and leave its closures looking up the local tables.
    """

    def __init__(self, makers: Mapping[torch.nn.Module, Maker]) -> None:
        self._makers = makers
        self._copies: dict[int, tuple[object, Any]] = {}  # The original is kept, to keep its id.

    def module(self, original: torch.nn.Module) -> torch.nn.Module:
        copy: torch.nn.Module = self._copy(original)
        return copy

    def _copy(self, value: object) -> Any:  # noqa: ANN401
        """Returns `value` itself unless it is a module, or refers to one."""
        if not isinstance(value, _MAY_REFER):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value, value  # In case it refers to itself.
            is_module = isinstance(value, torch.nn.Module)
            copy = self._copy_module(value) if is_module else self._copy_referrer(value)
            self._copies[id(value)] = value, copy
        return self._copies[id(value)][1]

    def _copy_module(self, original: Any) -> torch.nn.Module:  # noqa: ANN401
        if make := self._makers.get(original):
            return make(self.module)
        if isinstance(original, torch.jit.ScriptModule | StandIn):
            return original
        if isinstance(original, DistributedDataParallel):
            return Undistributed(self.module(original.module), original.process_group.size())
        copy: Any = object.__new__(type(original))
        self._copies[id(original)] = original, copy
        state = dict(vars(original))
        is_compiled = "dynamo_ctx" in state  # The wrapper that torch.compile returns.
        for name in ("_compiled_call_impl", *(("forward", "_forward") if is_compiled else ())):
            state.pop(name, None)
        for name, value in state.items():
            # A module changes its own containers, such as those of its hooks and its parameters.
            if self._copy(value) is value and isinstance(value, dict | list | set):
                self._copies[id(value)] = value, value.copy()
            vars(copy)[name] = self._copy(value)
        if is_compiled:
            copy._initialize()
        copied: torch.nn.Module = copy
        return copied

    def _copy_referrer(self, value: Any) -> object:  # noqa: ANN401
        if isinstance(value, types.MethodType):
            function, owner = self._copy(value.__func__), self._copy(value.__self__)
            if isinstance(owner, StandIn):  # It is of another class.
                return getattr(owner, function.__name__, value)
            is_same = function is value.__func__ and owner is value.__self__
            return value if is_same else types.MethodType(function, owner)
        if isinstance(value, types.FunctionType):
            return self._copy_closure(value)
        if isinstance(value, functools.partial):
            parts = value.func, value.args, value.keywords
            function, arguments, options = new = self._copy(parts)
            return value if new is parts else type(value)(function, *arguments, **options)
        if isinstance(value, _WrappedHook):
            if not value.with_module:
                return value
            return _WrappedHook(self._copy(value.hook), self._copy(value.module()))
        if isinstance(value, RemovableHandle):  # A lazy module removes its hooks with these.
            handle = object.__new__(RemovableHandle)
            vars(handle).update(vars(value))
            if (hooks := value.hooks_dict_ref()) is not None:
                handle.hooks_dict_ref = weakref.ref(self._copy(hooks))
                handle.extra_dict_ref = ()
            return handle
        old = list(value.values() if isinstance(value, dict) else value)
        items = list(map(self._copy, old))
        if all(a is b for a, b in zip(old, items, strict=True)):
            return value
        if isinstance(value, dict):
            mapping = value.copy()
            mapping.update(zip(value, items, strict=True))
            return mapping
        return getattr(type(value), "_make", type(value))(items)  # A named tuple has `_make`.

    def _copy_closure(self, function: types.FunctionType) -> types.FunctionType:
        cells = list(function.__closure__ or ())
        for index, cell in enumerate(cells):
            with contextlib.suppress(ValueError):  # The variable has no value.
                if (new := self._copy(cell.cell_contents)) is not cell.cell_contents:
                    cells[index] = types.CellType(new)
        defaults = self._copy(function.__defaults__)
        is_same = all(a is b for a, b in zip(cells, function.__closure__ or (), strict=True))
        if is_same and defaults is function.__defaults__:
            return function
        copy = types.FunctionType(
            function.__code__, function.__globals__, function.__name__, defaults, tuple(cells)
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        vars(copy).update(self._copy(vars(function)))
        return copy


_WrappedHook = torch.nn.modules.module._WrappedHook
_MAY_REFER = (
    torch.nn.Module,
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
