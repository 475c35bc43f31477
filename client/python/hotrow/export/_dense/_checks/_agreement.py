"""Says whether two ways of computing a model's outputs agree, as far as rounding lets them."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import torch

from hotrow._arrays import Array

TOLERANCE = 1e-5

Outputs = Mapping[str, Array]
_Key = TypeVar("_Key")


def differs(expected: Array, actual: Array, noise: Array | float = 0) -> Array:
    """Compares each element. Where the model has no number to give, the graph may give any."""
    if expected.dtype.kind != "f":
        unequal: Array = (expected != actual) & (np.asarray(noise) == 0)
        return unequal
    allowed = TOLERANCE * np.maximum(1, np.abs(np.nan_to_num(expected, posinf=0, neginf=0))) + noise
    with np.errstate(invalid="ignore"):
        close = (actual == expected) | (np.abs(actual - expected) <= allowed)
    wrong: Array = ~close & ~np.isnan(expected)
    return wrong


def disagreement(expected: Outputs, actual: Outputs, noise: Callable[[str], Array]) -> str | None:
    """Describes the first place where the graph's outputs are not the model's.

    `noise` returns how far rounding may move each element of an output. It is called only at need.
    """
    if list(actual) != list(expected):
        return f"the model gives {list(expected)}, and the graph {list(actual)}"
    for name, wanted in expected.items():
        got = actual[name]
        if got.squeeze().shape != wanted.squeeze().shape or (
            got.shape != wanted.shape and got.ndim <= wanted.ndim
        ):
            return f"{name!r} is {wanted.shape} in the model, and {got.shape} in the graph"
        wanted = wanted.reshape(got.shape)  # The graph keeps what `squeeze()` takes by chance.
        if (wrong := differs(wanted, got)).any():
            wrong = differs(wanted, got, noise(name).reshape(got.shape))
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0].tolist())
            return (
                f"{name}{list(place)} is {wanted[place]:.7g} in the model, and "
                f"{got[place]:.7g} in the graph"
            )
    return None


def rounding_noise(
    run: Callable[[Mapping[_Key, torch.Tensor]], Outputs],
    inputs: Mapping[_Key, torch.Tensor],
    epsilon: float,
    name: str,
) -> Array:
    """Returns how much the output `name` may be changed by rounding alone.

    Where large terms cancel, neither the model nor the graph is good to 1e-5. That is measured by
    changing the inputs in their last bits, which are worth `epsilon`.
    """
    generator = torch.Generator().manual_seed(1)

    def shaken(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype != torch.float32:
            return tensor
        steps = torch.randint(-2, 3, tensor.shape, generator=generator).to(tensor.device)
        steps *= tensor != tensor.round()  # A whole number is exact, and may be an id.
        return tensor * (1 + steps * epsilon)

    output = run(inputs)[name]
    others = [run({key: shaken(each) for key, each in inputs.items()})[name] for _ in range(8)]
    changes = [np.abs(each.astype("f8") - output) for each in others if each.shape == output.shape]
    noise: Array = np.nan_to_num(np.max(changes or [np.zeros(output.shape)], axis=0), posinf=0)
    if output.dtype.kind == "f":  # By chance, no run may have rounded an element otherwise.
        noise = np.maximum(noise, np.quantile(noise, 0.9))
    return np.asarray(8 * noise)
