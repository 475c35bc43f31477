#include "cli/model_source.h"

#include <utility>

#include <algorithm>
#include <system_error>
#include "base/status.h"
#include "tables/checkpoint.h"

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

bool IsPartOf(const std::filesystem::path& file, const std::filesystem::path& checkpoint) {
  std::error_code error;
  const absl::StatusOr<Checkpoint> opened = Checkpoint::Open(checkpoint);
  return equivalent(file, checkpoint, error) || (opened.ok() && opened->Uses(file));
}

bool IsInput(const std::filesystem::path& file, const ModelSource& source, const Config& config) {
  std::error_code error;
  return equivalent(file, source.config, error) ||
         std::ranges::any_of(config.models, [&](const ModelOptions& model) {
           return IsPartOf(file, model.checkpoint);
         });
}

}  // namespace hotrow::cli
