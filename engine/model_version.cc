#include "engine/model_version.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"

namespace hotrow {
namespace {

absl::Status CheckTier(std::string_view tier, size_t needed, size_t capacity) {
  if (needed <= capacity) return absl::OkStatus();
  return ResourceExhausted("the tables need {} of {}, but there is only {}; try a lower precision",
                           FormatSize(needed), tier, FormatSize(capacity));
}

}  // namespace

absl::Status CheckMemory(std::span<const ModelPlan> plans, const Backend& backend) {
  MemoryUse needed;
  for (const ModelPlan& plan : plans) needed += backend.Estimate(plan.sources);
  const MemoryUse capacity = backend.Capacity();
  HOTROW_RETURN_IF_ERROR(CheckTier("memory", needed.host, capacity.host));
  return CheckTier("GPU memory", needed.device, capacity.device);
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadModel(ModelPlan plan, Backend& backend,
                                                              const LoadOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(auto tables,
                          Within("model " + Quote(plan.name), backend.Load(plan.sources, options)));
  return std::make_shared<const ModelVersion>(ModelVersion{
      .name = std::move(plan.name), .schema = std::move(plan.schema), .tables = std::move(tables)});
}

}  // namespace hotrow
