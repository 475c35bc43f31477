apiVersion: v2
name: hotrow
description: Embedding lookups for recommendation models, sharded and replicated
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"  # The pods use gRPC probes.
