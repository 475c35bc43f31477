"""gRPC's own health and reflection clients, work against the real server."""

import grpc
import torch
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from safetensors.torch import save_file
from serving import serve


def test_health_and_reflection(tmp_path):
    save_file({"t": torch.zeros(1, 1)}, tmp_path / "t.safetensors")
    with (
        serve(tmp_path / "t.safetensors") as client,
        grpc.insecure_channel(client.target) as channel,
    ):
        health = health_pb2_grpc.HealthStub(channel)
        for service in ["", "liveness"]:
            request = health_pb2.HealthCheckRequest(service=service)
            assert health.Check(request).status == health_pb2.HealthCheckResponse.SERVING
            assert next(health.Watch(request)).status == health_pb2.HealthCheckResponse.SERVING

        pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        methods = pool.FindServiceByName("hotrow.v1.Embeddings").methods
        assert [method.name for method in methods] == ["Lookup", "Score", "Describe", "Stats"]
        assert pool.FindServiceByName("grpc.health.v1.Health").methods
