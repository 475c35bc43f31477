"""Sends a stand-in's batches, and uses only replies from a served model that it has checked."""

import contextlib
import copy
import time
from collections.abc import Callable, Sequence
from functools import partial

import grpc

from hotrow import _reloads
from hotrow._arrays import Array
from hotrow._batch import Batch
from hotrow._channel import MAX_ATTEMPTS, backoff_after
from hotrow._client import RpcError
from hotrow._protocol import DataType, Embeddings, Model
from hotrow._reloads import Identity, ModelChangedError, identity_of
from hotrow._remote._binding import Binding
from hotrow._remote._features import LocalFeature
from hotrow._remote._layout import layout_of
from hotrow._remote._repeats import Runs, without_repeats
from hotrow._remote._shared_version import Pins, SharedVersion

# How many checked fingerprints a stand-in remembers.
_REMEMBERED = 16

# A server may give these for a request that was made for another config.
_REFUSALS = (
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
)

# Returns the tensors to ask a served model for.
_Outputs = Callable[[Binding], Sequence[Sequence[str]]]


class _Checked:
    """The served models whose replies may be used. Threads may share it.

    `bindings` is replaced, never changed. If two threads race, a model is only checked again.
    """

    def __init__(self, first: Binding) -> None:
        self.kept = first  # Its rows suit the dense layers, unless the stand-in follows the latest.
        self.latest = first
        self.bindings = {identity_of(first.model): first}

    def add(self, binding: Binding) -> None:
        kept = list(self.bindings.items())[1 - _REMEMBERED :]
        self.bindings = dict([*kept, (identity_of(binding.model), binding)])


