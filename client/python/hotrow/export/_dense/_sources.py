"""Works out which of the arguments' ids a call of an embedding module was given."""

from dataclasses import dataclass

import torch

from hotrow.export._dense._arguments import Batch, Field
from hotrow.export._dense._survey import PlainCall, Survey


@dataclass(frozen=True)
class Source:
    """A bag of ids for each sample: all that the sample has in `field`, or a range of them."""

    field: Field
    columns: range | None = None
    weights: "Source | None" = None

    @property
    def name(self) -> str:
        if self.columns is None:
            return self.field.name
        first, last = self.columns[0], self.columns[-1]
        return f"{self.field.name}.{first}" + (f"-{last}" if last > first else "")

    @property
    def is_jagged(self) -> bool:
        return self.field.bags is not None and self.field.bags.length is None

    def overlaps(self, other: "Source") -> bool:
        if self.columns is None or other.columns is None:
            return self.field is other.field
        return self.field is other.field and bool(set(self.columns) & set(other.columns))

    def take(self, batch: Batch) -> torch.Tensor:
        """Returns the bags end to end if they are jagged, and otherwise as a matrix's rows."""
        if self.is_jagged:
            return batch[self.field]
        matrix = batch[self.field].reshape(batch.samples, width_of(self.field, batch))
        return matrix if self.columns is None else matrix[:, self.columns.start : self.columns.stop]

    def lengths(self, batch: Batch) -> torch.Tensor:
        if self.is_jagged and self.field.bags:
            return batch.lengths[self.field.bags]
        return torch.full([batch.samples], self.take(batch).shape[1])


@dataclass(frozen=True)
class Origin:
    """A call's ids are the bags of `sources`, side by side, with the samples along `axis`."""

    sources: list[Source]
    axis: int = 0


def width_of(field: Field, batch: Batch) -> int:
    return batch[field].numel() // batch.samples


def origin_of(call: PlainCall, survey: Survey) -> Origin | None:
    """Returns None if the server cannot do this lookup with what a request brings."""
    if call.lengths is None:
        return _origin(call.ids, survey)
    ids = _only_source(call.ids, survey)
    if ids is None or not torch.equal(ids.lengths(survey.batch), call.lengths):
        return None
    if not call.is_weighted:
        return Origin([ids])
    weights = _only_source(call.weights, survey)
    if weights is None or not weights.field.dtype.is_floating_point:
        return None
    if weights.field.bags is not ids.field.bags and (weights.is_jagged or ids.is_jagged):
        return None
    return Origin([Source(ids.field, ids.columns, weights)])


def _only_source(numbers: torch.Tensor | None, survey: Survey) -> Source | None:
    origin = _origin(numbers, survey)
    return origin.sources[0] if origin and origin.axis == 0 and len(origin.sources) == 1 else None


def _origin(numbers: torch.Tensor | None, survey: Survey) -> Origin | None:
    if numbers is None or not numbers.numel():
        return None
    field = survey.whole_field(numbers)
    if field and field.rows == "id" and Source(field).is_jagged:
        return Origin([Source(field)]) if survey.batch[field].ndim == 1 else None
    if numbers.numel() % survey.batch.samples == 0:
        for axis in range(numbers.ndim):
            matrix = numbers.movedim(axis, 0).reshape(survey.batch.samples, -1)
            if sources := _runs_of_columns(matrix, survey):
                return Origin(sources, axis)
    return None


def _runs_of_columns(matrix: torch.Tensor, survey: Survey) -> list[Source] | None:
    """Returns None unless each column of `matrix` is a column of an argument."""
    batch = survey.batch
    runs: list[tuple[Field, range]] = []
    for numbers in matrix.T:
        field, column = survey.locate(int(numbers[0]))
        if field.rows not in ("sample", "id") or Source(field).is_jagged:
            return None
        width = width_of(field, batch)
        if column >= width or (numbers.diff() != width).any():
            return None
        continues = runs and runs[-1][0] is field and runs[-1][1].stop == column
        runs.append((field, range(runs.pop()[1].start if continues else column, column + 1)))
    return [source_of(field, columns, batch) for field, columns in runs]


def source_of(field: Field, columns: range, batch: Batch) -> Source:
    return Source(field, None if len(columns) == width_of(field, batch) else columns)
