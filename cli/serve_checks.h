// What `serve` checks before it loads anything, and can only explain in terms of its command line.

#pragma once

#include <span>

#include "absl/status/status.h"
#include "backends/backend.h"
#include "cli/model_source.h"

namespace hotrow::cli {

// For both, `plans` are those of `config.models`.

// Refuses a table that would be served from a file that holds it at another precision, and gives
// the `pack` command to run.
absl::Status CheckPacked(const ModelSource& source, const Config& config,
                         std::span<const ModelPlan> plans, const Backend& backend);

// Refuses a state file whose saving would destroy something, and warns of settings that will have
// no effect.
absl::Status CheckCaches(const ModelSource& source, const Config& config,
                         std::span<const ModelPlan> plans);

}  // namespace hotrow::cli
