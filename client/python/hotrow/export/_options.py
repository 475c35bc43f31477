"""The settings that a user gives for the tables, as arguments or as flags."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

from hotrow._packed import ExportError, PackedTable
from hotrow._rows import RowFormat

# An argument's value for every table, or for some tables by name.
ByTable: TypeAlias = str | Mapping[str, str] | None

ALL = ""  # In `Stated`, the name under which the options for every table stand.


@dataclass(frozen=True)
class TableOptions:
    """The settings for one table, or for all of them. What is not given is None."""

    features: Sequence[str] | None = None
    pooling: str | None = None
    weights: str | None = None
    padding_id: int | None = None
    unknown_ids: str | None = None
    precision: str | None = None
    # The rest say how to read the table.
    stored: RowFormat | None = None
    max_norm: float | None = None
    ids: str | None = None

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def over(self, defaults: "TableOptions") -> "TableOptions":
        return replace(defaults, **self.given())

    def applied_to(self, table: PackedTable) -> PackedTable:
        settings = self.given().keys() & {field.name for field in fields(table)}
        return replace(table, **{key: getattr(self, key) for key in settings})


Stated: TypeAlias = Mapping[str, TableOptions]  # By table name, or `ALL`.


def options_for(name: str, stated: Stated) -> TableOptions:
    """A table's own options come before those for all tables."""
    return stated.get(name, TableOptions()).over(stated.get(ALL, TableOptions()))


def by_table(pairs: Mapping[str, Collection[tuple[str, object]]]) -> dict[str, TableOptions]:
    """Regroups each option's pairs of table name and value."""
    given: dict[str, dict[str, Any]] = {}
    for key, values in pairs.items():
        for table, value in values:
            given.setdefault(table, {})[key] = value
    return {table: TableOptions(**settings) for table, settings in given.items()}


def from_arguments(**arguments: ByTable) -> dict[str, TableOptions]:
    return by_table(
        {
            key: value.items() if isinstance(value, Mapping) else [(ALL, value)]
            for key, value in arguments.items()
            if value is not None
        }
    )


def check_names(named: Collection[str], tables: Collection[str]) -> None:
    if unknown := [name for name in named if name != ALL and name not in tables]:
        raise ExportError(f"there is no table {unknown[0]!r}, only {list(tables)}")


def check_defaults_apply(defaults: TableOptions, owns: Collection[TableOptions]) -> None:
    """Refuses a flag for all tables that every one of them overrides."""
    for key in defaults.given():
        if all(key in own.given() for own in owns):
            raise ExportError(
                f"{flag_of(key)} for all tables would change nothing, since each has its own"
            )


def flag_of(option: str) -> str:
    return "--" + option.replace("_", "-")
