"""Converts embeddings that are in a file into a checkpoint for the server.

A file does not record settings such as pooling, so flags give them. A flag that takes [TABLE=] may
be repeated, and applies to every table unless it names one.
"""

import argparse
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path

from hotrow._packed import CHOICES, FILE_NAME, PackedTable
from hotrow._publish import _storage, add_version
from hotrow._rows import BITS, RowFormat
from hotrow.export import _options, _sources, local_path, write
from hotrow.export._contents import Contents
from hotrow.export._options import TableOptions
from hotrow.export._sources._reading import Request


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


def _norm(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+([eE]-?[0-9]+)?", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)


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

    def by_word(option: str, value: str, meaning: str) -> None:
        words = CHOICES[option]
        by_table(_options.flag_of(option), value, _one_of(*words), f"{', '.join(words)}; {meaning}")

    parser.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="source",
        help="a Parquet, NumPy, Keras, word2vec, GloVe, torch.save or safetensors file, or the "
        "folder of a distributed checkpoint or of Parquet parts",
    )
    parser.add_argument("output", help="a folder, or a .safetensors file")
    parser.add_argument("--tables", type=_names, metavar="A,B", help="the tables to export (all)")
    by_table("--features", "A,B", _names, "the inputs that look it up (its name)")
    by_word("pooling", "MODE", "a state dict needs it")
    by_word("weights", "USE", "a state dict needs it for weighted requests")
    by_word("unknown_ids", "USE", "what an id that the table lacks gets")
    by_word("precision", "TYPE", "what the server converts the rows to")
    by_table("--padding-id", "ID", _id, "a bag's padding_idx")
    by_table("--max-norm", "NORM", _norm, "a module's max_norm, which is applied to the rows")
    by_table("--stored", "PRECISION:DIM", _row_format, "what a quantised table's bytes are")
    by_table("--ids", "KEY", str, "the column, array or tensor that has the id of each row")
    parser.add_argument(
        "--vectors",
        type=_names,
        default=[],
        metavar="A,B",
        help="the Parquet column of lists, or the column of each dimension",
    )
    parser.add_argument(
        "--from",
        dest="root",
        default="",
        metavar="KEY",
        help="the part of a training checkpoint that is the model, such as its EMA copy",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="KEY",
        help="a tensor, module, column or metadata key that has no bearing on lookups",
    )
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument("--name", help="the model's name in the config (that of the output)")
    destination.add_argument(
        "--publish", action="store_true", help="add the next version to the output folder"
    )
    return parser


def _request(flags: argparse.Namespace) -> Request:
    stated = _options.by_table({each.name: vars(flags)[each.name] for each in fields(TableOptions)})
    return Request(flags.tables, stated, flags.ignore, flags.root, flags.vectors)


def _check_output(flags: argparse.Namespace) -> None:
    """Refuses an output that is a source, as the last one is if the output has been forgotten."""
    output = Path(flags.output)
    if output.is_file() and output.suffix != ".safetensors":
        raise ValueError(f"the output comes last, and {output} is a file and not a folder")
    checkpoint = output if output.suffix == ".safetensors" else output / FILE_NAME
    for source in flags.sources:
        for each in (source, source / FILE_NAME):
            if checkpoint.exists() and each.exists() and checkpoint.samefile(each):
                raise ValueError(f"the output would replace its source, {each}")


def _summary(table: PackedTable) -> str:
    return (
        f"{table.name}: {table.rows.count} x {table.rows.format.dim} {table.rows.format.precision}"
        + (f", served as {table.precision}" if table.precision else "")
        + f", pooling {table.pooling}, features {','.join(table.inputs)}"
        + (f", id_map {table.id_map.kind}" if table.id_map else "")
    )


def main(arguments: Sequence[str] | None = None) -> int:
    flags = _parser().parse_intermixed_args(arguments)
    try:
        place = _storage.locate(flags.output) if flags.publish else local_path(flags.output)
        _check_output(flags)
        found = _sources.read(flags.sources, _request(flags))
        tables = found.tables
        if flags.publish:
            version = add_version(Contents(tables), flags.output)
            outcome = f"Published version {version} in {place}"
        else:
            outcome = f"Wrote {write(Contents(tables), Path(flags.output), flags.name)}"
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"hotrow.export: {error}", file=sys.stderr)
        return 1
    print(*map(_summary, tables), *found.notes, sep="\n")
    if found.left_out:
        flag = shlex.quote(f"{found.left_out[0]}=none")
        print(
            f"Not exported: {', '.join(map(repr, found.left_out))}; to add one that is a table, "
            f"give its pooling, as in --pooling {flag}"
        )
    print(outcome)
    return 0


if __name__ == "__main__":
    sys.exit(main())
