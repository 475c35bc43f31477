"""FBGEMM as a model of Triton's Python backend. triton_peer.py installs it."""

from __future__ import annotations

import os
from pathlib import Path

import fbgemm_tbe
import torch
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, _: dict[str, str]) -> None:
        fbgemm_tbe.prepare()
        tables = fbgemm_tbe.read_tables(Path(os.environ["CHECKPOINT"]))
        self.tbe = fbgemm_tbe.new_tbe(list(tables.values()), os.environ["PRECISION"])

    def execute(self, requests: list[backend.InferenceRequest]) -> list[backend.InferenceResponse]:
        responses = []
        for request in requests:
            lengths, ids = (
                torch.from_numpy(backend.get_input_tensor_by_name(request, name).as_numpy())
                for name in ("lengths", "ids")
            )
            pooled = backend.Tensor("pooled", fbgemm_tbe.look_up(self.tbe, lengths, ids))
            responses.append(backend.InferenceResponse([pooled]))
        return responses
