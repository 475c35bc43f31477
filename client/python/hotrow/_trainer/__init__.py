"""Keeps a folder of versions in step with a model that is being trained.

What a delta cannot change is compared as a whole (_outline), and the rest row by row (_ledger). The
differences are divided among deltas (_changes), which go to the end of one version's log (_tip).
"""

import logging
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hotrow._arrays import Array
from hotrow._client import Client
from hotrow._packed import ExportError
from hotrow._publish import _storage, add_version
from hotrow._trainer._changes import Change, deletes_in, in_deltas, updates_in
from hotrow._trainer._ledger import InexactError, Ledger, read_changes
from hotrow._trainer._outline import Outline, first_difference, outline_of
from hotrow._trainer._tip import ConflictError as ConflictError
from hotrow._trainer._tip import Tip
from hotrow._verify import verify_ids
from hotrow.export import _options, contents_of
from hotrow.export._contents import Contents
from hotrow.export._options import ByTable

if TYPE_CHECKING:
    from hotrow.export import Exportable

_log = logging.getLogger("hotrow")


class Published(NamedTuple):
    """What a server must have to give the model's answers, as `Client.wait_for` takes it."""

    version: int
    delta: int


@dataclass
class _Version:
    """What has been published of the publisher's latest version."""

    tip: Tip
    outline: Outline
    ledgers: dict[str, Ledger]
    last_sent: dict[str, list[Array]] = field(default_factory=dict)  # Ids, by table.

    @property
    def published(self) -> Published:
        return Published(self.tip.version, self.tip.delta)


class Publisher:
    """Publishes whatever has changed in a model, as deltas where it can.

    Call its methods between training steps, and from one thread at a time.

    Attributes:
        model: It may be replaced, as by a newly quantised copy.
    """

    def __init__(
        self,
        model: "Exportable",
        folder: str | os.PathLike[str],
        *,
        example: object = None,
        exclude: Collection[str] = (),
        precision: ByTable = None,
        unknown_ids: ByTable = None,
        max_delta_bytes: int = 64 << 20,
    ) -> None:
        """Nothing is read or written until the first call of `publish`.

        Args:
            model: What `export` takes. It is never changed.
            folder: The folder of versions, or a bucket's URL.
            example: What `forward` takes, as for `export`. The versions can then score.
            exclude: As for `export`. So are `precision` and `unknown_ids`.
            max_delta_bytes: The most bytes of ids and rows that one delta has.
        """
        if not isinstance(max_delta_bytes, int) or max_delta_bytes < 1:
            raise ValueError(f"max_delta_bytes must be a positive integer, not {max_delta_bytes!r}")
        _storage.locate(folder)  # A wrong URL is refused now, and not after hours of training.
        self.model = model
        self._folder = folder
        self._example = example
        self._exclude = exclude
        self._stated = _options.from_arguments(precision=precision, unknown_ids=unknown_ids)
        self._max_delta_bytes = max_delta_bytes
        self._version: _Version | None = None

    def publish(self) -> Published:
        """Publishes the changed rows, new keys and evicted keys, if there are any.

        The first call publishes a version, and so does one after a change that no delta can make.
        If a call fails, the next one publishes all that it may have left out.

        Raises:
            ConflictError: Someone else has added to the folder, or withdrawn from it.
            ExportError: The server would not give the model's answers. Nothing has been published.
        """
        if (version := self._version) is None:
            return self.publish_version()
        version.tip.check()
        contents = self._contents()
        if what := first_difference(version.outline, outline_of(contents)):
            return self._add_version(contents, f"{what} has changed")
        changed = {}
        for table in contents.tables:
            ledger = version.ledgers[table.name] = version.ledgers[table.name].following(table)
            try:
                changed[table.name] = ledger.find_changed(table)
            except InexactError as error:
                return self._add_version(contents, str(error))
        if contents.layers:
            from hotrow.export import _file_check  # It imports torch.

            _file_check.check_hooks(contents.layers)
        self._add_deltas(version, contents, changed)
        return version.published

    def publish_version(self) -> Published:
        """Publishes the whole model as the newest version, whatever the folder holds."""
        return self._add_version(self._contents(), "it is the whole model")

    def verify(self, client: Client) -> int:
        """Does what `hotrow.verify` does, and checks each id that was last changed or evicted."""
        sent = self._version.last_sent if self._version else {}
        ids = {name: np.concatenate(parts) for name, parts in sent.items()}
        return verify_ids(self.model, client, [], self._example, self._exclude, ids)

    def _contents(self) -> Contents:
        return contents_of(self.model, self._example, self._exclude, self._stated)

    def _add_version(self, contents: Contents, reason: str) -> Published:
        ledgers = {table.name: Ledger.blank(table) for table in contents.tables}
        tables = [ledgers[table.name].recording(table) for table in contents.tables]
        # A version may appear although this fails, and deltas to the old one would then be unseen.
        previous, self._version = self._version, None
        try:
            number = add_version(replace(contents, tables=tables), self._folder)
        except ExportError:
            self._version = previous
            raise
        self._version = _Version(Tip(self._folder, number), outline_of(contents), ledgers)
        _log.info("published version %d: %s", number, reason)
        return self._version.published

    def _add_deltas(
        self, version: _Version, contents: Contents, changed: Mapping[str, Array]
    ) -> None:
        ledgers = version.ledgers
        # Deletes come first, so that a server has their memory for the new keys.
        changes = chain(
            [Change(table, ledgers[table.name].evicted) for table in contents.tables],
            *(read_changes(table, changed[table.name]) for table in contents.tables),
        )
        sent: dict[str, list[Array]] = {}
        for delta in in_deltas(changes, self._max_delta_bytes):
            updates, deletes = updates_in(delta), deletes_in(delta)
            for change in delta:
                ledgers[change.table.name].before_sending(change)
            version.tip.append(updates, deletes)
            for change in delta:
                ledgers[change.table.name] = ledgers[change.table.name].after_sending(change)
                sent.setdefault(change.table.name, []).append(change.ids)
            version.last_sent = sent
            _log.info(
                "published version %d, delta %d: %d rows, %d deletes",
                *version.published,
                sum(len(ids) for ids, _ in updates.values()),
                sum(map(len, deletes.values())),
            )
