"""Sends every user's history to hotrow with a stock gRPC client, and compares with TorchRec.

python query.py ratings.dat movies.safetensors
"""

import argparse
import sys
from pathlib import Path

import grpc
import numpy as np
from safetensors.torch import load_file
from train import Ranker, jagged, read_histories

# grpcio-tools compiles the proto, which it looks for on sys.path.
sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
messages, services = grpc.protos_and_services("hotrow/v1/embeddings.proto")


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare hotrow's answers with TorchRec's.")
    parser.add_argument("ratings", type=Path)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--target", default="127.0.0.1:50051")
    arguments = parser.parse_args()

    histories, movies = read_histories(arguments.ratings)
    model = Ranker(movies)
    model.load_state_dict(load_file(arguments.checkpoint))
    channel = grpc.insecure_channel(arguments.target, [("grpc.max_receive_message_length", -1)])
    hotrow = services.EmbeddingsStub(channel)

    worst = 0.0
    for start in range(0, len(histories), 256):
        users = histories[start : start + 256]
        features = jagged([user[:-1] for user in users], [user[-1] for user in users])
        request = messages.LookupRequest(
            features=features.keys(),
            lengths=features.lengths().tolist(),
            ids=features.values().tolist(),
        )
        tensor = hotrow.Lookup(request, timeout=10).tensors[0]
        served = np.frombuffer(tensor.data, np.float32).reshape(tensor.rows, sum(tensor.dims))

        expected = model.sparse(features).values().detach().numpy()
        np.testing.assert_allclose(served, expected, rtol=1e-5, atol=1e-5)
        worst = max(worst, float(np.abs(served - expected).max()))
    print(f"{len(histories)} users agree with TorchRec; the largest difference is {worst:.2g}")


if __name__ == "__main__":
    main()
