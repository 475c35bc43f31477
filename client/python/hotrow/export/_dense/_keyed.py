"""A KeyedJaggedTensor that keeps its keys apart, as the server's requests do.

TorchRec's own finds a key's ids by reading the lengths, which cannot be traced.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torchrec import KeyedJaggedTensor

from hotrow.export._dense._arguments import Batch, Keyed
from hotrow.export._dense._borrowing import LayerError
from hotrow.export._layers import Untyped

ALTERED = (
    "the server looks up a KeyedJaggedTensor as the request brings it, but the model changes it or "
    "makes another; do that before the model is called"
)


class KeyedParts(KeyedJaggedTensor):  # type: ignore[misc]
    form: Keyed
    parts: dict[str, Untyped]  # A JaggedTensor for each key.
    family: list["KeyedParts"]  # All that were split or permuted from the same argument.

    def __init__(self, form: Keyed, parts: dict[str, Untyped], family: list["KeyedParts"]) -> None:
        self.__dict__.update(form=form, parts=parts, family=family)
        family.append(self)

    @classmethod
    def of(cls, form: Keyed, batch: Batch) -> "KeyedParts":
        return cls(form, {key: part.build(batch) for key, part in form.parts.items()}, [])

    def held_tensors(self) -> list[torch.Tensor]:
        """Returns the tensors through which the model could have changed the ids."""
        holders = [*self.parts.values(), *self.family]
        return [
            value
            for holder in holders
            for value in vars(holder).values()
            if isinstance(value, torch.Tensor)
        ]

    def __setattr__(self, name: str, value: object) -> None:
        raise LayerError(ALTERED)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        raise AttributeError(f"a KeyedJaggedTensor's {name} is not known when a model is exported")

    def __getitem__(self, key: str) -> Untyped:
        return self.parts[key]

    def to_dict(self) -> dict[str, Untyped]:
        return dict(self.parts)

    def keys(self) -> list[str]:
        return list(self.parts)

    def stride(self) -> int:
        samples: int = self._first.lengths().shape[0]
        return samples

    def stride_per_key(self) -> list[int]:
        return [self.stride()] * len(self.parts)

    def length_per_key(self) -> list[int]:
        return [part.values().shape[0] for part in self.parts.values()]

    def variable_stride_per_key(self) -> bool:
        return False

    def inverse_indices_or_none(self) -> None:
        return None

    def to(self, *_: object, **__: object) -> "KeyedParts":
        return self

    def sync(self) -> "KeyedParts":
        return self

    def permute(self, indices: Sequence[int], *_: object, **__: object) -> "KeyedParts":
        keys = self.keys()
        return KeyedParts(self.form, {keys[i]: self.parts[keys[i]] for i in indices}, self.family)

    def split(self, segments: Sequence[int]) -> list["KeyedParts"]:
        starts = [sum(segments[:i]) for i in range(len(segments))]
        return [self.permute(range(a, a + n)) for a, n in zip(starts, segments, strict=True)]

    def offsets(self) -> torch.Tensor:
        return self._offsets

    def lengths(self) -> torch.Tensor:
        return self._lengths

    def device(self) -> torch.device:
        device: torch.device = self._first.values().device
        return device

    @property
    def _first(self) -> Untyped:
        return next(iter(self.parts.values()))

    @cached_property
    def _values(self) -> torch.Tensor:
        return torch.cat([part.values() for part in self.parts.values()])

    @cached_property
    def _weights(self) -> torch.Tensor | None:
        if self._first.weights_or_none() is None:
            return None
        return torch.cat([part.weights() for part in self.parts.values()])

    @cached_property
    def _lengths(self) -> torch.Tensor:
        return torch.cat([part.lengths() for part in self.parts.values()])

    @cached_property
    def _offsets(self) -> torch.Tensor:
        offsets: torch.Tensor = torch.ops.fbgemm.asynchronous_complete_cumsum(self._lengths)
        return offsets
