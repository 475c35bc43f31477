"""Encodes and decodes the messages of Lookup and Describe, by their field numbers."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from hotrow import _wire
from hotrow._arrays import Array, bytes_of
from hotrow._batch import Batch
from hotrow._wire import Message

DataType = Literal["float32", "float16", "bfloat16"]

WIRE_TYPES = {"float32": 1, "float16": 2, "bfloat16": 3, "int64": 4, "int32": 5, "bool": 6}
NUMPY_TYPES = {1: "<f4", 2: "<f2", 3: "<u2", 4: "<i8", 5: "<i4", 6: "?"}  # NumPy has no bfloat16.

_ROW_TYPES = get_args(DataType)
_TYPE_NAMES = {0: "float32"} | {number: name for name, number in WIRE_TYPES.items()}
_POOLINGS = {1: "sum", 2: "mean", 3: "none"}


@dataclass(frozen=True, eq=False)
class Tensor:
    """Features side by side, as in a KeyedTensor. `values` is a read-only view of the reply."""

    features: tuple[str, ...]
    dims: tuple[int, ...]
    values: Array
    unpooled: bool = False


class Embeddings(Mapping[str, Array]):
    """A lookup's answer: a matrix for each feature, which is a view of one of `tensors`.

    A matrix has a row for each bag or, if its feature is unpooled, for each id. Every row comes
    from `model_version`. It reflects all deltas up to `delta`, and perhaps later ones up to
    `highest_delta`. `model_id` and `fingerprint` are those of the `Model` that answered.
    """

    def __init__(
        self,
        tensors: Iterable[Tensor],
        model_version: int,
        delta: int,
        highest_delta: int,
        fingerprint: int = 0,
        model_id: int = 0,
    ) -> None:
        self.tensors = tuple(tensors)
        self.model_version = model_version
        self.delta = delta
        self.highest_delta = highest_delta
        self.fingerprint = fingerprint
        self.model_id = model_id

    @cached_property
    def _columns(self) -> dict[str, tuple[Array, slice]]:
        columns: dict[str, tuple[Array, slice]] = {}
        for tensor in self.tensors:
            first = 0
            for feature, dim in zip(tensor.features, tensor.dims, strict=True):
                columns.setdefault(feature, (tensor.values, slice(first, first + dim)))
                first += dim
        return columns

    def __getitem__(self, feature: str) -> Array:
        values, columns = self._columns[feature]
        return values[:, columns]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        shapes = {feature: values.shape for feature, values in self.items()}
        return f"Embeddings({shapes}, model_version={self.model_version}, delta={self.delta})"


@dataclass(frozen=True)
class Feature:
    """One feature of a served model, and the settings of its table.

    Requests call the feature `input`, and replies call it `name`. The settings have the names and
    values that the server's config uses.

    Attributes:
        is_scored: Whether `score` must be given this feature's input.
        scored_bag_length: How many ids each of its bags must then have. It is -1 if that may be any
            number which is the same for all of them, and 0 if the bags may differ.
    """

    name: str
    table: str
    table_rows: int
    dim: int
    pooling: str
    input: str
    tensor: str
    precision: str
    weights: str
    unknown_ids: str
    id_map: str
    id_tensor: str
    id_count: int
    stored_layout: str
    stored_precision: str
    padding_id: str
    is_scored: bool = False
    scored_bag_length: int = 0


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output of a model's dense half.

    Attributes:
        shape: Its sizes, with -1 for one that may vary.
        dtype: "float32", "float16", "bfloat16", "int64", "int32" or "bool".
    """

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Model:
    """One loaded version of a model.

    Attributes:
        id: A digest of the version's files, which deltas and settings do not change. It is 0 if
            the server is too old to send one, and so is `fingerprint`.
        fingerprint: A digest of `id`, the model's name and its settings.
        delta: The last delta that the process which was asked had applied.
        dense_inputs: What `score` must be given, besides ids.
        outputs: What `score` returns. There are none if the model has no dense half.
        scoring_error: Why the process cannot score though there is a dense half, or "" if it can.
    """

    name: str
    version: int
    features: tuple[Feature, ...]
    is_default: bool
    fingerprint: int = 0
    id: int = 0
    delta: int = 0
    dense_inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    scoring_error: str = ""


@dataclass(frozen=True)
class Description:
    """What a server was serving at one moment. A config reload can change any of it.

    Attributes:
        models: One entry for each loaded version.
        device: The device in use, such as "cpu (AVX2)".
        default_model: The model that answers requests that name none, or "" if the server names
            none. It is missing from `models` until it has a version.
    """

    models: tuple[Model, ...]
    device: str
    default_model: str = ""

    def model(self, name: str = "", version: int = 0, model_id: int = 0) -> Model:
        """Returns the loaded version that would answer a lookup with this model, version and id.

        Raises:
            LookupError: There is no such version, or the arguments fit more than one model.
        """
        name = name or self.default_model
        if name and name == self.default_model and all(each.name != name for each in self.models):
            raise LookupError(f"the server's default model {name!r} has no version yet")
        found = [
            model
            for model in self.models
            if name in ("", model.name)
            and version in (0, model.version)
            and (version or model_id or model.is_default)
            and (not model_id or model.id in (0, model_id))  # A server without ids ignores the pin.
        ]
        if len({model.name for model in found}) != 1:
            wanted = f"model={name!r} and model_version={version}{_with_id(model_id)}"
            loaded = ", ".join(
                f"{model.name!r} version {model.version}{_with_id(model.id) if model_id else ''}"
                for model in self.models
            )
            raise LookupError(f"{wanted} must pick one of: {loaded}")
        return max(found, key=lambda model: (model.is_default, model.version))


