"""Checks a running server's scores against the model, at whatever precision its tables are.

The model is run on the server's own rows. So rounding in the tables, which is checked apart, does
not hide a dense half that has other weights.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import partial

import numpy as np
import torch

from hotrow._arrays import Array
from hotrow._packed import PackedTable
from hotrow._packed_lookup import FlatBags
from hotrow.export._dense._arguments import Arguments
from hotrow.export._dense._checks._agreement import Outputs, disagreement, rounding_noise
from hotrow.export._dense._checks._reference import Request, outputs_of, request_for
from hotrow.export._dense._inputs import GraphInputs, rows_of
from hotrow.export._dense._plan import Plan
from hotrow.export._dense._resampling import whole_example
from hotrow.export._dense._stand_ins import DenseModule

LookUp = Callable[[PackedTable, str, FlatBags], Array]  # The string is the name of the input.
Score = Callable[[Request], Outputs]


def served_disagreement(
    model: torch.nn.Module, plan: Plan, arguments: Arguments, look_up: LookUp, score: Score
) -> str | None:
    inputs = GraphInputs(plan, arguments)
    batch = whole_example(arguments)
    request = request_for(batch, plan, inputs.by_role.values())
    tensors = {role: each.make(batch) for role, each in inputs.by_role.items()}
    for features in {each for lookup in plan.lookups for each in rows_of(lookup)}:
        rows = [look_up(each.table, each.input, request.bags[each.input]) for each in features]
        tensors[features].copy_(torch.tensor(np.hstack(rows)).view_as(tensors[features]))
    dense_half = DenseModule(model, plan, arguments, inputs)

    def run(given: Mapping[Hashable, torch.Tensor]) -> Outputs:
        return outputs_of(model, partial(dense_half.outputs, tuple(given.values())))

    noise = partial(rounding_noise, run, tensors, torch.finfo(torch.float32).eps)
    return disagreement(run(tensors), score(request), noise)
