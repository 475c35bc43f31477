"""A stand-in for TorchRec's EmbeddingBagCollection, whose tables are on a server."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import grpc
import numpy as np
import torch
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor, KeyedTensor, PoolingType
from torchrec.modules.embedding_modules import EmbeddingBagCollectionInterface
from torchrec.modules.mc_embedding_modules import BaseManagedCollisionEmbeddingCollection

from hotrow import _probe, _version_match
from hotrow._arrays import Array
from hotrow._batch import Batch, from_keyed_jagged
from hotrow._client import Client, RpcError
from hotrow._collection_checks import (
    REPLACE_THE_WRAPPER,
    check_is_plain,
    check_weights,
    find_features,
)
from hotrow._probe import ProbeIds, ProbeResult
from hotrow._protocol import DataType, Embeddings, Feature, Model
from hotrow.export._comparison import CONVERSION_ERRORS

_DATA_TYPES: dict[torch.dtype, DataType] = {
    torch.float32: "float32",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
}

# How often the server is asked for settings that the probe bags do not show, such as padding_id.
_DESCRIBE_SECONDS = 1.0

# How often a batch is sent before a model that keeps changing counts as an error.
_MAX_LOOKUPS = 3

# A server gives these for a request whose model or feature names are out of date.
_OUTDATED_REQUEST = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.INVALID_ARGUMENT)


@dataclass(frozen=True)
class _Binding:
    """A served version whose settings suit the collection, and how to ask it for the features."""

    model: Model
    features: Mapping[str, Feature]  # By TorchRec's names, in the order of the output's columns.
    probe_ids: ProbeIds

    def makes_same_request(self, other: "_Binding") -> bool:
        def request(binding: _Binding) -> object:
            names = [feature.name for feature in binding.features.values()]
            return binding.model.name, names, binding.probe_ids

        return request(self) == request(other)


@dataclass(frozen=True)
class _Checked:
    """What a stand-in last checked. It is replaced whole, so threads may share the stand-in."""

    binding: _Binding
    probe: ProbeResult
    described_at: float


class RemoteEmbeddingBagCollection(EmbeddingBagCollectionInterface):  # type: ignore[misc]
    """A module that gives an EmbeddingBagCollection's answers by calling a server.

    It has no parameters and no gradients.

    When it is created, it asks the server for the model's features, and raises a ValueError if they
    do not match `tables`. From then on it uses the version that it checked, because a retrained
    version's rows do not suit the dense layers around it. Loading a state dict that has the tables
    moves it to the version that was made from them.

    It also keeps to its model if the server's default model changes. If a config reload changes
    that model, it carries on as long as the settings and rows still suit it, and otherwise raises a
    ValueError until they do again. To notice, it adds two bags to each feature of every request.

    Args:
        client: The client to call with. It names the model, and may pin the version.
        tables: The tables to look up. By default, all of the model's pooled tables.
        is_weighted: Whether the inputs' weights are sent. By default, if a table requires them.
        output_dtype: float32, float16 or bfloat16.
        follow_latest: Use the server's default version, whichever that is at each call.
        model_version: The version to check and use, in place of the server's default.
    """

    def __init__(
        self,
        client: Client,
        tables: Sequence[EmbeddingBagConfig] | None = None,
        is_weighted: bool | None = None,
        output_dtype: torch.dtype = torch.float32,
        *,
        follow_latest: bool = False,
        model_version: int = 0,
    ) -> None:
        super().__init__()
        if output_dtype not in _DATA_TYPES:
            raise ValueError(f"output_dtype must be one of {list(_DATA_TYPES)}, not {output_dtype}")
        model = client.describe().model(client.model, model_version or client.model_version)
        self._client = client
        self._output_dtype = output_dtype
        self._follows_latest = follow_latest
        self._chooses_version = not (follow_latest or model_version or client.model_version)
        self._tables = _pooled_tables(model) if tables is None else list(tables)
        if not self._tables or not all(table.feature_names for table in self._tables):
            raise ValueError("a collection needs pooled tables, each with its feature_names")
        features = find_features(model, self._tables)
        required = any(feature.weights == "required" for feature in features.values())
        self._is_weighted = required if is_weighted is None else is_weighted
        self._adopt(self._bind(model, features))

    @classmethod
    def like(
        cls, module: EmbeddingBagCollectionInterface, client: Client, *, follow_latest: bool = False
    ) -> Self:
        """Creates a stand-in with a collection's tables, weighting, output type and column order.

        It uses the served version that was made from the collection. If there is none, a trained
        collection is refused, and one that is untrained or on the meta device gets the server's
        default version.
        """
        if not isinstance(module, EmbeddingBagCollectionInterface):
            raise TypeError(
                f"it stands in for an EmbeddingBagCollection, not a {type(module).__name__}"
            )
        chooses_version = not (follow_latest or client.model_version)
        tables = _version_match.tables_of_module(module) if chooses_version else []
        origin = _version_match.find(tables, client) if tables else None
        remote = cls(
            client,
            module.embedding_bag_configs(),
            module.is_weighted(),
            module.output_dtype() if hasattr(module, "output_dtype") else torch.float32,
            follow_latest=follow_latest,
            model_version=origin.version if origin else 0,
        )
        remote._chooses_version = chooses_version
        # A quantised collection groups its columns by pooling.
        features = {key: remote._features[key] for key in module._embedding_names}
        binding = remote._bind(origin or remote._checked.binding.model, features)
        check_is_plain(module, binding.features.values())
        if tables and not origin and _version_match.is_trained(tables, remote._tables):
            raise _version_match.not_found("collection")
        remote._adopt(binding)
        return remote

    @property
    def model_version(self) -> int:
        """The version that this module last checked."""
        return self._checked.binding.model.version

    @property
    def _features(self) -> Mapping[str, Feature]:
        return self._checked.binding.features

    def forward(self, features: KeyedJaggedTensor) -> KeyedTensor:
        values = self._checked_lookup(self._batch(features))[_probe.BAGS :]
        dims = [feature.dim for feature in self._features.values()]
        return KeyedTensor(list(self._features), dims, values.to(features.device()))

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return self._tables

    def is_weighted(self) -> bool:
        return self._is_weighted

    def output_dtype(self) -> torch.dtype:
        return self._output_dtype

    def extra_repr(self) -> str:
        return f"target={self._client.target!r}, features={list(self._features)}"

    def _batch(self, features: KeyedJaggedTensor) -> Batch:
        """Converts the input to a Batch, without the keys that are for other collections."""
        inputs, keys = {feature.input for feature in self._features.values()}, features.keys()
        if missing := inputs.difference(keys):
            raise KeyError(f"the batch lacks the features {sorted(missing)}")
        inverse = features.inverse_indices_or_none()
        if len(keys) > len(inputs):
            features = features.permute([i for i, key in enumerate(keys) if key in inputs])
        return from_keyed_jagged(
            features, features.weights() if self._is_weighted else None, inverse
        )

    def _bind(self, model: Model, previous: Mapping[str, Feature]) -> _Binding:
        """Raises a ValueError unless `model` suits the tables, and maps ids as `previous` did."""
        found = find_features(model, self._tables)
        features = {key: found[key] for key in previous}
        check_weights(features.values(), self._is_weighted)
        for key, feature in features.items():
            if feature.id_map != previous[key].id_map:
                raise ValueError(
                    f"table {feature.table!r} had id_map {previous[key].id_map}, but version "
                    f"{model.version} has {feature.id_map}"
                )
        inputs = dict.fromkeys(feature.input for feature in features.values())
        return _Binding(model, features, _probe.choose_ids(model, inputs))

    def _adopt(self, binding: _Binding) -> None:
        """Moves to a version, and records its rows as the ones that suit the dense layers."""
        empty = Batch(binding.probe_ids, lengths=[], ids=[])
        answer, values = self._lookup(binding, empty, binding.model.version)
        probe = self._probe_result(binding, answer, _probe_rows(values))
        self._checked = _Checked(binding, probe, time.monotonic())

    def _lookup(
        self, binding: _Binding, batch: Batch, version: int
    ) -> tuple[Embeddings, torch.Tensor]:
        """Returns the reply, and its values. Their first rows are those of the probe bags."""
        answer = self._client.lookup(
            _probe.prepend(batch, binding.probe_ids, self._is_weighted),
            outputs=[[feature.name for feature in binding.features.values()]],
            dtype=_DATA_TYPES[self._output_dtype],
            model=binding.model.name,
            model_version=version,
        )
        # This copies, because torch has neither read-only nor unaligned tensors.
        return answer, torch.from_numpy(answer.tensors[0].values.copy()).view(self._output_dtype)

    def _checked_lookup(self, batch: Batch) -> torch.Tensor:
        """Looks up a batch, and returns the values only if the model that gave them still suits."""
        checked = self._checked
        binding = checked.binding
        version = self._client.model_version or (
            0 if self._follows_latest else binding.model.version
        )
        for lookups in range(1, _MAX_LOOKUPS + 1):
            try:
                answer, values = self._lookup(binding, batch, version)
            except RpcError as error:
                changed = self._rebind_after(error, binding, version)
                if changed is None or lookups == _MAX_LOOKUPS:
                    raise
                binding = changed
                continue

            rows = _probe_rows(values)
            if (
                binding is checked.binding
                and answer.model_version == binding.model.version
                and np.array_equal(rows, checked.probe.rows)
            ):
                self._record_unchanged(checked, answer)
                return values

            asked = binding
            model = self._client.describe().model(asked.model.name, answer.model_version)
            binding = self._bind(model, asked.features)
            if binding.makes_same_request(asked):
                probe = self._probe_result(binding, answer, rows)
                if self._rows_suit(checked, binding, probe):
                    self._checked = _Checked(binding, probe, time.monotonic())
                    return values
        raise ValueError(
            f"version {binding.model.version} of model {binding.model.name!r} no longer has the "
            "rows that were checked, so it may not suit the model's other layers; restore the "
            "server's checkpoint, or load the state dict that the new one was made from"
        )

    def _rebind_after(self, error: RpcError, binding: _Binding, version: int) -> _Binding | None:
        """Returns a binding to try next, if a changed config explains the server's refusal."""
        if error.code not in _OUTDATED_REQUEST:
            return None
        try:
            description = self._client.describe()
            name = binding.model.name
            if all(model.name != name for model in description.models):
                name = self._client.model  # If that is empty, it means the default model.
            model = description.model(name, version)
        except (RpcError, LookupError):
            return None
        changed = self._bind(model, binding.features)
        return None if changed.makes_same_request(binding) else changed

    def _record_unchanged(self, checked: _Checked, answer: Embeddings) -> None:
        """Records a reply whose probe is as before, and checks the settings again if it is time."""
        binding, described_at = checked.binding, checked.described_at
        if (now := time.monotonic()) - described_at >= _DESCRIBE_SECONDS:
            # The reply is not lost if Describe fails, or reaches a replica without its version.
            with contextlib.suppress(RpcError, LookupError):
                model = self._client.describe().model(binding.model.name, binding.model.version)
                self._bind(model, binding.features)
            described_at = now
        probe = replace(checked.probe, deltas=(answer.delta, answer.highest_delta))
        if self._checked is checked:
            self._checked = _Checked(binding, probe, described_at)

    def _rows_suit(self, checked: _Checked, binding: _Binding, probe: ProbeResult) -> bool:
        """Returns whether the rows are the ones that were checked, or have a reason to differ."""
        before, after = checked.binding.model, binding.model
        if self._follows_latest or before.version != after.version:
            return True
        if before.name != after.name:  # A probe of zeros would agree with unrelated tables.
            return bool(probe.rows.any()) and probe.agrees_with(checked.probe)
        return (
            probe.agrees_with(checked.probe)
            or probe.may_differ_by_deltas(checked.probe)
            or binding.probe_ids != checked.binding.probe_ids
        )

    def _probe_result(self, binding: _Binding, answer: Embeddings, rows: Array) -> ProbeResult:
        output = torch.finfo(self._output_dtype)
        error, first = np.empty_like(rows), 0
        for feature in binding.features.values():
            columns = slice(first, first := first + feature.dim)
            magnitudes = np.abs(rows[:, columns]).max(axis=1, keepdims=True)
            share, amount = CONVERSION_ERRORS[feature.precision]
            # The magnitudes are rounded too, and a bag may hold its row twice.
            error[:, columns] = 2 * ((share + output.eps) * magnitudes + amount)
        error += output.tiny * output.eps
        return ProbeResult(rows, (answer.delta, answer.highest_delta), error)

    def _load_from_state_dict(self, state: Mapping[str, Any], prefix: str, *_: object) -> None:
        """Moves to the version that was made from the tables in `state`, which are not kept."""
        if not self._chooses_version:
            return
        own = {key[len(prefix) :]: value for key, value in state.items() if key.startswith(prefix)}
        if tables := _version_match.tables_of_state(own, self._tables, self._features.values()):
            name = self._checked.binding.model.name
            if not (origin := _version_match.find(tables, self._client, name)):
                raise _version_match.not_found("state dict")
            self._adopt(self._bind(origin, self._features))


