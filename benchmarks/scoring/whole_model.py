"""TorchRec's DLRM as its users serve it: in one process, with int8 tables in one FBGEMM TBE.

As a program, it is a baseline server with hotrow's protocol: whole_model.py MODEL REAL_HOST:PORT
Like python_server.py, it is written for speed, and takes only every feature in order.
"""

import sys
from pathlib import Path

import fbgemm_tbe
import grpc
import python_server
import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.inference.modules import quantize_inference_model
from torchrec.models.dlrm import DLRM

from hotrow import _wire as wire

DENSE_COLUMNS = 13
DIM = 128

# The widths of the bottom MLP's layers, and of the top one's.
MLPS = {
    "small": ([64, DIM], [256, 128, 1]),
    "MLPerf": ([512, 256, DIM], [1024, 1024, 512, 256, 1]),
}


def quantised_tables(rows: list[int]) -> torch.nn.Module:
    names = [f"t{number:02}" for number in range(len(rows))]
    configs = [
        EmbeddingBagConfig(n, DIM, name, feature_names=[name])
        for name, n in zip(names, rows, strict=True)
    ]
    holder = torch.nn.ModuleDict({"tables": EmbeddingBagCollection(configs)})
    tables: torch.nn.Module = quantize_inference_model(holder)["tables"]
    return tables


def new_dlrm(tables: torch.nn.Module, mlps: str) -> torch.nn.Module:
    model: torch.nn.Module = DLRM(tables, DENSE_COLUMNS, *MLPS[mlps])
    return model.eval()


def keys_of(model: DLRM) -> list[str]:
    return list(model.sparse_arch.sparse_feature_names)


class WholeModel:
    """Scores a request as a server receives it."""

    def __init__(self, path: Path) -> None:
        fbgemm_tbe.prepare()
        self.model = torch.load(path, weights_only=False)
        self.keys = keys_of(self.model)

    @torch.inference_mode()
    def score(self, lengths: torch.Tensor, ids: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.model(dense, KeyedJaggedTensor(self.keys, ids, lengths=lengths))
        return scores

    def __call__(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        message = wire.Message(request)
        sparse, dense = message.messages(1)[0], message.messages(2)[0]
        scores = self.score(
            torch.frombuffer(sparse.view(python_server.LENGTHS), dtype=torch.int32),
            torch.frombuffer(sparse.view(python_server.IDS), dtype=torch.int64),
            torch.frombuffer(dense.view(4), dtype=torch.float32).view(-1, DENSE_COLUMNS),
        )
        output = wire.texts(1, ["output"]) + wire.delimited(2, wire.varints(tuple(scores.shape)))
        output += wire.number(3, 1) + wire.delimited(4, scores.numpy().tobytes())
        return wire.delimited(1, output) + wire.number(2, 1)


if __name__ == "__main__":
    python_server.serve("Score", WholeModel(Path(sys.argv[1])), sys.argv[2])
