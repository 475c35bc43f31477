"""What every stand-in does: it has a lookup, can be copied, and follows the state dicts it sees."""

import struct
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from hotrow import _reloads
from hotrow._packed import PackedTable
from hotrow._protocol import Model
from hotrow._remote import _handles, _version_match
from hotrow._remote._binding import Binding
from hotrow._remote._features import LocalFeature
from hotrow._remote._lookup import Lookup, no_version_has
from hotrow._remote._shared_version import SharedVersion

# In a stand-in's state dict: the number and the id of its version, or zeros if it has none yet.
# They are stored as bytes, which survive a conversion of all tensors to one type.
VERSION_KEY = "hotrow_version"
_VERSION = struct.Struct("<QQ")

# Added to the state that is being loaded, for each stand-in whose part of it has been followed.
_FOLLOWED_KEY = "_hotrow_followed"

# Returns what takes the place of a part of the local model in the copy that has stand-ins.
Copy = Callable[[Any], Any]


class StandIn(torch.nn.Module):
    """A module whose tables are on a server."""

    # The attributes in which the local module has its tables.
    _TABLE_ATTRIBUTES: ClassVar[tuple[str, ...]] = ()

    def _connect(self, lookup: Lookup) -> None:
        self._lookup = lookup
        # It is not a buffer, so it stays on the CPU, and out of the state dict.
        self._handle = _handles.make(lookup)
        lookup.version.stand_ins.add(self)

    def _keep_to(self, binding: Binding) -> None:
        self._lookup.keep_to(binding)
        _handles.update(self._handle, self._lookup)

    def _tables_of_state(self, state: Mapping[str, Any]) -> list[PackedTable]:
        """Returns the tables that the local module's state dict has values for."""
        raise NotImplementedError

    @property
    def model_version(self) -> int:
        """The version that this module last used."""
        return self._lookup.latest.model.version

    @property
    def hotrow_version(self) -> torch.Tensor:
        """Its entry in a state dict. A distributed checkpoint needs an attribute for each key."""
        model = self._lookup.kept.model
        pins = (0, 0) if self._lookup.version.awaits_state else (model.version, model.id)
        return torch.tensor(list(_VERSION.pack(*pins)), dtype=torch.uint8, device="cpu")

    def extra_repr(self) -> str:
        features = [feature.key for feature in self._lookup.features]
        return f"target={self._lookup.version.client.target!r}, features={features}"

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        if name in self._TABLE_ATTRIBUTES:
            raise AttributeError(
                f"{type(self).__name__} has no {name}, because its rows are on the server; call "
                "it to look them up, or keep the module local with hotrow.remote's exclude="
            )
        return super().__getattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handle": None, "_compiled_call_impl": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._connect(self._lookup)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:  # noqa: ANN401
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._lookup.version.is_saved:
            destination[prefix + VERSION_KEY] = self.hotrow_version

    def _load_from_state_dict(
        self,
        state: MutableMapping[str, Any],
        prefix: str,
        *_: Any,  # noqa: ANN401
    ) -> None:
        follow_state(self, state, prefix)


@dataclass(frozen=True)
class Replacement:
    """A local embedding module, and the stand-in that can take its place.

    Attributes:
        module: The module that has the tables, without any feature processor.
        make: Makes the stand-in.
        has_key_maps: Whether the stand-in has its own copy of the tables' keys.
    """

    module: torch.nn.Module
    features: Sequence[LocalFeature]
    make: Callable[[Lookup, Copy], StandIn]
    has_key_maps: bool = False


def follow_state(
    module: torch.nn.Module, state: MutableMapping[str, Any], prefix: str, *_: object
) -> None:
    """Moves the stand-ins in `module` to the version that suits a state dict, or raises.

    As a hook of the modules around them, it sees all of their tables at once, before any parameter
    has been overwritten. The tables are not kept.
    """
    evidence: dict[SharedVersion, _Evidence] = {}
    for path, each in module.named_modules(prefix=prefix[:-1], remove_duplicate=False):
        if not isinstance(each, StandIn) or not each._lookup.version.is_chosen_by_state:
            continue
        start = f"{path}." if path else ""
        own = {key[len(start) :]: value for key, value in state.items() if key.startswith(start)}
        if _FOLLOWED_KEY not in own:
            found = evidence.setdefault(each._lookup.version, _Evidence(each._lookup.kept.model))
            found.add(each, own, start)
    has_dense_layers = any(prefix + name in state for name, _ in module.named_parameters())
    for version, found in evidence.items():
        if found:
            state.update({start + _FOLLOWED_KEY: True for start in found.prefixes})
            if (model := found.version_in(version)) is not found.current or version.awaits_state:
                version.move_to(model)
        elif has_dense_layers and version.is_saved:
            _check_has_one_version(version.loaded_versions(found.current.name))


def _check_has_one_version(numbers: Sequence[int]) -> None:
    if len(numbers) > 1:
        raise ValueError(
            f"this state dict has neither tables nor a {VERSION_KEY}, so it does not say which of "
            f"the server's versions {numbers} it suits; name one with the client's model_version"
        )


class _Evidence:
    """What a state dict says about the version that it suits. It is false if that is nothing."""

    def __init__(self, current: Model) -> None:
        self.current = current
        self.prefixes: list[str] = []
        self._samples: dict[StandIn, list[_version_match.Sample]] = {}
        self._recorded: set[tuple[int, ...]] = set()

    def __bool__(self) -> bool:
        return bool(self._samples or self._recorded)

    def add(self, stand_in: StandIn, state: Mapping[str, Any], prefix: str) -> None:
        """Takes a stand-in's part of the state dict, whose keys have lost their `prefix`."""
        self.prefixes.append(prefix)
        if tables := stand_in._tables_of_state(state):
            self._samples[stand_in] = _version_match.samples_of(tables, stand_in._lookup.features)
        recorded = state.get(VERSION_KEY)
        if recorded is not None and not recorded.is_meta and recorded.any():
            self._recorded.add(_VERSION.unpack(bytes(map(round, recorded.tolist()))))

    @_reloads.restart_if_model_changes
    def version_in(self, shared: SharedVersion) -> Model:
        client, current = shared.client, self.current
        if self._samples:
            samples = [sample for each in self._samples.values() for sample in each]
            # Some tables may be the same in two versions that the others tell apart.
            is_partial = len(self._samples) < len(shared.stand_ins)
            origin = _version_match.find(samples, client, current.name, current.id * is_partial)
            if origin is None:
                raise no_version_has("state dict")
            return origin
        if len(self._recorded) > 1:
            raise ValueError("the parts of this state dict were saved with different versions")
        for version, model_id in self._recorded - {(current.version, current.id)}:
            try:
                # The same weights may have another number on another server.
                pins = (0, model_id) if model_id else (version, 0)
                return _reloads.find_on_any_replica(client, current.name, *pins)
            except LookupError:
                raise ValueError(
                    f"this state dict was saved with version {version}, whose id is "
                    f"{model_id:016x}, and the server does not have those weights; name a version "
                    "that suits it with the client's model_version"
                ) from None
        return current
