// The methods of hotrow.v1.Embeddings that tell about the server.

#pragma once

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "hotrow/v1/embeddings.pb.h"
#include "server/metrics/metrics.h"

namespace hotrow {

// UNAVAILABLE until a model has loaded.
absl::StatusOr<v1::DescribeResponse> Describe(const Engine& engine);

v1::StatsResponse Stats(const Engine& engine, const Metrics& metrics);

}  // namespace hotrow