def _probe_rows(values: torch.Tensor) -> Array:
    """Returns a copy, because the caller may change `values` in place."""
    return values[: _probe.BAGS].to(torch.float64).numpy()


def _pooled_tables(model: Model) -> list[EmbeddingBagConfig]:
    tables: dict[str, EmbeddingBagConfig] = {}
    for feature in model.features:
        if feature.pooling != "none":
            pooling = PoolingType[feature.pooling.upper()]
            table = EmbeddingBagConfig(
                feature.table_rows, feature.dim, feature.table, pooling=pooling
            )
            tables.setdefault(feature.table, table).feature_names.append(feature.input)
    return list(tables.values())


def _refuse_mapping_twice(
    parent: torch.nn.Module, name: str, child: torch.nn.Module | None
) -> None:
    """torch calls this whenever one module is put inside another."""
    if (
        isinstance(child, RemoteEmbeddingBagCollection)
        and isinstance(parent, BaseManagedCollisionEmbeddingCollection)
        and any(feature.id_map == "keys" for feature in child._features.values())
    ):
        raise ValueError(
            f"the server maps raw ids to rows, and so would this wrapper; {REPLACE_THE_WRAPPER}"
        )


torch.nn.modules.module.register_module_module_registration_hook(_refuse_mapping_twice)
