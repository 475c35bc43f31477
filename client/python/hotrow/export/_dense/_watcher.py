"""Watches each operation of a run, to learn where ids come from and what else reads the tables."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from hotrow.export._dense._arguments import Field
from hotrow.export._dense._borrowing import LayerError
from hotrow.export._layers import Untyped

# Operations that only move elements, to places that depend on no tensor's values.
_MOVES = {
    *("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "expand", "repeat"),
    *("t", "transpose", "permute", "alias", "detach", "clone"),
    *("select", "slice", "split", "split_with_sizes", "unbind", "cat", "stack"),
}
_HALVES = (torch.float16, torch.bfloat16)


def storage_of(tensor: torch.Tensor) -> int:
    """Identifies the memory that a tensor shares with its views."""
    plain = getattr(tensor, "elem", tensor)  # TorchRec's UInt4Tensor and UInt2Tensor wrap theirs.
    return plain.untyped_storage()._cdata if plain.layout == torch.strided else id(plain)


class Watcher(TorchDispatchMode):
    """Numbers the elements of the arguments, and moves the numbers as the model moves elements.

    It raises a LayerError before an operation that no graph could reproduce.
    """

    supports_higher_order_operators = True  # So that it is asked about them.

    def __init__(
        self, arguments: Mapping[Field, torch.Tensor], state: Sequence[torch.Tensor]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.first_numbers: dict[Field, int] = {}
        self.read: set[int] = set()  # Storages.
        self._written: set[int] = set()
        self._state = set(map(storage_of, state))
        self._numbers: dict[int, torch.Tensor] = {}  # By a tensor's id().
        self._alive: list[torch.Tensor] = []  # So that no id() or storage is used again.
        self._is_paused = False
        count = 0
        for field, tensor in arguments.items():
            self.first_numbers[field] = count
            self._number(tensor, torch.arange(count, count + tensor.numel()).view(tensor.shape))
            count += tensor.numel()

    def numbers(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Returns which of the arguments' elements these are, or None if they were computed."""
        return None if self.was_written(tensor) else self._numbers.get(id(tensor))

    def was_written(self, tensor: torch.Tensor) -> bool:
        return storage_of(tensor) in self._written

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def __torch_dispatch__(
        self, func: Untyped, types: object, args: Untyped = (), kwargs: Untyped = None
    ) -> object:
        kwargs = kwargs or {}
        if self._is_paused:
            return func(*args, **kwargs)
        if isinstance(func, torch._ops.HigherOrderOperator):
            raise LayerError(
                f"it uses torch's {func.__name__}; use plain operations, such as torch.where"
            )
        name = func.overloadpacket.__name__
        inputs = _tensors_in([args, kwargs])
        if not name.startswith("new_") and not name.endswith("_like"):
            self.read.update(map(storage_of, inputs))
        self._note_writes(func, args, kwargs)

        may_draw = torch.Tag.nondeterministic_seeded in func.tags
        generator = kwargs.get("generator") or torch.default_generator
        seed = generator.get_state() if may_draw else None
        result = func(*args, **kwargs)
        if seed is not None and not torch.equal(seed, generator.get_state()):
            generator.set_state(seed)
            raise LayerError(f"it draws random numbers ({name}) even in evaluation mode")

        outputs = _tensors_in(result)
        if name not in {*_MOVES, "_to_copy"} and any(each.dtype in _HALVES for each in outputs):
            raise LayerError("it computes in half precision; export the model in float32")
        if inputs and all(self.numbers(each) is not None for each in inputs):
            if name in _MOVES and func is not torch.ops.aten.view.dtype:
                moved = func(*tree_map_only(torch.Tensor, self.numbers, args), **kwargs)
                for output, numbers in zip(outputs, _tensors_in(moved), strict=True):
                    self._number(output, numbers)
            elif name == "_to_copy" and result.dtype in (inputs[0].dtype, torch.int32, torch.int64):
                self._number(result, self._numbers[id(inputs[0])].clone())
        return result

    def _number(self, tensor: torch.Tensor, numbers: torch.Tensor) -> None:
        self._alive.append(tensor)
        self._numbers[id(tensor)] = numbers

    def _note_writes(self, func: Untyped, args: Untyped, kwargs: Untyped) -> None:
        for position, parameter in enumerate(func._schema.arguments):
            if parameter.alias_info and parameter.alias_info.is_write:
                given = args[position] if position < len(args) else kwargs.get(parameter.name)
                for tensor in _tensors_in(given):
                    if storage_of(tensor) in self._state:
                        raise LayerError(
                            "it changes a parameter or a buffer even in evaluation mode, and the "
                            "server keeps nothing from one request to the next"
                        )
                    self._alive.append(tensor)
                    self._written.add(storage_of(tensor))


def _tensors_in(value: object) -> list[torch.Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]
