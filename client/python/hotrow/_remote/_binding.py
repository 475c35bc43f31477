"""Pairs a stand-in's features with those of one served model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from hotrow._protocol import Feature, Model
from hotrow._remote._features import LocalFeature
from hotrow._remote._layout import Column

# The settings that decide which of a checkpoint's values a table gives for an id.
_ROW_SOURCES = ("tensor", "id_map", "id_tensor", "stored_layout", "stored_precision")


@dataclass(frozen=True)
class Binding:
    """A served model whose settings suit a stand-in, and its feature for each of the stand-in's."""

    model: Model
    features: tuple[Feature, ...]

    @classmethod
    def of(cls, features: Sequence[LocalFeature], model: Model) -> Self:
        """Raises a ValueError unless `model` suits the features."""
        return cls(model, tuple(feature.match_in(model) for feature in features))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """All that a request and the reading of its reply depend on."""
        return tuple(Column(each.name, each.input, each.dim) for each in self.features)

    @property
    def row_sources(self) -> list[list[str]]:
        return [[getattr(each, setting) for setting in _ROW_SOURCES] for each in self.features]

    def check_maps_ids_as(self, previous: Self) -> None:
        for now, before in zip(self.features, previous.features, strict=True):
            if now.id_map != before.id_map:
                raise ValueError(
                    f"table {now.table!r} had id_map {before.id_map}, but version "
                    f"{self.model.version} has {now.id_map}"
                )

    def check_has_rows_of(self, kept: Self) -> None:
        """Raises a ValueError unless both read the same tensors of the same weights alike."""
        # A server that is too old to have ids gives 0.
        if kept.model.id and self.model.id not in (0, kept.model.id):
            raise self.other_rows(f"its id is {self.model.id:016x}, not {kept.model.id:016x}")
        for feature, old in zip(self.features, kept.features, strict=True):
            for setting in _ROW_SOURCES:
                if (now := getattr(feature, setting)) != (before := getattr(old, setting)):
                    change = f"table {feature.table!r} has {setting} {now!r}, not {before!r}"
                    raise self.other_rows(change)

    def other_rows(self, change: str) -> ValueError:
        return ValueError(
            f"version {self.model.version} of model {self.model.name!r} no longer has the rows "
            f"that were checked ({change}), so it may not suit the model's other layers; restore "
            "the server's config and checkpoint, load the state dict that the new one was made "
            "from, or make a new stand-in"
        )
