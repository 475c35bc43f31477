"""Finds which of the arguments' sizes may vary, by trying the model with others."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from hotrow._packed import ExportError
from hotrow.export._dense import _borrowing
from hotrow.export._dense._arguments import Arguments, Bags, Batch, Field
from hotrow.export._dense._resampling import resample, whole_example
from hotrow.export._dense._sources import Source
from hotrow.export._dense._survey import PlainCall, Survey


def find_rows(arguments: Arguments, survey: Survey) -> None:
    """Sets what each field's rows stand for, from a survey of the example."""
    example = arguments.example
    calls = [call for call in survey.calls if isinstance(call, PlainCall)]
    for call in calls:
        _find_bags(arguments, survey, call)

    looked_up = {
        survey.locate(int(number))[0]
        for call in calls
        if call.ids is not None
        for number in call.ids.flatten()[:1].tolist() + call.ids.flatten()[-1:].tolist()
    }
    loose = [each for each in arguments.fields if each.rows == "request" and example[each].ndim]
    counts = {len(each) for each in example.lengths.values()}
    counts |= {len(example[each]) for each in loose if each in looked_up}
    example.samples = max(counts or {len(example[each]) for each in loose}, default=0)
    if not example.samples or counts - {1, example.samples}:
        raise ExportError(
            "the example's ids must have a row or a bag for each sample, or one for all samples, "
            f"but they have {sorted(counts or {0})}"
        )
    for field in loose:
        rows = len(example[field])
        matching = [bags for bags, lengths in example.lengths.items() if lengths.sum() == rows]
        if rows in {example.samples, *counts}:
            field.rows = "sample"
        elif len({tuple(example.lengths[each].tolist()) for each in matching}) == 1 and rows > 1:
            field.rows, field.bags = "id", matching[0]


def _find_bags(arguments: Arguments, survey: Survey, call: PlainCall) -> None:
    """Marks the separate tensors that an nn.EmbeddingBag takes for ids, offsets and weights."""
    example = arguments.example
    ids, divider = survey.whole_field(call.ids), survey.whole_field(call.offsets)
    if call.lengths is None or ids is None or example[ids].ndim != 1:
        return
    if divider is None and call.offsets is not None:  # All but the last of them.
        divider = survey.locate(int(call.offsets[0]))[0]
    lists = [each for each in arguments.fields if each is not ids and example[each].ndim == 1]
    equal = [each for each in lists if example[each].tolist() == call.lengths.tolist()]
    if divider in lists and divider.rows == "request":
        divider.rows = "start" if len(example[divider]) == len(call.lengths) else "offset"
    elif divider is None and ids.bags is None and len(equal) == 1 and call.lengths.max() > 1:
        divider = equal[0]  # The model makes the offsets from these.
        divider.rows = "length"
    if divider is None or not divider.follows_from_lengths:
        return
    divider.bags = divider.bags or ids.bags or Bags()
    example.lengths.setdefault(divider.bags, call.lengths)
    for field in (ids, survey.whole_field(call.weights)):
        if field and field.rows == "request":
            field.rows, field.bags = "id", divider.bags


