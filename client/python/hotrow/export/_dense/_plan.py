"""Divides a model between the server's lookups and the graph, and names the features."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hotrow._packed import ExportError, PackedTable
from hotrow.export import _max_norm, _reasons
from hotrow.export._dense._arguments import Batch
from hotrow.export._dense._sources import Origin, Source, origin_of, source_of, width_of
from hotrow.export._dense._survey import Call, CollectionCall, PlainCall, Survey, storages_of
from hotrow.export._dense._watcher import storage_of
from hotrow.export._graph_file import MAX_TABLE_BYTES
from hotrow.export._layers import Layer, Untyped

_COMPUTED = "its ids, offsets or weights are not simply the model's arguments, or columns of them"
_READ = "its weights are also used outside it, where a delta would not reach them"
_SHARED = "it shares its weights with a module of another kind, which a delta would not reach"


@dataclass(frozen=True)
class Feature:
    """A lookup that the server does for the graph. Requests name it `input`."""

    table: PackedTable = field(compare=False)
    table_name: str
    input: str
    source: Source


@dataclass(frozen=True)
class Lookup:
    """A call of an embedding module, and the features that have its answer.

    A collection has one for each key of its result. For an nn.Embedding, the answer is some
    `columns` of each, side by side, with the samples along `axis`.
    """

    call: Call
    features: list[Feature]
    keys: Sequence[str] = ()
    columns: Sequence[slice] = ()
    axis: int = 0


class Plan:
    def __init__(self, layers: Sequence[Layer], survey: Survey) -> None:
        origins = {
            id(call): origin_of(call, survey)
            for call in survey.calls
            if isinstance(call, PlainCall)
        }
        self.layers: list[Layer] = []  # Those whose tables are in the checkpoint.
        self.swapped: list[Layer] = []  # Those, and any that share their tables.
        sharers: list[list[str]] = []
        lookups: dict[int, Lookup] = {}
        kept = []
        for tied in _tied_groups(layers):
            calls = [call for call in survey.calls if any(call.layer is each for each in tied)]
            is_computed = any(origins.get(id(call), True) is None for call in calls)
            if reason := _why_not_served(tied, survey) or (_COMPUTED if is_computed else None):
                _check_fits_in_graph(tied, reason)
                kept.append(f"{tied[0].label}: {reason}")
                continue
            self.layers.append(tied[0])
            self.swapped += tied
            sharers.append([each.tables[0].name for each in tied[1:]])
            sharers[-1] += (alias for each in tied for alias in each.aliases)
            for call in calls:
                if isinstance(call, CollectionCall):
                    lookups[id(call)] = _collection_lookup(call)
            plain = [(each, origin) for each in calls if (origin := origins.get(id(each)))]
            for lookup in _plain_lookups(tied[0].tables[0], plain, survey.batch):
                lookups[id(lookup.call)] = lookup
        if not lookups:
            raise ExportError(
                "the model makes no lookup that the server could do"
                + "".join(f"; {each}" for each in kept)
            )
        self.lookups = [lookups[id(call)] for call in survey.calls if id(call) in lookups]
        self.features = list(dict.fromkeys(f for each in self.lookups for f in each.features))
        self.tables = [
            self._with_features(table, names)
            for layer, names in zip(self.layers, sharers, strict=True)
            for table in layer.tables
        ]
        self._tables_fed = Counter(name for table in self.tables for name in table.inputs)
        self._check_inputs()

    def name_of(self, feature: Feature) -> str:
        return self._served_name(feature.input, feature.table_name)

    def reserved_names(self) -> set[str]:
        """Returns the names that the server would not take for a dense input's."""
        names = {self._served_name(each, t.name) for t in self.tables for each in t.inputs}
        names |= set(self._tables_fed)
        return {name + suffix for name in names for suffix in ("", ".ids", ".lengths")}

    def _served_name(self, name: str, table: str) -> str:
        return name if self._tables_fed[name] == 1 else f"{name}@{table}"

    def _with_features(self, table: PackedTable, sharers: Sequence[str]) -> PackedTable:
        names = [*table.inputs, *sharers]
        names += [each.input for each in self.features if each.table_name == table.name]
        return replace(table, features=list(dict.fromkeys(names)))

    def _check_inputs(self) -> None:
        first: dict[str, Feature] = {}
        for feature in self.features:
            source = feature.source
            if (
                feature.table.weights == "optional"
                and source.field.is_weighted
                and not source.weights
            ):
                raise ExportError(
                    f"{feature.table.source} is looked up without the weights of "
                    f"{feature.input!r}, but the server would apply them; pass that key in a "
                    "tensor that has none"
                )
            other = first.setdefault(feature.input, feature)
            a, b = other.source, feature.source
            # A table that takes no weights ignores those that a request brings for another.
            weighted = [each for each in (other, feature) if each.table.weights != "ignored"]
            if (a.field, a.columns) != (b.field, b.columns) or (
                len({each.source.weights for each in weighted}) > 1
            ):
                raise ExportError(
                    f"{other.table.source} and {feature.table.source} are looked up with "
                    f"different arguments, which a request would both name {feature.input!r}; "
                    "rename a key, a parameter or a module"
                )


