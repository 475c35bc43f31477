"""The choice of a served version, which all the stand-ins of one model share."""

import weakref
from collections import OrderedDict
from typing import TYPE_CHECKING

from hotrow import _reloads
from hotrow._client import Client
from hotrow._protocol import Model

if TYPE_CHECKING:
    from hotrow._remote._stand_in import StandIn

# A version's number and its id. Either is 0 if any will do.
Pins = tuple[int, int]

# More calls of one model than are ever in progress at once.
_REMEMBERED_CALLS = 4096


class SharedVersion:
    """The rules by which a model's stand-ins choose their version, and move to another together.

    Attributes:
        is_chosen_by_state: Whether loading a state dict moves them.
        is_saved: Whether their state dicts record the version.
        awaits_state: Whether nothing has yet shown which version suits the model, so that there can
            be no lookup until a state dict has.
    """

    def __init__(self, client: Client, follows_latest: bool, version: int = 0) -> None:
        if not isinstance(client, Client):
            raise TypeError(f"a stand-in needs a hotrow.Client, not {type(client).__name__}")
        self.client = client
        self.follows_latest = follows_latest
        self.is_chosen_by_state = not (
            follows_latest or version or client.model_version or client.model_id
        )
        self.is_saved = False
        self.awaits_state = False
        self.stand_ins: weakref.WeakSet[StandIn] = weakref.WeakSet()
        self._pins_of_calls: OrderedDict[int, Pins] = OrderedDict()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"stand_ins": None, "_pins_of_calls": OrderedDict()}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, stand_ins=weakref.WeakSet())  # Each copied stand-in adds itself.

    def loaded_versions(self, name: str = "") -> list[int]:
        """Returns the versions' numbers. One is there twice if replicas give it different ids."""
        versions = _reloads.versions_on_all_replicas(self.client, name)
        return sorted(number for number, _ in _reloads.weights_of(versions))

    def keeps_to(self, model: Model) -> bool:
        """Returns False if the stand-ins follow the latest, or their client pins another model."""
        return (
            not self.follows_latest
            and self.client.model_version in (0, model.version)
            and self.client.model_id in (0, model.id)
        )

    def pins(self, kept: Model, call: int) -> Pins:
        """Returns what a lookup must pin. `call` numbers a call of the whole model, or is 0."""
        if self.keeps_to(kept):
            return kept.version, kept.id
        return self._pins_of_calls.get(call, (self.client.model_version, self.client.model_id))

    def note_answer(self, model: Model, call: int) -> None:
        """Keeps the rest of a call to the version that answered its first lookup."""
        if call:
            self._pins_of_calls[call] = model.version, model.id
            if len(self._pins_of_calls) > _REMEMBERED_CALLS:
                self._pins_of_calls.popitem(last=False)

    def move_to(self, model: Model) -> None:
        """Moves every stand-in, or raises a ValueError and moves none."""
        bindings = {each: each._lookup.bind(model) for each in self.stand_ins}
        self.awaits_state = False
        for stand_in, binding in bindings.items():
            stand_in._keep_to(binding)
