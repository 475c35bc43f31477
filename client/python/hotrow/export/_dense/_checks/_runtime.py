"""Runs a graph with ONNX Runtime, on torch's tensors."""

from collections.abc import Mapping

import onnx
import onnxruntime
import torch

from hotrow._arrays import Array

Feeds = Mapping[str, torch.Tensor]


class Session:
    def __init__(self, graph: bytes | str, optimised: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Its errors are raised too.
        options.intra_op_num_threads = 1
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # As in the server, which says why in scoring/onnx/provider.cc.
        options.add_session_config_entry(
            "optimization.disable_specified_optimizers", "GemmTransposeFusion"
        )
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.input_shapes: dict[str, list[int | str]] = {
            each.name: each.shape for each in self._session.get_inputs()
        }
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def run(self, feeds: Feeds) -> dict[str, Array]:
        names = [each.name for each in self._session.get_outputs()]
        values = {name: _as_input(tensor) for name, tensor in feeds.items()}
        return dict(zip(names, self._session.run(names, values), strict=True))


def _as_input(tensor: torch.Tensor) -> object:
    tensor = tensor.cpu().contiguous()
    if tensor.dtype != torch.bfloat16:  # Which NumPy lacks.
        return tensor.numpy()
    bits = tensor.view(torch.uint16).numpy()
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
