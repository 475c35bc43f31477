"""Appends to a version's log of deltas. tables/updates/log_view.h has the rules for reading it."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

from hotrow import _safetensors
from hotrow._publish import _digest, _folder, _storage
from hotrow._publish._storage import Location
from hotrow._safetensors import StreamedTensor

_SUFFIX = ".safetensors"
_RESTORE_OR_WITHDRAW = "restore the files, or pass withdraw=True to give up their rows for good"


class BrokenLogError(ValueError):
    """A version's deltas do not lead from its base or its newest snapshot to the last of them."""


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
    model_id: int = 0

    @classmethod
    def read(cls, path: Location) -> Self | None:
        """Returns None for a delta that was made by hand. Raises if the file is cut short."""
        metadata = _safetensors.read_header(path).get(_safetensors.METADATA) or {}
        if "hotrow.digest" not in metadata:
            return None
        parent = Position(int(metadata["hotrow.follows"]), int(metadata["hotrow.history"], 16))
        digest, model_id = (
            int(metadata.get(f"hotrow.{key}", "0"), 16) for key in ("digest", "model_id")
        )
        return cls(int(metadata["hotrow.number"]), parent, digest, model_id)

    @property
    def position(self) -> Position:
        """The version's state after this delta."""
        return self.parent.then(self.number, self.digest)

    def metadata(self) -> dict[str, str]:
        """Each value has a fixed width, so that a seal can be replaced in a written file."""
        return {
            "hotrow.digest": _digest.as_text(self.digest),
            "hotrow.model_id": _digest.as_text(self.model_id),
            "hotrow.number": f"{self.number:020}",
            "hotrow.follows": f"{self.parent.delta:020}",
            "hotrow.history": _digest.as_text(self.parent.history),
        }

    def written_over(self, block: bytes) -> bytes:
        """Returns the first block of a delta's file, with this as its seal."""
        for key, value in self.metadata().items():
            block = re.sub(f'(?<="{key}":")[0-9a-f]+'.encode(), value.encode(), block, count=1)
        return block


@lru_cache(maxsize=1 << 16)
def _read_delta(path: Location, number: int, _stamp: tuple[object, ...]) -> Seal | str:
    """Returns a delta's seal, or why it is not whole. One made by hand gets a seal of history 0."""
    try:
        seal = Seal.read(path)
    except ValueError as error:
        return str(error)
    if seal is None:
        return Seal(number, Position(number - 1, 0), _digest.of_file(path))
    if seal.number != number or seal.parent.delta >= number:
        return f"{path} was published as delta {seal.number}"
    return seal


