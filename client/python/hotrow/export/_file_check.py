"""Checks that an exported file gives its modules' answers, before it is moved into place."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from hotrow._arrays import Array
from hotrow._packed import FILE_NAME, ExportError, PackedTable, encode
from hotrow._packed_lookup import FlatBags, PackedLookup
from hotrow.export import _comparison, _samples
from hotrow.export._layers import Layer, is_customised
from hotrow.export._rounding import MismatchError


class _File:
    def __init__(self, path: Path) -> None:
        self._tables = PackedLookup(path)

    def lookup(self, table: PackedTable, name: str, bags: FlatBags) -> Array:
        return self._tables.lookup(table.name, bags)

    def precision(self, table: PackedTable, name: str) -> str:
        return table.rows.format.precision

    def takes_weights(self, table: PackedTable, name: str) -> bool:
        return True


def check_hooks(layers: Sequence[Layer]) -> None:
    """Checks the modules that have hooks, whose answers may cease to be their rows at any time."""
    if hooked := [layer for layer in layers if is_customised(layer.module)]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, FILE_NAME)
            with path.open("wb") as file:
                file.writelines(encode([table for layer in hooked for table in layer.tables]))
            check_file(hooked, path)


def check_file(layers: Sequence[Layer], path: Path) -> None:
    file = _File(path)
    for layer in layers:
        comparison = _comparison.Comparison(layer, file)
        try:
            comparison.check_samples()
            if is_customised(layer.module):  # A hook may change an id that is in no sample.
                for inputs in _samples.every_id(layer, _comparison.needs_weights(layer)):
                    comparison.check(inputs)
        except MismatchError as error:
            advice = (
                "; it has a hook or a replaced forward, which the server cannot run: fold that "
                "into the weights, or move it to the model around the module"
            )
            raise ExportError(
                f"{layer.label}: the server would not give its answers: {error}"
                + (advice if is_customised(layer.module) else "")
            ) from error.__cause__