def _with_id(model_id: int) -> str:
    return f" with the id {model_id:016x}" if model_id else ""


def encode_lookup(
    batch: Batch,
    model: str,
    model_version: int,
    outputs: Iterable[Iterable[str]] = (),
    dtype: DataType = "float32",
    *,
    model_id: int = 0,
    all_shards: bool = False,
) -> bytes:
    if dtype not in _ROW_TYPES:
        raise ValueError(f"dtype must be one of {list(_ROW_TYPES)}, not {dtype!r}")
    parts = lookup_fields(batch, model, model_version, model_id)
    for group in outputs:
        parts.append(_wire.delimited(7, _wire.texts(1, group)))
    parts.append(_wire.number(8, WIRE_TYPES[dtype]))
    if all_shards:
        parts.append(_wire.number(13, 1))
    return b"".join(parts)


def lookup_fields(batch: Batch, model: str, model_version: int, model_id: int) -> list[_wire.Bytes]:
    """Returns the fields of a LookupRequest that a score has too: the model, its pins, the ids."""
    if not 0 <= (model_version := operator.index(model_version)) < 2**64:
        raise ValueError(f"model_version must be from 1, or 0 for the default, not {model_version}")
    if not 0 <= (model_id := operator.index(model_id)) < 2**64:
        raise ValueError(f"model_id must be an unsigned 64-bit number, not {model_id}")
    parts: list[_wire.Bytes] = [
        _wire.texts(1, [model]),
        _wire.texts(2, batch.features),
        _wire.delimited(3, _wire.varints(tuple(batch.batch_sizes.tolist()))),
    ]
    # A packed list of fixed-width numbers is an array's own bytes.
    for field, array in ((4, batch.lengths), (5, batch.ids), (6, batch.weights)):
        parts += _wire.header(field, array.nbytes), bytes_of(array)
    parts.append(_wire.number(9, model_version))
    for field, names in ((10, batch.unsigned_ids), (12, batch.unweighted)):
        if names:
            parts.append(_wire.delimited(field, bytes(name in names for name in batch.features)))
    if model_id:
        parts.append(_wire.fixed64(11, model_id))
    return parts


def decode_lookup(reply: bytes) -> Embeddings:
    message = Message(reply)
    tensors = map(_decode_tensor, message.messages(1))
    return Embeddings(
        tensors,
        model_version=message.number(2),
        delta=message.number(3),
        highest_delta=message.number(4),
        model_id=message.number(5),
        fingerprint=message.number(6),
    )


def _decode_tensor(message: Message) -> Tensor:
    dims = message.numbers(2)
    values = np.frombuffer(message.view(5), NUMPY_TYPES[message.number(4)])
    shape = message.number(3), sum(dims)
    return Tensor(message.texts(1), dims, values.reshape(shape), bool(message.number(6)))


def decode_description(reply: bytes) -> Description:
    message = Message(reply)
    models = tuple(map(_decode_model, message.messages(1)))
    return Description(models, device=message.text(2), default_model=message.text(3))


def _decode_model(message: Message) -> Model:
    return Model(
        name=message.text(1),
        version=message.number(2),
        features=tuple(map(_decode_feature, message.messages(3))),
        is_default=bool(message.number(4)),
        id=message.number(5),
        delta=message.number(6),
        dense_inputs=tuple(map(decode_spec, message.messages(7))),
        outputs=tuple(map(decode_spec, message.messages(8))),
        fingerprint=message.number(9),
        scoring_error=message.text(10),
    )


def decode_spec(message: Message) -> TensorSpec:
    """Reads all of a NamedTensor but its data."""
    dtype = _TYPE_NAMES.get(message.number(3), "unknown")
    return TensorSpec(message.text(1), message.signed_numbers(2), dtype)


def _decode_feature(message: Message) -> Feature:
    return Feature(
        name=message.text(1),
        table=message.text(2),
        table_rows=message.number(3),
        dim=message.number(4),
        pooling=_POOLINGS.get(message.number(5), "unknown"),
        input=message.text(6),
        tensor=message.text(7),
        precision=message.text(8),
        weights=message.text(9),
        unknown_ids=message.text(10),
        id_map=message.text(11) or "none",
        id_tensor=message.text(12),
        id_count=message.number(13),
        stored_layout=message.text(14),
        stored_precision=message.text(15),
        padding_id=message.text(16),
        is_scored=bool(message.number(17)),
        scored_bag_length=message.zigzag(18),
    )


def is_serving(health_reply: bytes) -> bool:
    """Reads a grpc.health.v1.HealthCheckResponse."""
    return Message(health_reply).number(1) == 1
