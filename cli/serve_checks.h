// What `serve` checks before it loads anything, and can only explain in terms of its command line.

#pragma once

#include <span>

#include "absl/status/status.h"
#include "backends/backend.h"
#include "cli/model_source.h"
#include "engine/model/shard_assignment.h"

namespace hotrow::cli {

// Refuses a table that would be served from a file that holds it at another precision, and gives
// the `pack` command to run.
absl::Status CheckPacked(const ModelSource& source, const Config& config,
                         std::span<const ModelPlan> plans, const Backend& backend);

// Refuses a slice that cannot be served from its file, and warns of one that saves no memory.
absl::Status CheckSlices(std::span<const ModelPlan> plans, ShardId shard, const Backend& backend);

// Refuses a state file whose saving would destroy something, and warns of settings that will have
// no effect. There is a plan for each of the config's models.
absl::Status CheckCaches(const ModelSource& source, const Config& config,
                         std::span<const ModelPlan> plans);

}  // namespace hotrow::cli
