// The methods of hotrow.v1.Embeddings that describe the server: Describe and Stats.

#pragma once

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "hotrow/v1/embeddings.pb.h"

namespace hotrow {

// Fails with UNAVAILABLE while no model has a version.
absl::StatusOr<v1::DescribeResponse> Describe(const Engine& engine);

v1::StatsResponse Stats(const Engine& engine);

}  // namespace hotrow
