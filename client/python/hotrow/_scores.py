"""Encodes a ScoreRequest and decodes its reply, by their field numbers."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from hotrow import _wire
from hotrow._arrays import Array, as_dense, bytes_of
from hotrow._batch import Batch
from hotrow._protocol import NUMPY_TYPES, WIRE_TYPES, decode_spec, lookup_fields
from hotrow._wire import Message


class Scores(Mapping[str, Array]):
    """The outputs of a model's dense half, by name. The arrays are read-only.

    Both halves of the model were of `model_version`. The other attributes are as in `Embeddings`.
    """

    def __init__(
        self,
        outputs: Mapping[str, Array],
        model_version: int,
        delta: int,
        highest_delta: int,
        fingerprint: int = 0,
        model_id: int = 0,
    ) -> None:
        self._outputs = outputs
        self.model_version = model_version
        self.delta = delta
        self.highest_delta = highest_delta
        self.fingerprint = fingerprint
        self.model_id = model_id

    def __getitem__(self, output: str) -> Array:
        return self._outputs[output]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def __repr__(self) -> str:
        shapes = {output: values.shape for output, values in self.items()}
        return f"Scores({shapes}, model_version={self.model_version}, delta={self.delta})"


def encode_score(
    batch: Batch, dense: Mapping[str, ArrayLike], model: str, model_version: int, model_id: int = 0
) -> bytes:
    if not isinstance(dense, Mapping):
        raise TypeError(f"dense must be a dict of arrays by name, not a {type(dense).__name__}")
    parts = _wire.nested(1, lookup_fields(batch, model, model_version, model_id))
    for name, values in dense.items():
        parts += _wire.nested(2, _tensor_fields(name, values))
    return b"".join(parts)


def _tensor_fields(name: str, values: ArrayLike) -> list[_wire.Bytes]:
    if not isinstance(name, str):
        raise TypeError(f"a dense input's name must be a string, not {name!r}")
    array, dtype = as_dense(values, f"dense input {name!r}: its values")
    return [
        _wire.texts(1, [name]),
        _wire.delimited(2, _wire.varints(array.shape)),
        _wire.number(3, WIRE_TYPES[dtype]),
        _wire.header(4, array.nbytes),
        bytes_of(array),
    ]


def decode_score(reply: bytes) -> Scores:
    message = Message(reply)
    return Scores(
        dict(map(_decode_output, message.messages(1))),
        model_version=message.number(2),
        delta=message.number(3),
        highest_delta=message.number(4),
        model_id=message.number(5),
        fingerprint=message.number(6),
    )


def _decode_output(message: Message) -> tuple[str, Array]:
    spec = decode_spec(message)
    if spec.dtype not in WIRE_TYPES:
        raise ValueError(f"output {spec.name!r} has a type that this client is too old to read")
    values = np.frombuffer(message.view(4), NUMPY_TYPES[WIRE_TYPES[spec.dtype]])
    if spec.dtype == "bfloat16":
        # The model chose this type, so a caller would take its bits for numbers. Widening is exact.
        values = (values.astype("<u4") << 16).view("<f4")
        values.flags.writeable = False
    return spec.name, values.reshape(spec.shape)
