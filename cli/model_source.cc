#include "cli/model_source.h"

#include <utility>

#include "base/status.h"

namespace hotrow::cli {

absl::StatusOr<Config> ModelSource::Read() const {
  HOTROW_ASSIGN_OR_RETURN(Config result, config.empty() ? Config() : ReadConfig(config));
  HOTROW_RETURN_IF_ERROR(ResolveModels(result, checkpoint));
  return result;
}

absl::StatusOr<std::vector<ModelPlan>> PlanModels(const Config& config) {
  std::vector<ModelPlan> plans;
  for (const ModelOptions& model : config.models) {
    HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanModel(model));
    plans.push_back(std::move(plan));
  }
  return plans;
}

}  // namespace hotrow::cli
