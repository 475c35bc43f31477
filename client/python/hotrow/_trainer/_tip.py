"""Appends to a version's log, as long as nobody else has changed the model's folder."""

import os
from collections.abc import Mapping

from hotrow._arrays import Array
from hotrow._publish import add_delta, log_positions, model_id, published_versions
from hotrow._publish._log import BrokenLogError, Position, Seal


class ConflictError(RuntimeError):
    """A model's folder no longer ends with what a Publisher put there."""

    def __str__(self) -> str:
        return f"{super().__str__()}; to replace what is served, call publish_version()"


class Tip:
    """The end of the log of a version that has just been published."""

    def __init__(self, folder: str | os.PathLike[str], version: int) -> None:
        self._folder = folder
        self.version = version
        self.delta = 0  # The last that is known to have been published.
        # Where the log may end: after that delta, or after one whose writing seemed to fail.
        self._ends = {Position(0, model_id(folder, version))}

    def check(self) -> None:
        """Raises a ConflictError unless the newest version is this, and has only these deltas."""
        versions = published_versions(self._folder)
        if self.version not in versions:
            raise ConflictError(f"version {self.version} has been withdrawn")
        if versions[-1] > self.version:
            raise ConflictError(f"another writer has published version {versions[-1]}")
        try:
            self._check_end(log_positions(self._folder, self.version)[-1])
        except BrokenLogError as error:
            raise ConflictError(f"the log of version {self.version} is broken") from error

    def append(
        self, updates: Mapping[str, tuple[Array, Array]], deletes: Mapping[str, Array]
    ) -> None:
        attempts = {}

        def before_claim(seal: Seal) -> None:
            self._check_end(seal.parent)
            self._ends.add(seal.position)
            attempts[seal.number] = seal.position

        number = add_delta(updates, deletes, self._folder, self.version, before_claim=before_claim)
        self.delta, self._ends = number, {attempts[number]}

    def _check_end(self, end: Position) -> None:
        if end in self._ends:
            return
        if end.delta > self.delta:
            raise ConflictError(f"version {self.version} has another writer's delta {end.delta}")
        if end.delta < self.delta:
            raise ConflictError(f"delta {self.delta} of version {self.version} has been withdrawn")
        raise ConflictError(f"version {self.version}, or one of its deltas, has been replaced")
