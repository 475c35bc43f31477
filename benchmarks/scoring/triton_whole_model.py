"""The whole DLRM as a model of Triton's Python backend. triton_peer.py installs it."""

from __future__ import annotations

import os
from pathlib import Path

import torch
import triton_python_backend_utils as backend
from whole_model import WholeModel


class TritonPythonModel:
    def initialize(self, _: dict[str, str]) -> None:
        self.model = WholeModel(Path(os.environ["MODEL"]))

    def execute(self, requests: list[backend.InferenceRequest]) -> list[backend.InferenceResponse]:
        responses = []
        for request in requests:
            inputs = (
                torch.from_numpy(backend.get_input_tensor_by_name(request, name).as_numpy())
                for name in ("lengths", "ids", "dense")
            )
            output = backend.Tensor("output", self.model.score(*inputs).numpy())
            responses.append(backend.InferenceResponse([output]))
        return responses
