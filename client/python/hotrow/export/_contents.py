"""What an export or a version consists of."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hotrow import _packed
from hotrow._packed import DenseRecord, PackedTable
from hotrow._wire import Bytes
from hotrow.export._graph_file import Graph

if TYPE_CHECKING:
    from hotrow.export._layers import Layer

# Raises unless a checkpoint that has been written, and its graph, give the model's answers.
Check = Callable[[Path, Path | None], None]


@dataclass(frozen=True)
class Contents:
    tables: Sequence[PackedTable]
    graph: Graph | None = None
    check: Check = lambda checkpoint, graph: None
    layers: Sequence["Layer"] = ()  # The modules that have the tables, if the model is a live one.

    def checkpoint(self, graph_name: str) -> Iterator[Bytes]:
        record = DenseRecord(graph_name, self.graph.id) if self.graph else None
        return _packed.encode(self.tables, record)
