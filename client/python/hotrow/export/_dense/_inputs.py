"""The inputs that a graph may have, each named and shaped as the server will feed it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import torch

from hotrow.export._dense._arguments import Arguments, Bags, Batch, Field
from hotrow.export._dense._plan import Feature, Lookup, Plan
from hotrow.export._dense._sources import Source

SAMPLES = "samples"


@dataclass(eq=False)
class GraphInput:
    name: str
    make: Callable[[Batch], torch.Tensor]  # Its value for a batch, but with zeros for any rows.
    symbols: dict[int, str]  # The name of each size that may vary, by its axis.
    pooled: list[str] = field(default_factory=list)  # The features that it has, side by side.
    dense: Field | None = None  # The argument that a request brings it for.
    obstacle: str = ""  # Why the server could not feed it.
    is_guard: bool = False  # Whether it is kept, even if unused, for the server to check its shape.


def rows_of(lookup: Lookup) -> list[tuple[Feature, ...]]:
    """Groups a call's features into inputs: all in one if they are pooled, and else one each."""
    if lookup.features[0].table.pooling == "none":
        return [(feature,) for feature in lookup.features]
    return [tuple(lookup.features)]


class GraphInputs:
    """Has an input for each lookup's rows, each field and each Bags. A graph uses only some."""

    def __init__(self, plan: Plan, arguments: Arguments) -> None:
        self._plan = plan
        self._bags_symbols: dict[Bags | None, str] = {}
        self.by_role: dict[Hashable, GraphInput] = {}
        for each in arguments.fields:
            if each.rows == "id" and each.bags not in self._bags_symbols:
                tied = self._bags_symbols.get(each.bags and each.bags.like)
                self._bags_symbols[each.bags] = tied or f"ids_{len(self._bags_symbols)}"
        for lookup in plan.lookups:
            for features in rows_of(lookup):
                if features not in self.by_role:
                    self.by_role[features] = self._rows(lookup, features)
        for each in arguments.fields:
            if not each.follows_from_lengths:
                self.by_role[each] = self._field(each)
        for bags in arguments.example.lengths:
            if bags.length is None:
                self.by_role[bags] = self._lengths(bags, arguments.fields)
        for feature in plan.features:
            source = feature.source
            if feature.table.pooling != "none" and not (source.is_jagged or source.field.free_axes):
                self._guard_length(feature)

    def _guard_length(self, feature: Feature) -> None:
        """Pooled rows do not show their bags' length, which the graph may have built in."""
        ids = self._ids(feature)
        same = [each for each in self.by_role.values() if each.name == ids.name and not each.dense]
        (same[0] if same else self.by_role.setdefault(ids.name, ids)).is_guard = True

    def _ids(self, feature: Feature) -> GraphInput:
        source, name = feature.source, f"{feature.input}.ids"
        return GraphInput(name, lambda batch: source.take(batch).long(), self._symbols(source))

    def _rows(self, lookup: Lookup, features: tuple[Feature, ...]) -> GraphInput:
        source = features[0].source
        names = [self._plan.name_of(each) for each in features]
        width = sum(each.table.rows.format.dim for each in features)
        is_pooled = features[0].table.pooling != "none"

        def zeros(batch: Batch) -> torch.Tensor:
            bags = [batch.samples] if is_pooled else source.take(batch).shape
            return torch.zeros(*bags, width, dtype=torch.float32, device=source.field.device)

        if not is_pooled:
            return GraphInput(names[0], zeros, self._symbols(source))
        owner = names[0] if len(names) == 1 else lookup.call.layer.path or "sparse"
        return GraphInput(f"{owner}.pooled", zeros, {0: SAMPLES}, pooled=names)

    def _field(self, field: Field) -> GraphInput:
        whole = Source(field)
        features = [each for each in self._plan.features if each.source.field is field]
        features = [each for each in features if each.source.columns is None]
        if features and field.dtype in (torch.int64, torch.int32):
            return self._ids(features[0])

        def values(batch: Batch) -> torch.Tensor:
            if field.bags and field.bags.length:
                return batch[field].reshape(-1, field.bags.length, *batch[field].shape[1:])
            return batch[field]

        symbols = {} if field.rows == "request" else self._symbols(whole)
        is_fed = not whole.is_jagged or self._feature_with(field.bags)
        obstacle = "" if is_fed else _no_feature(field)
        return GraphInput(field.name, values, symbols, dense=field, obstacle=obstacle)

    def _lengths(self, bags: Bags, fields: Sequence[Field]) -> GraphInput:
        ids = next(each for each in fields if each.bags is bags)
        feature = self._feature_with(bags)
        return GraphInput(
            f"{feature.input if feature else ids.name}.lengths",
            lambda batch: batch.lengths[bags].to(ids.device),
            {0: SAMPLES},
            obstacle="" if feature else _no_feature(ids),
        )

    def _feature_with(self, bags: Bags | None) -> Feature | None:
        return next((each for each in self._plan.features if each.source.field.bags is bags), None)

    def _symbols(self, source: Source) -> dict[int, str]:
        if source.is_jagged:
            return {0: self._bags_symbols[source.field.bags]}
        return {0: SAMPLES, **source.field.free_axes}


def _no_feature(field: Field) -> str:
    return (
        f"the model uses {field.name!r}, whose bags vary in length, but no table of the server's "
        "looks it up, so a request cannot bring it; pass it as a padded tensor"
    )
