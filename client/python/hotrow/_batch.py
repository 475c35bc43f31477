"""The forms of input that a call accepts, and their conversion to a request's flat lists."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hotrow._arrays import Array, as_floats, as_ids, as_lengths, join_ids


@dataclass(frozen=True)
class Jagged:
    """One feature's bags, end to end: `Jagged([1, 2, 3], [2, 0, 1])` is `[[1, 2], [], [3]]`."""

    values: ArrayLike
    lengths: ArrayLike


# A list of bags, a matrix with a bag in each row, a vector with one value per sample, or a Jagged.
Bags: TypeAlias = Sequence[ArrayLike] | ArrayLike | Jagged


class KeyedJaggedTensor(Protocol):
    """The methods of TorchRec's KeyedJaggedTensor that this package uses."""

    def keys(self) -> list[str]: ...
    def lengths(self) -> ArrayLike: ...
    def values(self) -> ArrayLike: ...
    def weights_or_none(self) -> ArrayLike | None: ...
    def stride_per_key(self) -> list[int]: ...
    def inverse_indices_or_none(self) -> tuple[list[str], Any] | None: ...


class Batch:
    """A request's ids, feature by feature, as in a KeyedJaggedTensor.

    Arrays that have the right types already are not copied.

    Args:
        batch_sizes: Each feature's number of bags, if they differ.
        unsigned_ids: The features whose ids are the bits of unsigned numbers. By default all of
            them if `ids` is a uint64 array, and otherwise none.
        unweighted: The features that have no weights. Their entries in `weights` are ignored.
        inverse_indices: If equal bags are given once, each feature's bag for every sample.
    """

    def __init__(
        self,
        features: Iterable[str],
        lengths: ArrayLike,
        ids: ArrayLike,
        weights: ArrayLike | None = None,
        batch_sizes: ArrayLike = (),
        *,
        unsigned_ids: Iterable[str] = (),
        unweighted: Iterable[str] = (),
        inverse_indices: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.features = as_names(features, "features")
        self.lengths = as_lengths(lengths, "lengths")
        typed_ids = as_ids(ids, "ids")
        self.ids = typed_ids.view("<i8")
        self.weights = as_floats(() if weights is None else weights, "weights")
        self.batch_sizes = as_lengths(batch_sizes, "batch sizes")
        self.unsigned_ids = self._subset(
            self.features if typed_ids.dtype.kind == "u" else unsigned_ids, "unsigned_ids"
        )
        self.unweighted = self._subset(unweighted, "unweighted")
        self.inverse_indices: dict[str, Array] | None = None
        if inverse_indices is not None:
            self.inverse_indices = {
                name: as_lengths(indices, f"feature {name!r}: its inverse indices")
                for name, indices in inverse_indices.items()
            }
            # Stating the sizes makes the server return a tensor for each feature.
            if self.features and not self.batch_sizes.size:
                bags = len(self.lengths) // len(self.features)
                self.batch_sizes = np.full(len(self.features), bags, "<u4")

    def _subset(self, names: Iterable[str], what: str) -> frozenset[str]:
        subset = frozenset(as_names(names, what))
        if subset and (unknown := subset.difference(self.features)):
            raise ValueError(f"{what} names {sorted(unknown)}, which are not among the features")
        return subset


Inputs: TypeAlias = Mapping[str, Bags] | KeyedJaggedTensor | Batch


def as_names(names: Iterable[str], what: str) -> tuple[str, ...]:
    listed = tuple(names)
    if isinstance(names, str) or not all(map(isinstance, listed, itertools.repeat(str))):
        raise TypeError(f"{what} must be a list of names, not {names!r}")
    return listed


def as_batch(inputs: Inputs, weights: Mapping[str, Bags] | None = None) -> Batch:
    if isinstance(inputs, Mapping):
        return _from_mapping(inputs, weights or {})
    if weights is not None:
        raise TypeError(f"a {type(inputs).__name__} carries its own weights")
    if isinstance(inputs, Batch):
        return inputs
    if not hasattr(inputs, "stride_per_key"):
        kind = type(inputs).__name__
        raise TypeError(f"expected a dict of features, a KeyedJaggedTensor or a Batch, not {kind}")
    return from_keyed_jagged(inputs, inputs.weights_or_none(), inputs.inverse_indices_or_none())


def from_keyed_jagged(
    inputs: KeyedJaggedTensor, weights: ArrayLike | None, inverse: tuple[list[str], Any] | None
) -> Batch:
    return Batch(
        inputs.keys(),
        inputs.lengths(),
        inputs.values(),
        weights,
        _if_different(inputs.stride_per_key()),
        inverse_indices=None if inverse is None else dict(zip(*inverse, strict=True)),
    )


def _from_mapping(features: Mapping[str, Bags], weights: Mapping[str, Bags]) -> Batch:
    if unknown := [name for name in weights if name not in features]:
        raise ValueError(f"feature {unknown[0]!r} has weights but no ids")
    all_lengths, all_ids, all_weights, unsigned = [], [], [], []
    for name, bags in features.items():
        ids, lengths = _flatten(bags, as_ids, f"feature {name!r}: its ids")
        all_ids.append(ids.view("<i8"))
        all_lengths.append(lengths)
        if ids.dtype.kind == "u":
            unsigned.append(name)
        if name in weights:
            values, shape = _flatten(weights[name], as_floats, f"feature {name!r}: its weights")
            if not np.array_equal(shape, lengths):
                raise ValueError(f"feature {name!r}: its weights and its ids differ in shape")
            all_weights.append(values)
        elif weights:
            all_weights.append(np.ones(len(ids), np.float32))
    return Batch(
        features,
        _joined(all_lengths),
        _joined(all_ids),
        _joined(all_weights),
        _if_different([len(lengths) for lengths in all_lengths]),
        unsigned_ids=unsigned,
        unweighted=[name for name in features if weights and name not in weights],
    )


def _flatten(bags: Bags, convert: Callable[[Any, str], Array], what: str) -> tuple[Array, Array]:
    """Returns the values, and the bags' lengths."""
    if isinstance(bags, list | tuple) and bags and _is_bag(bags[0]):
        bags = _join_bags(bags, convert, what)
    if isinstance(bags, Jagged):
        values, lengths = convert(bags.values, what), as_lengths(bags.lengths, f"{what}' lengths")
        if values.ndim != 1 or lengths.ndim != 1:
            raise ValueError(f"{what} must be bags of single values")
        if lengths.sum() != len(values):
            raise ValueError(f"{what} are {len(values)}, but the lengths add up to {lengths.sum()}")
        return values, lengths
    values = convert(bags, what)
    if values.ndim not in (1, 2):
        raise ValueError(f"{what} must have 1 or 2 dimensions, not {values.ndim}")
    return values.ravel(), np.full(len(values), values.shape[1] if values.ndim == 2 else 1)


def _is_bag(value: Any) -> bool:  # noqa: ANN401
    return isinstance(value, list | tuple) or np.ndim(value) > 0


def _join_bags(bags: Sequence[Any], convert: Callable[[Any, str], Array], what: str) -> Jagged:
    try:
        lengths = list(map(len, bags))
    except TypeError:
        raise TypeError(f"{what} mix bags with single values") from None
    if isinstance(bags[0], list | tuple):
        return Jagged(list(itertools.chain.from_iterable(bags)), lengths)
    arrays = [convert(bag, what) for bag in bags]
    return Jagged(join_ids(arrays, what) if convert is as_ids else _joined(arrays), lengths)


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate(arrays) if arrays else np.empty(0)


def _if_different(batch_sizes: list[int]) -> list[int]:
    """Returns the sizes only if they differ, as stating them gives each feature a tensor."""
    return batch_sizes if len(set(batch_sizes)) > 1 else []
