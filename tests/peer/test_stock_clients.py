"""The example, and gRPC's own health and reflection clients, work against the real server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from safetensors.torch import save_file
from serving import ROOT, serve

RATINGS = Path(os.environ.get("HOTROW_RATINGS", ""))


def run_example(script, *arguments):
    command = [sys.executable, ROOT / "examples" / "movies" / script, RATINGS, *arguments]
    output = subprocess.check_output(command, text=True)
    print(output)
    return output


@pytest.mark.skipif(not RATINGS.is_file(), reason="HOTROW_RATINGS names no ratings file")
def test_a_model_trained_on_real_ratings_gets_torchrecs_answers(tmp_path):
    checkpoint = tmp_path / "movies.safetensors"
    losses = [float(line.split()[-1]) for line in run_example("train.py", checkpoint).splitlines()]
    assert losses[-1] < 0.8 * losses[0]
    with serve(checkpoint) as server:
        assert "users agree" in run_example("query.py", checkpoint, "--target", server.target)


def test_health_and_reflection(tmp_path):
    save_file({"t": torch.zeros(1, 1)}, tmp_path / "t.safetensors")
    with serve(tmp_path / "t.safetensors") as server:
        health = health_pb2_grpc.HealthStub(server.channel)
        for service in ["", "liveness"]:
            request = health_pb2.HealthCheckRequest(service=service)
            assert health.Check(request).status == health_pb2.HealthCheckResponse.SERVING
            assert next(health.Watch(request)).status == health_pb2.HealthCheckResponse.SERVING

        pool = DescriptorPool(ProtoReflectionDescriptorDatabase(server.channel))
        methods = pool.FindServiceByName("hotrow.v1.Embeddings").methods
        assert [method.name for method in methods] == ["Lookup", "Describe", "Stats"]
        assert pool.FindServiceByName("grpc.health.v1.Health").methods
