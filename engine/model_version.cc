#include "engine/model_version.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "cache/monitor.h"

namespace hotrow {
namespace {

absl::Status CheckTier(std::string_view tier, size_t needed, size_t capacity) {
  if (needed <= capacity) return absl::OkStatus();
  return ResourceExhausted(
      "the tables need {} of {}, but there is only {}; try a lower precision, placement: cached, "
      "or a smaller cache",
      FormatSize(needed), tier, FormatSize(capacity));
}

}  // namespace

absl::Status CheckMemory(std::span<const ModelPlan> plans, const Backend& backend) {
  MemoryUse needed;
  for (const ModelPlan& plan : plans) needed += backend.Estimate(plan.sources, plan.cache);
  const MemoryUse capacity = backend.Capacity();
  HOTROW_RETURN_IF_ERROR(CheckTier("memory", needed.host, capacity.host));
  return CheckTier("GPU memory", needed.device, capacity.device);
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadModel(ModelPlan plan, Backend& backend,
                                                              const LoadOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(auto tables, Within("model " + Quote(plan.name),
                                              backend.Load(plan.sources, plan.cache, options)));
  ModelVersion version{
      .name = std::move(plan.name), .schema = std::move(plan.schema), .tables = std::move(tables)};
  if (const auto layout = cache::Layout::For(plan.sources, plan.cache); !layout.empty()) {
    version.cache = std::make_shared<cache::Monitor>(layout, plan.cache.policy);
    if (!plan.cache.state_file.empty())
      version.state_file.emplace(plan.cache.state_file, plan.sources);
  }
  return std::make_shared<const ModelVersion>(std::move(version));
}

}  // namespace hotrow
