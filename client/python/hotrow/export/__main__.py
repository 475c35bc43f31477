"""Exports the embedding tables of a saved state dict.

A state dict has no feature names, pooling or weighting, so flags give them. Each may be repeated,
and applies to every table unless it starts with TABLE=.
"""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hotrow._packed import ExportError, Table
from hotrow._publish import _storage, add_version
from hotrow._rows import BITS, RowFormat
from hotrow.export import local_path, write
from hotrow.export._contents import Contents

_SETTINGS = ("features", "pooling", "weights", "padding_id", "unknown_ids", "stored")


def _one_of(*words: str) -> Callable[[str], str]:
    def parse(word: str) -> str:
        if word not in words:
            raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(words)}")
        return word

    return parse


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _id(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an id from 0")
    return int(text)


def _row_format(text: str) -> RowFormat:
    if not (match := re.fullmatch(r"(\w+):([0-9]+)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a precision and a dim, as in int4:128")
    return RowFormat(_one_of(*BITS)(match[1]), int(match[2]))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m hotrow.export", description=__doc__)

    def by_table(flag: str, value: str, parse: Callable[[str], object], meaning: str) -> None:
        def pair(text: str) -> tuple[str, object]:
            table, _, setting = text.rpartition("=")
            return table, parse(setting)

        parser.add_argument(
            flag, action="append", type=pair, default=[], metavar=f"[TABLE=]{value}", help=meaning
        )

    parser.add_argument(
        "source",
        type=Path,
        help="a torch.save or safetensors file, or a distributed checkpoint's folder",
    )
    parser.add_argument("output", help="a folder, or a .safetensors file")
    parser.add_argument("--tables", type=_names, metavar="A,B", help="the tables to export (all)")
    by_table("--features", "A,B", _names, "the inputs that look it up (its name)")
    by_table(
        "--pooling",
        "MODE",
        _one_of("sum", "mean", "none"),
        "sum, mean or none; a state dict needs it",
    )
    uses = _one_of("optional", "required", "ignored")
    by_table("--weights", "USE", uses, "optional, required or ignored; weighted requests need it")
    by_table("--padding-id", "ID", _id, "a bag's padding_idx")
    substitutes = _one_of("error", "zero", "first_row", "last_row")
    by_table("--unknown-ids", "USE", substitutes, "error, zero, first_row or last_row")
    by_table("--stored", "PRECISION:DIM", _row_format, "what a quantised table's bytes are")
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="KEY",
        help="a tensor, module or metadata key that has no bearing on lookups",
    )
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument("--name", help="the model's name in the config (that of the output)")
    destination.add_argument(
        "--publish", action="store_true", help="add the next version to the output folder"
    )
    return parser


def _read_tables(flags: argparse.Namespace) -> tuple[list[Table], list[str]]:
    """Returns the tables, and the keys of the matrices that are left out."""
    try:
        from hotrow.export import _saved, _state_dict
    except ModuleNotFoundError as error:
        raise ExportError(f"{error}; install hotrow[export]") from error

    given: dict[str, dict[str, Any]] = {}
    for key in _SETTINGS:
        for table, value in vars(flags)[key]:
            given.setdefault(table, {})[key] = value
    stated = {table: _state_dict.TableOptions(**settings) for table, settings in given.items()}
    state = _saved.open_state(flags.source, flags.ignore)
    tables = _state_dict.read_tables(state, flags.tables, stated)
    return tables, _state_dict.other_matrices(state, tables)


def _summary(table: Table) -> str:
    return (
        f"{table.name}: {table.rows.count} x {table.rows.format.dim} {table.rows.format.precision}"
        f", pooling {table.pooling}, features {','.join(table.inputs)}"
        + (f", id_map {table.id_map.kind}" if table.id_map else "")
    )


def main(arguments: Sequence[str] | None = None) -> int:
    flags = _parser().parse_args(arguments)
    try:
        place = _storage.locate(flags.output) if flags.publish else local_path(flags.output)
        tables, left_out = _read_tables(flags)
        if flags.publish:
            version = add_version(Contents(tables), flags.output)
            outcome = f"Published version {version} in {place}"
        else:
            outcome = f"Wrote {write(Contents(tables), Path(flags.output), flags.name)}"
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"hotrow.export: {error}", file=sys.stderr)
        return 1
    print(*map(_summary, tables), sep="\n")
    if left_out:
        print(f"Not exported: {', '.join(map(repr, left_out))}; --tables can name any of them")
    print(outcome)
    return 0


if __name__ == "__main__":
    sys.exit(main())
