"""Runs the user's model without leaving a trace on it, or on the terminal."""

import copy
import io
import logging
import random
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

import numpy as np
import torch

from hotrow._packed import ExportError
from hotrow.export import _max_norm
from hotrow.export._layers import Untyped


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Puts the model in evaluation mode, and afterwards undoes any change to its attributes.

    The model is not copied, since a copy's closures and hooks would still refer to the original.
    """
    with ExitStack() as stack:
        for module in model.modules():
            attributes = dict(vars(module))
            contents = [
                (value, copy.copy(value))
                for value in attributes.values()
                if isinstance(value, dict | list | set)
            ]
            stack.callback(_restore, [(vars(module), attributes), *contents])
            _max_norm.look_up_shortened_rows(module)
        stack.callback(model.train, model.training)  # A model may override it to do more.
        model.eval()
        # The fused path cannot be traced. The other is also the one that the model trained with.
        fused = torch.backends.mha.get_fastpath_enabled()
        stack.callback(torch.backends.mha.set_fastpath_enabled, fused)
        torch.backends.mha.set_fastpath_enabled(False)
        stack.enter_context(torch.no_grad())
        yield


def _restore(saved: list[tuple[object, object]]) -> None:
    for container, contents in saved:
        if _identities(container) == _identities(contents):  # It may be of a read-only class.
            continue
        if isinstance(container, list) and isinstance(contents, list):
            container[:] = contents
        elif isinstance(container, dict | set) and isinstance(contents, dict | set):
            container.clear()
            container.update(contents)


def _identities(container: Untyped) -> list[int]:
    return list(map(id, [*container, *(container.values() if isinstance(container, dict) else [])]))


@contextmanager
def isolated() -> Iterator[None]:
    """Keeps torch's exporters quiet, and the random number generators as they were."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        # The tracing of ids needs tensors that have views, and the server computes in float32.
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


class LayerError(Exception):
    """The layer that is running cannot be exported. `blamed` finds out which that is."""


def label(path: str, module: torch.nn.Module) -> str:
    return ": ".join(filter(None, [path, type(module).__name__]))


def label_at(model: torch.nn.Module, path: str) -> str:
    """Returns the label of the layer at `path`, or the model's if there is none."""
    layer = dict(model.named_modules(remove_duplicate=False)).get(path)
    return label("", model) if layer is None else label(path, layer)


def blamed(model: torch.nn.Module, error: BaseException, reason: str) -> ExportError:
    """Returns a refusal that names the innermost layer that was running when `error` was raised."""
    if isinstance(error, ExportError):
        return error
    labels = {id(module): label(path, module) for path, module in model.named_modules()}
    running = [
        id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    where = [labels[each] for each in [id(model), *running] if each in labels][-1]
    return ExportError(f"{where}: {error if isinstance(error, LayerError) else reason}")


def summary(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"
