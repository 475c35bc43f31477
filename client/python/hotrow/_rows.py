"""The layout of a table's rows, as in tables/row_format.h."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hotrow._arrays import Array

BITS = {"fp32": 32, "fp16": 16, "bf16": 16, "fp8": 8, "int8": 8, "int4": 4, "int2": 2}
MAX_DIM = 8192
SCALE_BIAS_BYTES = 4

_BLOCK_BYTES = 4 << 20


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


@dataclass(frozen=True)
class RowFormat:
    precision: str
    dim: int

    @property
    def is_integer(self) -> bool:
        return self.precision.startswith("int")

    @property
    def value_bytes(self) -> int:
        return round_up(self.dim * BITS[self.precision], 8) // 8

    @property
    def size(self) -> int:
        """The bytes in a row, without its padding."""
        if self.is_integer:
            return round_up(self.value_bytes, SCALE_BIAS_BYTES) + SCALE_BIAS_BYTES
        return self.value_bytes

    @property
    def stride(self) -> int:
        return 1 << (self.size - 1).bit_length() if self.size <= 8 else round_up(self.size, 16)

    def pack(self, values: Array, scale_bias: Array | None = None) -> Array:
        """Converts rows of bytes to this format.

        Integer codes must be in FBGEMM's order, in which neighbouring columns share a byte.
        """
        rows = np.zeros((len(values), self.stride), np.uint8)
        if (bits := BITS[self.precision]) < 8:
            shifts = np.arange(0, 8, bits, dtype=np.uint8)
            codes = np.stack([values >> shift & (1 << bits) - 1 for shift in shifts], axis=2)
            planes = codes.reshape(len(values), len(shifts), self.value_bytes)
            values = np.bitwise_or.reduce(planes << shifts[:, np.newaxis], axis=1)
        rows[:, : self.value_bytes] = values
        if scale_bias is not None:
            rows[:, self.size - SCALE_BIAS_BYTES : self.size] = scale_bias
        return rows

    def decode(self, rows: Array) -> Array:
        """Returns the float32 values of rows that are in this format."""
        data = np.ascontiguousarray(rows[:, : self.value_bytes])
        values: Array
        if self.is_integer:
            bits = BITS[self.precision]
            planes = [data >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
            scale, bias = np.hsplit(self._scale_bias(rows).astype("f4"), 2)
            values = np.hstack(planes)[:, : self.dim] * scale + bias
        elif self.precision == "fp8":  # fp8 is decoded as fp16 with one exponent bit fewer.
            halves = (data.astype("<u2") & 0x80) << 8 | (data.astype("<u2") & 0x7F) << 7
            values = 256 * halves.view("<f2").astype("f4")
        elif self.precision == "bf16":
            values = (data.view("<u2").astype("<u4") << 16).view("<f4")
        else:
            values = data.view("<f4" if self.precision == "fp32" else "<f2").astype(
                "f4", copy=False
            )
        return values

    def finite(self, rows: Array) -> Array:
        """Returns, for each row, whether all of its values are finite."""
        values = self._scale_bias(rows) if self.is_integer else self.decode(rows)
        finite: Array = np.all(np.isfinite(values), axis=1)
        return finite

    def holds(self, values: Array, exponent: int) -> Array:
        """Returns, for each row of finite floats, whether the server can convert it to this format.

        The table's values are stored divided by 2^`exponent`.
        """
        factor = np.float32(2.0**-exponent)
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = (each.astype("f4") * factor for each in (values.min(1), values.max(1)))
            magnitudes = np.maximum(-low, high)
            if self.is_integer:
                scale, bias = self._choose_scale_bias(low, high)
                fits = np.isfinite(bias) & np.isfinite(scale)
            elif self.precision == "fp8":
                fits = magnitudes <= 240
            elif self.precision == "bf16":  # From this value on, it rounds to infinity.
                fits = magnitudes < np.uint32(0x7F7F8000).view("f4")
            else:
                fits = np.isfinite(magnitudes.astype("f4" if self.precision == "fp32" else "f2"))
        return np.asarray(fits)

    def survives_decoding(self, rows: Array) -> Array:
        """Returns, for each finite row, whether the server stores its decoded values exactly.

        It does not for fp8 codes above 240, or for integer codes that leave part of their range
        unused, since it chooses a row's scale and bias afresh.
        """
        if not self.is_integer and self.precision != "fp8":
            return np.ones(len(rows), bool)
        values = self.decode(rows)
        if not self.is_integer:
            return self.holds(values, 0)
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = values.min(1, keepdims=True), values.max(1, keepdims=True)
            scale, bias = self._choose_scale_bias(low, high)
            codes = np.rint((values - bias) * (1 / scale)).clip(0, self._top_code)
            return np.asarray((codes * scale + bias == values).all(axis=1))

    @property
    def _top_code(self) -> np.float32:
        return np.float32(2 ** BITS[self.precision] - 1)

    def _choose_scale_bias(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Returns the scales and biases that the server gives integer rows of these ranges."""
        bias = low.astype("f2").astype("f4")
        scale = ((high - bias) / self._top_code).astype("f2").astype("f4")
        return np.where(scale == 0, np.float32(1), scale), bias

    def _scale_bias(self, rows: Array) -> Array:
        return np.ascontiguousarray(rows[:, self.size - SCALE_BIAS_BYTES : self.size]).view("<f2")


@dataclass(frozen=True)
class Rows:
    """A table's rows. `read` returns a range of them in `format`, and is called in rising order."""

    format: RowFormat
    count: int
    read: Callable[[slice], Array]

    def spans(self) -> Iterator[slice]:
        """Yields the range of each block."""
        step = _BLOCK_BYTES // self.format.stride
        for start in range(0, self.count, step):
            yield slice(start, min(start + step, self.count))

    def blocks(self) -> Iterator[Array]:
        return map(self.read, self.spans())