def _tied_groups(layers: Sequence[Layer]) -> list[list[Layer]]:
    """Groups the modules that share weights."""
    groups: list[list[Layer]] = []
    owners: dict[int, list[Layer]] = {}
    for layer in layers:
        storages = storages_of(layer)
        group = next((owners[each] for each in storages if each in owners), [])
        if not group:
            groups.append(group)
        group.append(layer)
        owners |= dict.fromkeys(storages, group)
    return groups


def _why_not_served(tied: Sequence[Layer], survey: Survey) -> str | None:
    if any(storages_of(layer) & survey.read for layer in tied):
        return _READ
    if not all(layer.is_plain for layer in tied):
        weights = [
            (storage_of(weight), weight.storage_offset())
            for each in tied[0].module.modules()
            if (weight := each._parameters.get("weight")) is not None
        ]
        return _SHARED if len(tied) > 1 or len(set(weights)) < len(weights) else None
    settings = {
        (id(layer.module.weight), layer.tables[0].pooling, layer.tables[0].padding_id)
        for layer in tied
    }
    return _SHARED if len(settings) > 1 else None


def _check_fits_in_graph(tied: Sequence[Layer], reason: str) -> None:
    for layer in tied:
        if not layer.is_plain:
            raise ExportError(f"{layer.label}: {reason}")
        if reason == _READ and _max_norm.has_max_norm(layer.module):
            raise ExportError(f"{layer.label}: {_reasons.SHARED_MAX_NORM}")
        weight: Untyped = layer.module.weight
        if weight.nbytes > MAX_TABLE_BYTES:
            raise ExportError(
                f"{layer.label}: {reason}; so its table would have to be inside the graph, but it "
                f"has {weight.nbytes / 2**20:.1f} MiB, and at most "
                f"{MAX_TABLE_BYTES >> 20} are kept there"
            )


def _collection_lookup(call: CollectionCall) -> Lookup:
    module: Untyped = call.layer.module
    inner: Untyped = getattr(module, "_embedding_module", module)
    pooled = hasattr(inner, "embedding_bag_configs")
    configs = inner.embedding_bag_configs() if pooled else inner.embedding_configs()
    keys = list((call.result[0] if isinstance(call.result, tuple) else call.result).keys())
    features = {}
    for config, table in zip(configs, call.layer.tables, strict=True):
        for name in table.inputs:
            part = call.keyed.parts[name]
            weights = Source(part.weights) if part.weights and table.weights != "ignored" else None
            key = shared if (shared := f"{name}@{config.name}") in keys else name
            features[key] = Feature(table, table.name, name, Source(part.values, None, weights))
    return Lookup(call, [features[key] for key in keys], keys)


def _plain_lookups(
    table: PackedTable, calls: Sequence[tuple[Call, Origin]], batch: Batch
) -> list[Lookup]:
    """Gives a module one feature for each argument that it looks up."""
    sources = [source for _, origin in calls for source in origin.sources]
    covers = {
        each: _cover(each, sources, batch) if table.pooling == "none" else each for each in sources
    }

    def feature(call: Call, source: Source) -> Feature:
        own = [
            each for other, origin in calls if other.layer is call.layer for each in origin.sources
        ]
        is_only = len({covers[each] for each in own}) == 1
        # A key keeps its name, so that the KeyedJaggedTensor can be sent as it is.
        is_key = source.field.is_key and source.columns is None
        name = call.layer.tables[0].name if is_only and not is_key else source.name
        return Feature(table, table.name, name, source)

    return [
        Lookup(
            call,
            [feature(call, covers[each]) for each in origin.sources],
            columns=[_within(each, covers[each]) for each in origin.sources],
            axis=origin.axis,
        )
        for call, origin in calls
    ]


def _cover(source: Source, sources: Sequence[Source], batch: Batch) -> Source:
    """Widens a source by the columns on either side of it that the same table looks up."""
    if source.columns is None:
        return source
    every = range(width_of(source.field, batch))
    used = {i for each in sources if each.field is source.field for i in each.columns or every}
    start, stop = source.columns.start, source.columns.stop
    while start - 1 in used:
        start -= 1
    while stop in used:
        stop += 1
    return source_of(source.field, range(start, stop), batch)


def _within(source: Source, cover: Source) -> slice:
    if source == cover or source.columns is None:
        return slice(None)
    first = cover.columns.start if cover.columns else 0
    return slice(source.columns.start - first, source.columns.stop - first)
