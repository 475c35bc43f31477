"""Appends to a version's log of deltas. tables/updates/log_view.h has the rules for reading it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hotrow import _files, _safetensors
from hotrow._publish import _digest, _folder
from hotrow._safetensors import StreamedTensor

_SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Position:
    """A version's state after a delta. `history` is a digest of its base and its deltas so far."""

    delta: int
    history: int

    def then(self, number: int, digest: int) -> "Position":
        return Position(number, _digest.combine(self.history, digest))


@dataclass(frozen=True)
class Seal:
    """The metadata that ties a delta to its bytes and to its place in the log."""

    number: int
    parent: Position
    digest: int

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Returns None for a delta that was made by hand. Raises if the file is cut short."""
        metadata = _safetensors.read_header(path).get(_safetensors.METADATA) or {}
        if "hotrow.digest" not in metadata:
            return None
        parent = Position(int(metadata["hotrow.follows"]), int(metadata["hotrow.history"], 16))
        return cls(int(metadata["hotrow.number"]), parent, int(metadata["hotrow.digest"], 16))

    def metadata(self) -> dict[str, str]:
        """Each value has a fixed width, so that a seal can be replaced in a written file."""
        return {
            "hotrow.digest": _digest.as_text(self.digest),
            "hotrow.number": f"{self.number:020}",
            "hotrow.follows": f"{self.parent.delta:020}",
            "hotrow.history": _digest.as_text(self.parent.history),
        }

    def written_over(self, block: bytes) -> bytes:
        """Returns the first block of a delta's file, with this as its seal."""
        for key, value in self.metadata().items():
            block = re.sub(f'(?<="{key}":")[0-9a-f]+'.encode(), value.encode(), block, count=1)
        return block


class Log:
    """One look at a version's log."""

    def __init__(self, version: Path) -> None:
        # In this order, neither a writer nor a fold can make a delta seem to be missing.
        marks = _folder.numbered(version, _folder.LAST_DELTA)
        self._version = version
        self._deltas = _folder.numbered(version / "deltas", suffix=_SUFFIX)
        self._snapshots = _folder.numbered(version / "snapshots")
        self.last = max([0, *marks, *self._deltas, *self._snapshots])
        self._anchor = self._newest_snapshot()

    def end(self) -> Position:
        """Returns the position that the next delta follows, or raises if no server can reach it.

        Deltas that have been removed from the end are passed over, which withdraws them for good.
        """
        floor = self._anchor.delta if self._anchor else 0
        if (unusable := max(self._snapshots, default=0)) > max([floor, *self._deltas]):
            raise ValueError(f"{self._version / 'snapshots' / str(unusable)} is not whole")
        number = max([floor, *self._deltas])
        has_gap = any(each not in self._deltas for each in range(floor + 1, number))
        end = None
        by_hand: list[int] = []  # The deltas after the last one that is sealed, the latest first.
        while number > floor and (has_gap or end is None):
            if seal := Seal.read(self._path(number)):
                if seal.number != number or seal.parent.delta >= number:
                    raise ValueError(f"{self._path(number)} was published as delta {seal.number}")
                end = end or seal.parent.then(number, seal.digest)
            elif end is None:
                by_hand.append(number)
            number = seal.parent.delta if seal else number - 1
        end = end or self._anchor or Position(0, _folder.model_id(self._version))
        for number in reversed(by_hand):
            end = end.then(number, _digest.of_file(self._path(number)))
        return end

    def passes_through(self, position: Position) -> bool:
        """Returns whether the log is seen to lead on from a delta that was just added."""
        is_folded = self._anchor is not None and self._anchor.delta >= position.delta
        if self._anchor == position or (self.last == position.delta and not is_folded):
            return True
        with suppress(ValueError, FileNotFoundError):
            seal = Seal.read(self._path(position.delta + 1))
            return seal.parent == position if seal else not is_folded
        return False

    def _path(self, number: int) -> Path:
        # A listing can miss a file that is added meanwhile, and yet have a later one.
        path = self._version / "deltas" / self._deltas.get(number, f"{number}{_SUFFIX}")
        if not path.exists():
            raise FileNotFoundError(
                f"{path} is missing, so no server can apply a later delta; put it back, remove "
                "the later ones too, or publish a new version"
            )
        return path

    def _newest_snapshot(self) -> Position | None:
        for number in sorted(self._snapshots, reverse=True):
            with suppress(ValueError, FileNotFoundError):
                folder = self._version / "snapshots" / self._snapshots[number]
                if folded := (_folder.read_manifest(folder) or {}).get("snapshot"):
                    return Position(folded["delta"], int(folded["history"], 16))
        return None


def append(version: Path, tensors: Sequence[StreamedTensor]) -> int:
    """Publishes a delta, and returns its number."""
    deltas = version / "deltas"
    if not deltas.is_dir():
        deltas.mkdir(exist_ok=True)
        _files.sync(version)
    blank = Seal(0, Position(0, 0), 0)
    digest = _digest.FileDigest()
    with _files.staged(deltas, Path.touch) as path, path.open("r+b") as file:
        file.writelines(digest.tee(_safetensors.encode(tensors, blank.metadata())))
        file.seek(0)
        first_block = file.read(_digest.BLOCK_BYTES)
        while True:
            number, parent = _next_place(version)
            unsigned = Seal(number, parent, 0).written_over(first_block)
            seal = Seal(
                number, parent, _digest.with_first_block(digest.value, first_block, unsigned)
            )
            file.seek(0)
            file.write(seal.written_over(first_block))
            file.flush()
            os.fsync(file.fileno())
            with suppress(FileExistsError):
                os.link(path, deltas / f"{number}{_SUFFIX}")
                break
    _files.sync(deltas)
    _folder.raise_mark(version, _folder.LAST_DELTA, number)
    # While this writer was paused, the number may have been used, folded and freed again.
    if Log(version).passes_through(parent.then(number, seal.digest)):
        return number
    return append(version, tensors)


def _next_place(version: Path) -> tuple[int, Position]:
    """Returns the number of the next delta, and the position that it follows."""
    try:
        log = Log(version)
        return log.last + 1, log.end()
    except FileNotFoundError:  # A fold may have removed a delta during the look.
        log = Log(version)
        return log.last + 1, log.end()
