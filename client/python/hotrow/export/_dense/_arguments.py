"""Takes an example's arguments apart into tensors, and puts other batches together like them."""

import enum
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch

from hotrow._packed import ExportError
from hotrow.export._dense import _nesting
from hotrow.export._layers import Untyped

_CONSTANTS = (type(None), bool, int, float, str, enum.Enum, torch.dtype, torch.device)


@dataclass(eq=False)
class Bags:
    """A division of ids among the samples."""

    length: int | None = None  # Of every bag, if the model needs that.
    like: "Bags | None" = None  # Others, if the model needs as many ids in these as in those.


@dataclass(eq=False)
class Field:
    """A tensor in the arguments. Its rows stand for one of these:

    - sample: a sample each.
    - id: an id of `bags` each.
    - length, start, offset: a bag of `bags` each. Offsets are the starts, and then the last end.
    - request: nothing, so its shape is fixed.
    """

    name: str
    dtype: torch.dtype
    device: torch.device
    rows: Literal["sample", "id", "length", "start", "offset", "request"] = "request"
    bags: Bags | None = None
    is_key: bool = False  # Whether it has the ids of the KeyedJaggedTensor's key `name`.
    is_weighted: bool = False  # Whether it has the ids of a jagged tensor that has weights.
    # For each axis after the first whose size may vary, a name that the equal axes share.
    free_axes: dict[int, str] = field(default_factory=dict)

    @property
    def follows_from_lengths(self) -> bool:
        return self.rows in ("length", "start", "offset")


@dataclass
class Batch:
    samples: int
    tensors: dict[Field, torch.Tensor]
    lengths: dict[Bags, torch.Tensor]

    def __getitem__(self, field: Field) -> torch.Tensor:
        if field in self.tensors:
            return self.tensors[field]
        assert field.bags is not None
        lengths = self.lengths[field.bags].to(field.device)
        if field.rows == "length":
            return lengths.to(field.dtype)
        ends = lengths.cumsum(0)
        starts = ends - lengths if field.rows == "start" else torch.cat([ends.new_zeros(1), ends])
        return starts.to(field.dtype)

    def clone(self) -> "Batch":
        """Returns a copy for a model to run on, since it may change its arguments."""
        return Batch(
            self.samples,
            {key: each.clone() for key, each in self.tensors.items()},
            {key: each.clone() for key, each in self.lengths.items()},
        )


@dataclass(eq=False)
class Jagged:
    """Stands for a JaggedTensor."""

    values: Field
    weights: Field | None
    bags: Bags
    length_type: torch.dtype

    def build(self, batch: Batch) -> Untyped:
        return sys.modules["torchrec"].JaggedTensor(
            batch[self.values],
            batch[self.weights] if self.weights else None,
            batch.lengths[self.bags].to(self.values.device, self.length_type),
        )


@dataclass(eq=False)
class Keyed:
    """Stands for a KeyedJaggedTensor."""

    parts: dict[str, Jagged]


# Makes what the model gets for a KeyedJaggedTensor.
KeyedBuilder = Callable[[Keyed, Batch], object]


def real_keyed(keyed: Keyed, batch: Batch) -> Untyped:
    parts = [part.build(batch) for part in keyed.parts.values()]
    weighted = parts[0].weights_or_none() is not None
    return sys.modules["torchrec"].KeyedJaggedTensor(
        list(keyed.parts),
        torch.cat([part.values() for part in parts]),
        torch.cat([part.weights() for part in parts]) if weighted else None,
        torch.cat([part.lengths() for part in parts]),
    )


class Arguments:
    """The form of a model's arguments. `example` has their values, as the user gave them."""

    def __init__(self, model: torch.nn.Module, example: object) -> None:
        self._model = model
        self._signature = inspect.signature(getattr(model, "_orig_mod", model).forward)
        try:
            if isinstance(example, Mapping):
                bound = self._signature.bind(**example)
            elif type(example) is tuple:
                bound = self._signature.bind(*example)
            else:
                bound = self._signature.bind(example)
        except TypeError as error:
            raise ExportError(
                f"the example does not fit forward{self._signature}: {error}; give a tuple of its "
                "positional arguments, or a dict of its keyword arguments"
            ) from None
        self.example = Batch(0, {}, {})
        self.fields: list[Field] = []
        # Each leaf is a function, which `map_leaves` does not look into.
        self._form = _nesting.map_leaves(self._take_apart, dict(bound.arguments))

    def call(self, batch: Batch, keyed: KeyedBuilder = real_keyed) -> dict[str, torch.Tensor]:
        """Runs the model, and returns its outputs by name."""
        bound = self._signature.bind_partial()
        bound.arguments = _nesting.map_leaves(lambda _, build: build(batch, keyed), self._form)
        return _nesting.named_outputs(self._model(*bound.args, **bound.kwargs))

    def _take_apart(
        self, route: _nesting.Route, value: Untyped
    ) -> Callable[[Batch, KeyedBuilder], object]:
        name = _nesting.argument_name(route)
        torchrec = sys.modules.get("torchrec")
        if isinstance(value, _CONSTANTS):
            return lambda *_: value
        if isinstance(value, torch.Tensor):
            field = self._add(name, value)
            return lambda batch, _: batch[field]
        if torchrec and isinstance(value, torchrec.JaggedTensor):
            jagged = self._add_jagged(name, value)
            return lambda batch, _: jagged.build(batch)
        if torchrec and isinstance(value, torchrec.KeyedJaggedTensor):
            keys = value.keys()
            if value.variable_stride_per_key() or not keys or len(set(keys)) < len(keys):
                raise ExportError(
                    f"the example's {name!r} must have distinct keys, and a bag of each for each "
                    "sample"
                )
            keyed = Keyed({key: self._add_jagged(key, value[key], is_key=True) for key in keys})
            return lambda batch, build: build(keyed, batch)
        raise ExportError(
            f"the example's {name!r} is a {type(value).__name__}; a request can bring only "
            "tensors and TorchRec's jagged tensors, which may be in dicts, lists and dataclasses"
        )

    def _add(self, name: str, tensor: torch.Tensor) -> Field:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
            raise ExportError(f"the example's {name!r} is not an ordinary tensor with values")
        field = Field(name, tensor.dtype, tensor.device)
        self.fields.append(field)
        self.example.tensors[field] = tensor.detach().clone(memory_format=torch.contiguous_format)
        return field

    def _add_jagged(self, name: str, jagged: Untyped, is_key: bool = False) -> Jagged:
        bags = Bags()
        self.example.lengths[bags] = jagged.lengths().to("cpu", torch.int64)
        values = self._add(name, jagged.values())
        given = jagged.weights_or_none()
        values.is_key, values.is_weighted = is_key, given is not None
        weights = None if given is None else self._add(f"{name}.weights", given)
        for each in filter(None, [values, weights]):
            each.rows, each.bags = "id", bags
        return Jagged(values, weights, bags, jagged.lengths().dtype)