class Lookup:
    """A stand-in's use of the server. Threads may share it.

    It pins the version and the id that it checked, because a retrained model's rows do not suit the
    dense layers around it. It also keeps to its model if the server's default model changes. If the
    version gets other rows, or settings that do not suit it, it raises a ValueError until they are
    put back. It notices new settings by the fingerprint in each reply.

    A batch must have the features in `inputs`. `call` is as for `SharedVersion.pins`.
    """

    def __init__(
        self, features: Sequence[LocalFeature], version: SharedVersion, model: Model
    ) -> None:
        """Raises a ValueError unless `model` suits the features."""
        self.features = tuple(features)
        self.inputs = frozenset(feature.input for feature in features)
        self.version = version
        self.keep_to(Binding.of(features, model))

    @property
    def kept(self) -> Binding:
        return self._checked.kept

    @property
    def latest(self) -> Binding:
        """The binding that it used last."""
        return self._checked.latest

    def bind(self, model: Model) -> Binding:
        """Raises a ValueError unless `model` suits the features, and maps ids as before."""
        binding = Binding.of(self.features, model)
        binding.check_maps_ids_as(self.kept)
        return binding

    def keep_to(self, binding: Binding) -> None:
        self._checked = _Checked(binding)

    def side_by_side(self, batch: Batch, dtype: DataType, call: int) -> Array:
        """Returns a new matrix that has every pooled feature's columns, and a row for each bag."""

        def send(batch: Batch, runs: Runs) -> Array:
            def outputs(binding: Binding) -> Sequence[Sequence[str]]:
                return layout_of(binding.columns, runs.features).outputs

            binding, answer = self._checked_lookup(batch, outputs, dtype, call)
            return layout_of(binding.columns, runs.features).join(answer.tensors, runs.sizes)

        # Runs are known by their inputs' names, which a lone nameless input does not have.
        shorter, runs = (batch, Runs()) if "" in self.inputs else without_repeats(batch)
        try:
            return send(shorter, runs)
        except RpcError as error:
            if not runs.features or error.code != grpc.StatusCode.INVALID_ARGUMENT:
                raise
        # The refusal counts ids, so get one that counts those of the caller's own batch.
        return send(batch, Runs())

    def by_feature(self, batch: Batch, dtype: DataType, call: int) -> list[Array]:
        """Returns a new matrix for each feature."""
        _, answer = self._checked_lookup(
            batch, lambda binding: [[each.name] for each in binding.columns], dtype, call
        )
        return [tensor.values.copy() for tensor in answer.tensors]

    def _checked_lookup(
        self, batch: Batch, outputs: _Outputs, dtype: DataType, call: int
    ) -> tuple[Binding, Embeddings]:
        """Looks up a batch, and returns only a reply from a model that has been checked."""
        checked, client = self._checked, self.version.client
        if self.version.awaits_state:
            raise ValueError(
                "it is not known which version suits this model, since it was not made with the "
                "tables of any; load a published model's state dict, or publish the model, or name "
                "a version with the client's model_version"
            )
        asked, kept = checked.latest, checked.kept
        pins = self.version.pins(kept.model, call)
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                # Calls go to the replicas in turn, so attempts that all made the same number of
                # calls could all start at the same replica. Other threads take turns too, so the
                # last attempts make many calls.
                identity, answer = self._send(asked, pins, batch, outputs, dtype, tries=attempt**2)
                if not (binding := checked.bindings.get(identity)):
                    binding = self._check(_reloads.describe(client, identity), kept)
                    checked.add(binding)
            except ModelChangedError:
                if attempt < MAX_ATTEMPTS:
                    time.sleep(backoff_after(attempt))
            except RpcError as error:
                rebound = self._rebind_after(error, asked.model.name, pins, kept)
                if rebound is None or attempt == MAX_ATTEMPTS:
                    raise
                checked.add(asked := rebound)
            else:
                if binding is asked or binding.columns == asked.columns:
                    _check_takes_weights(binding, batch)
                    checked.latest = binding
                    # A server that had no ids may have been upgraded to one that has them.
                    if not (kept.model.id and self.version.keeps_to(kept.model)):
                        checked.kept = binding
                    self.version.note_answer(binding.model, call)
                    return binding, answer
                asked = binding
        raise ModelChangedError.of(client, asked.model.name)

    def _send(
        self,
        asked: Binding,
        pins: Pins,
        batch: Batch,
        outputs: _Outputs,
        dtype: DataType,
        tries: int,
    ) -> tuple[Identity, Embeddings]:
        """Sends a batch until a checked model answers. The last try's outcome always counts."""
        if batch.features == ("",):  # A module that has no name for its input uses the server's.
            batch = copy.copy(batch)
            batch.features = (asked.features[0].input,)
        lookup = partial(
            self.version.client.lookup,
            batch,
            outputs=outputs(asked),
            dtype=dtype,
            model=asked.model.name,
            model_version=pins[0],
            model_id=pins[1],
        )
        while True:
            tries -= 1
            try:
                answer = _reloads.on_any_replica(lookup)
            except RpcError as error:
                if not tries or error.code not in _REFUSALS:
                    raise
            else:
                identity = asked.model.name, answer.model_version, answer.fingerprint
                if not tries or identity in self._checked.bindings:
                    return identity, answer

    def _check(self, model: Model, kept: Binding) -> Binding:
        """Raises a ValueError unless `model` can take the place of `kept`."""
        binding = self.bind(model)
        if self.version.keeps_to(kept.model):
            binding.check_has_rows_of(kept)
        return binding

    def _rebind_after(
        self, error: RpcError, name: str, pins: Pins, kept: Binding
    ) -> Binding | None:
        """Returns a binding to try next, if changed names may explain the server's refusal.

        Raises a ValueError if the server's model no longer suits the stand-in.
        """
        if error.code not in _REFUSALS:
            return None
        version, model_id = pins
        find = partial(_reloads.find_on_any_replica, self.version.client, version=version)
        try:
            # A version that has another id must be found too, so that it can be refused.
            model = find(name, model_id=0 if version else model_id)
            if model_id not in (0, model.id):
                with contextlib.suppress(LookupError):  # Another replica may still have the id.
                    model = find(model.name, model_id=model_id)
        except (RpcError, LookupError):
            return None
        rebound = self._check(model, kept)
        return rebound if error.code == grpc.StatusCode.NOT_FOUND else None


def _check_takes_weights(binding: Binding, batch: Batch) -> None:
    """An nn.EmbeddingBag may never be given weights, so its table is not checked until it is."""
    if batch.weights.size and (feature := binding.features[0]).weights == "ignored":
        raise ValueError(
            f"the ids have weights, but the server's table {feature.table!r} has weights: ignored"
        )


def no_version_has(source: str, advice: str = "") -> ValueError:
    return ValueError(
        f"none of the server's versions has the tables of this {source}, so its rows would not "
        "suit the model's other layers; publish the model, or name a version that does suit them "
        f"with the client's model_version{advice}"
    )
