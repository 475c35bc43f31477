"""How far a served value may be from the model's own, before it counts as a mismatch."""

from hotrow._arrays import Array
from hotrow._packed import PackedTable

# For each precision, the most that converting to it changes a value: a fraction of the row's
# magnitude, plus an absolute amount that covers very small rows.
_CONVERSION_ERRORS = {
    "fp32": (0, 0),
    "fp16": (2**-11, 2**-24),
    "bf16": (2**-8, 0),
    "fp8": (2**-4, 2**-10),
    "int8": (1 / 255 + 2**-9, 2**-16),
    "int4": (1 / 15 + 2**-9, 2**-20),
    "int2": (1 / 3 + 2**-9, 2**-22),
}


class MismatchError(Exception):
    """The answers differ. The message says where."""


def conversion_error(
    table: PackedTable, precision: str, magnitudes: Array, largest: float
) -> Array | float:
    """Returns how much converting to `precision` may change a value in rows of these magnitudes.

    `largest` is the table's largest value.
    """
    if precision == table.rows.format.precision:
        return 0
    share, amount = _CONVERSION_ERRORS[precision]
    error: Array = share * magnitudes + min(amount * max(largest, 1), share * largest)
    return error