def batch_to_trace(model: torch.nn.Module, arguments: Arguments) -> Batch:
    """Fixes or ties the bags' lengths where the model needs it, and returns a batch that it takes.

    No size of that batch is 0 or 1 by chance, since a trace would take it to be so always.
    """
    example = arguments.example
    _check_repeating(model, arguments)
    taken = {size for tensor in example.tensors.values() for size in tensor.shape}
    samples = next(size for size in itertools.count(5) if size not in taken)

    def ragged(which: Sequence[Bags], alike: bool = False) -> Batch:
        lengths = {bags: 1 + np.arange(samples) % 3 for bags in which}
        for number, each in enumerate(lengths.values()):
            each[0] += 0 if alike else number  # So that a model which needs equal totals fails.
        lengths |= {bags: lengths[bags.like] for bags in which if bags.like}
        return resample(arguments, samples, np.random.default_rng(1), lengths)

    def check(batch: Batch, reason: str) -> set[str]:
        outcome = _run(model, arguments, batch)
        if isinstance(outcome, Exception):
            reason = f"{reason}: {_borrowing.summary(outcome)}"
            raise _borrowing.blamed(model, outcome, reason) from outcome
        return outcome

    by_sample = check(
        ragged([]),
        f"it takes the example's {example.samples} samples but not {samples}, and the server needs "
        "a variable batch size (a tensor with as many rows as the example has samples is taken to "
        "have a row for each)",
    )

    def takes(batch: Batch) -> bool:
        """A model that expects one id in each bag may just return more rows for more ids."""
        outcome = _run(model, arguments, batch)
        return not isinstance(outcome, Exception) and outcome >= by_sample

    if not takes(ragged(list(example.lengths))):
        rigid: dict[tuple[int, ...], list[Bags]] = {}
        for bags, lengths in example.lengths.items():
            if not takes(ragged([bags])):
                rigid.setdefault(tuple(lengths.tolist()), []).append(bags)
        for given, group in rigid.items():
            if len(group) > 1 and takes(ragged(group, alike=True)):
                for bags in group[1:]:  # Such as the items of a history, and their categories.
                    bags.like = group[0]
            elif min(given) == max(given) > 0:
                for bags in group:
                    bags.length = given[0]
    batch = ragged([bags for bags in example.lengths if bags.length is None])
    check(batch, "it needs its bags' lengths to be related in a way that the server cannot check")
    return batch


def _check_repeating(model: torch.nn.Module, arguments: Arguments) -> None:
    """Refuses a model that takes its user only once, as the example has it."""
    example, whole = arguments.example, whole_example(arguments)
    once = [each.name for each in whole.tensors if whole[each].shape != example[each].shape]
    if not once:
        return

    def shapes(batch: Batch) -> list[torch.Size]:
        with _borrowing.evaluating(model):
            return [each.shape for each in arguments.call(batch.clone()).values()]

    if isinstance(_run(model, arguments, whole), Exception) or shapes(whole) != shapes(example):
        raise ExportError(
            f"{_borrowing.label('', model)}: it takes {once[0]!r} once for all samples, but not "
            "repeated for each, as the server will give it; use broadcasting or `expand`, which "
            "take both"
        )


def free_padded_axes(
    model: torch.nn.Module, arguments: Arguments, batch: Batch, sources: Sequence[Source]
) -> None:
    """Frees the length of each padded matrix of ids that the model takes at another length."""
    sliced = {source.field for source in sources if source.columns is not None}
    flattened = {source.field for source in sources if batch[source.field].ndim != 2}
    fields = [each for each in arguments.fields if each.rows == "sample"]
    fields = [each for each in fields if each not in sliced | flattened]
    padded = [each for each in fields if any(source.field is each for source in sources)]
    for size in sorted({batch[each].shape[1] for each in padded} - {0, 1}):
        alike = [each for each in padded if batch[each].shape[1] == size]
        name = f"{alike[0].name}.length"
        # Masks and times go with the ids, but a float matrix may have the same width by chance.
        exact = [each for each in fields if each in alike or not each.dtype.is_floating_point]
        for together in (fields, exact):
            _set_free(together, batch, size, name)
            random = np.random.default_rng(1)
            others = (
                resample(arguments, batch.samples, random, sizes={name: other})
                for other in (size + 1, size - 1)
            )
            if not all(isinstance(_run(model, arguments, other), Exception) for other in others):
                break
            _set_free(together, batch, size, None)


def _set_free(fields: Sequence[Field], batch: Batch, size: int, name: str | None) -> None:
    for field in fields:
        for axis in range(1, batch[field].ndim):
            if batch[field].shape[axis] == size:
                field.free_axes.pop(axis, None)
                field.free_axes.update({axis: name} if name else {})


def _run(model: torch.nn.Module, arguments: Arguments, batch: Batch) -> set[str] | Exception:
    """Returns the outputs that have a row for each sample, or what the model raised."""
    with _borrowing.evaluating(model):
        try:
            outputs = arguments.call(batch.clone())
        except Exception as error:
            return error
    return {name for name, each in outputs.items() if each.shape[:1] == (batch.samples,)}
