"""Makes batches to try a graph on, with other sizes, bags, ids and values than the example's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from hotrow._arrays import Array
from hotrow._packed import PackedTable
from hotrow.export import _samples
from hotrow.export._dense._arguments import Arguments, Batch, Field
from hotrow.export._dense._plan import Plan
from hotrow.export._dense._resampling import resample


@dataclass(frozen=True)
class Probe:
    samples: int
    bags: str = "mixed"  # Or "empty", "padding", "long", "short", or "same" as the example's.


PROBES = [
    *(Probe(samples) for samples in (1, 2, 7, 200)),
    Probe(7, "same"),
    Probe(3, "long"),
    Probe(3, "short"),
    Probe(1, "short"),
    Probe(2, "padding"),
    Probe(2, "empty"),
]


def _padded_length(given: int, samples: int, kind: str) -> int:
    others = {"empty": 0, "short": 1, "mixed": given + samples % 3 - 1, "long": 2 * given + 1}
    return others.get(kind, given)


class Prober:
    def __init__(self, plan: Plan, arguments: Arguments) -> None:
        self._plan = plan
        self._arguments = arguments
        self._random = np.random.default_rng(1)

    def batches(self, probe: Probe) -> Iterator[Batch]:
        """Yields ever tamer batches, since a model need not take every value or bag."""
        for kind in dict.fromkeys([probe.bags, "same" if probe.bags == "mixed" else probe.bags]):
            batch = self._resampled(probe.samples, kind)
            with_ids = self._with_other_ids(batch, kind == "padding")
            yield self._with_other_values(with_ids)
            yield with_ids
            yield batch

    def _resampled(self, samples: int, kind: str) -> Batch:
        example = self._arguments.example
        lengths = {
            bags: self._lengths(int(given.max()), samples, kind)
            for bags, given in example.lengths.items()
            if bags.length is None and kind != "same"
        }
        lengths |= {bags: lengths[bags.like] for bags in lengths if bags.like}
        sizes = {
            name: _padded_length(size, samples, kind)
            for field in self._arguments.fields
            for axis, name in field.free_axes.items()
            for size in [example[field].shape[axis]]
        }
        return resample(self._arguments, samples, self._random, lengths, sizes)

    def _lengths(self, longest: int, samples: int, kind: str) -> Array:
        if kind == "long":  # Beyond the lengths that models commonly cut their histories to.
            return np.resize([max(2 * longest + 1, 300), 0, longest + 1], samples)
        if kind == "mixed":
            return self._random.integers(min(longest, 50) + 3, size=samples)
        return np.full(samples, int(kind == "short"))

    def _with_other_ids(self, batch: Batch, all_padding: bool) -> Batch:
        batch = batch.clone()
        for source in dict.fromkeys(each.source for each in self._plan.features):
            tables = [each.table for each in self._plan.features if each.source.overlaps(source)]
            ids = source.take(batch)  # A view.
            others = self._random.choice(self._valid_ids(tables, ids.dtype), tuple(ids.shape))
            ids.copy_(torch.tensor(others).to(ids).where(self._chance(ids, 0.8), ids))
            if ids.ndim == 2 and ids.shape[1] > 1:
                self._pad(ids, tables[0].padding_id or 0, all_padding)
        return batch

    def _valid_ids(self, tables: list[PackedTable], dtype: torch.dtype) -> Array:
        # FBGEMM takes an id that is out of range for the first, but says so on the terminal.
        tables = [each if each.id_map else replace(each, unknown_ids="error") for each in tables]
        ids = _samples.sample_ids(tables, self._random)
        fitting: Array = ids[torch.tensor(ids).to(dtype).long().numpy() == ids]
        return fitting if len(fitting) else np.zeros(1, np.int64)

    def _pad(self, ids: torch.Tensor, padding: int, entirely: bool) -> None:
        """Pads some bags, on either side, with what most models take for padding."""
        samples, length = ids.shape
        kept = self._random.integers(1, 2 * length, (samples, 1)) * (not entirely)
        places = np.where(np.arange(samples)[:, None] % 2, np.arange(length)[::-1], range(length))
        ids[torch.tensor(places >= kept, device=ids.device)] = padding

    def _with_other_values(self, batch: Batch) -> Batch:
        batch = batch.clone()
        for field, tensor in batch.tensors.items():
            sources = [each.source for each in self._plan.features if each.source.field is field]
            ids = [(source, source.take(batch).clone()) for source in sources]
            if tensor.numel() and self._arguments.example[field].numel():
                tensor.copy_(self._other_values(field, tensor))
            for source, values in ids:
                source.take(batch).copy_(values)
        return batch

    def _other_values(self, field: Field, tensor: torch.Tensor) -> torch.Tensor:
        """Keeps to the example's magnitudes, and its sign if it has only one."""
        example = self._arguments.example[field]
        if field.dtype == torch.bool:
            return self._chance(tensor, 0.6)
        if not field.dtype.is_floating_point:
            low, high = int(example.min()), int(example.max())
            others = self._random.integers(low, max(high, 1), tuple(tensor.shape), endpoint=True)
            return torch.tensor(others).to(tensor).where(self._chance(tensor, 0.5), tensor)
        factors, shifts = torch.tensor(self._random.random((2, *tensor.shape))).to(tensor.device)
        values: torch.Tensor = 2 * factors * tensor
        return values.add(2 * shifts - 1 if example.min() < 0 else shifts)

    def _chance(self, like: torch.Tensor, probability: float) -> torch.Tensor:
        return torch.tensor(
            self._random.random(tuple(like.shape)) < probability, device=like.device
        )
