"""Describes all of a model that a delta cannot change."""

from xxhash import xxh3_64_intdigest as xxh3

from hotrow._arrays import bytes_of
from hotrow._packed import describe
from hotrow.export._contents import Contents

Outline = dict[str, object]  # The keys are phrases, for a message.


def outline_of(contents: Contents) -> Outline:
    outline: Outline = {
        "the list of tables": [table.name for table in contents.tables],
        # A graph's id covers its code, its weights and any table that is inside it.
        "the dense half": contents.graph and contents.graph.id,
    }
    for table in contents.tables:
        of_table = f"of table {table.name!r}"
        outline |= {f"`{key}` {of_table}": value for key, value in describe(table).items()}
        outline[f"the number of rows {of_table}"] = table.rows.count
        if table.keys is not None:  # Unknown ids follow the key that the version has there.
            outline[f"the key of the last row {of_table}"] = int(table.keys[-1])
        elif table.id_map:
            outline[f"the remap {of_table}"] = xxh3(bytes_of(table.id_map.ids))
    return outline


def first_difference(old: Outline, new: Outline) -> str | None:
    return next((what for what in old | new if old.get(what) != new.get(what)), None)
