// What `serve` checks before it loads anything, at the start and at each reload of the config.

#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "cli/model_source.h"

namespace hotrow::cli {

// Plans the default version of each model for which `needs_loading` is true, except those whose
// folder has no version yet.
absl::StatusOr<std::vector<ModelPlan>> PlanModelsToLoad(
    const Config& config, absl::FunctionRef<bool(const ModelOptions&)> needs_loading);

// Refuses models that cannot be served as they are configured, with a command that helps where
// there is one, and warns of settings that will have no effect.
absl::Status CheckModels(const ModelSource& source, const Config& config,
                         std::vector<ModelPlan> plans, const Backends& backends);

}  // namespace hotrow::cli