class Log:
    """One look at a version's log. It reads the deltas' seals, and trusts their bytes to match."""

    def __init__(self, version: Location) -> None:
        # In this order, neither a writer nor a fold can make a delta seem to be missing.
        marks = _folder.numbered(version, _folder.LAST_DELTA)
        self._version = version
        self._deltas = _folder.numbered(version / "deltas", suffix=_SUFFIX)
        self._snapshots = _folder.numbered(version / "snapshots")
        self.last = max([0, *marks, *self._deltas, *self._snapshots])
        # A network file system may give an old listing, which must not withdraw a delta.
        number = max([0, *self._deltas, *self._snapshots]) + 1
        while number <= self.last and (path := self._path_of(number)).is_file():
            self._deltas[number] = path
            number += 1
        self.model_id = self._find_model_id()

    def positions(self) -> list[Position]:
        """Returns the anchor and each position after it, or raises if no server can reach the end.

        Deltas that have been removed from the end are passed over, which withdraws them for good.
        """
        base = Position(0, self.model_id)
        for anchor in [*self._snapshot_positions(), base]:
            later = sorted(number for number in self._deltas if number > anchor.delta)
            deltas = _storage.read_each(self._version, self.delta, later)
            seals = [seal for seal in deltas if isinstance(seal, Seal)]
            # A snapshot does not count if one of its deltas was withdrawn while it was folded.
            if all(seal.parent.delta >= anchor.delta for seal in seals):
                break
        following = defaultdict(list)
        for seal in seals:
            following[seal.parent.delta].append(seal)
        positions = [anchor]
        while True:
            at = positions[-1]
            fitting = [
                each for each in following[at.delta] if each.parent.history in (0, at.history)
            ]
            if not fitting:
                break
            positions.append(at.then(fitting[-1].number, fitting[-1].digest))
        if at.delta < max([0, *self._deltas, *self._snapshots]):
            reason = self.delta(at.delta + 1)
            if isinstance(reason, Seal):
                reason = (
                    f"delta {reason.number} was written for other weights, or after other deltas"
                )
            raise BrokenLogError(
                f"{self._version}: {reason}, so no server could apply another delta; restore the "
                "files, remove that delta and all later deltas and snapshots, or publish a version"
            )
        return positions

    def delta(self, number: int) -> Seal | str:
        path = self._path_of(number)
        try:
            info = path.stat()
            stamp = info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino
            return _read_delta(path, number, stamp)
        except FileNotFoundError:
            return f"delta {number} is missing"

    def _path_of(self, number: int) -> Location:
        return self._deltas.get(number) or self._version / f"deltas/{number}{_SUFFIX}"

    def _snapshot_positions(self) -> list[Position]:
        """Returns those of this model's snapshots that seem whole, the newest first."""
        return [
            Position(number, int(folded["history"], 16))
            for number, folded in self._read_snapshots()
            if folded["delta"] == number and int(folded["model_id"], 16) == self.model_id
        ]

    def _read_snapshots(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number in sorted(self._snapshots, reverse=True):
            with suppress(ValueError, FileNotFoundError):
                if folded := (_folder.read_manifest(self._snapshots[number]) or {}).get("snapshot"):
                    yield number, folded

    def _find_model_id(self) -> int:
        """A version with no manifest is read only if it has changed since the last delta."""
        if manifest := _folder.read_manifest(self._version):
            return _folder.listed_id(manifest)
        last = self.delta(max(self._deltas, default=0))
        if isinstance(last, Seal) and last.model_id:
            with suppress(FileNotFoundError):
                written = self._deltas[last.number].stat().st_mtime_ns
                if all(
                    path.stat().st_ctime_ns < written for path in _folder.base_files(self._version)
                ):
                    return last.model_id
        return _folder.model_id(self._version)


def append(
    version: Location,
    tensors: Sequence[StreamedTensor],
    withdraw: bool,
    before_claim: Callable[[Seal], None],
) -> int:
    """Publishes a delta, and returns its number.

    `before_claim` is called before each attempt to take a number, and may raise to give up.
    """
    deltas = version / "deltas"
    # The folder is looked for twice, since another writer may have just made it and the mark.
    may_be_lost = not withdraw and not deltas.is_dir()
    if may_be_lost and _folder.numbered(version, _folder.LAST_DELTA) and not deltas.is_dir():
        raise BrokenLogError(f"{deltas} is missing; {_RESTORE_OR_WITHDRAW}")
    blank = Seal(0, Position(0, 0), 0)
    digest = _digest.FileDigest()
    size = sum(tensor.shape[0] * tensor.row_bytes for tensor in tensors)
    with _storage.draft_file(deltas, size) as draft, draft.path.open("r+b") as file:
        file.writelines(digest.tee(_safetensors.encode(tensors, blank.metadata())))
        file.seek(0)
        first_block = file.read(_digest.BLOCK_BYTES)
        while True:
            seal = _next_seal(version, withdraw)
            unsigned = seal.written_over(first_block)
            seal = replace(
                seal, digest=_digest.with_first_block(digest.value, first_block, unsigned)
            )
            file.seek(0)
            file.write(seal.written_over(first_block))
            file.flush()
            before_claim(seal)
            if draft.claim(f"{seal.number}{_SUFFIX}"):
                break
    if not withdraw and seal.parent.delta + 1 < seal.number:
        message = f"delta {seal.number - 1} of {version} had been removed, and is now withdrawn"
        logging.getLogger("hotrow").warning(message)
    is_new = max(_folder.numbered(version, _folder.LAST_DELTA), default=0) < seal.number
    _folder.raise_mark(version, _folder.LAST_DELTA, seal.number)
    if is_new or _is_built_upon(version, seal):
        return seal.number
    return append(version, tensors, withdraw, before_claim)


def _next_seal(version: Location, withdraw: bool) -> Seal:
    """Returns the seal for the next delta, without its digest."""
    log, positions = look(version)
    end = positions[-1]
    if not withdraw and log.last > end.delta + 1:
        missing = f"deltas {end.delta + 1} to {log.last} are missing"
        raise BrokenLogError(f"{version}: {missing}; {_RESTORE_OR_WITHDRAW}")
    return Seal(log.last + 1, end, 0, log.model_id)


def _is_built_upon(version: Location, seal: Seal) -> bool:
    """Returns whether a later delta or a snapshot shows that this delta is part of the log.

    If not, its number may have been used and removed while its writer was paused.
    """
    _, positions = look(version)
    return seal.position == positions[0] or seal.position in positions[:-1]


def look(version: Location) -> tuple[Log, list[Position]]:
    # A listing can miss a delta that is added meanwhile, and a fold may remove one that it has.
    for _ in range(2):
        with suppress(BrokenLogError):
            return (log := Log(version)), log.positions()
    return (log := Log(version)), log.positions()
