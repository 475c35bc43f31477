#include "lifecycle/version_loader.h"

#include <malloc.h>

#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/system/exhaustion.h"
#include "lifecycle/deltas.h"
#include "lifecycle/warm_start.h"

namespace hotrow {

absl::StatusOr<std::shared_ptr<const ModelVersion>> VersionLoader::Load(
    const ModelOptions& options, const VersionFolder& folder, const ModelState& model,
    const LoadContext& context) {
  HOTROW_ASSIGN_OR_RETURN(
      auto version, CatchExhaustion([&] { return Prepare(options, folder, model, context); }));
  return versions_.emplace_back(std::move(version));
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> VersionLoader::Prepare(
    const ModelOptions& options, const VersionFolder& folder, const ModelState& model,
    const LoadContext& context) const {
  HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanVersion(options, folder));
  HOTROW_RETURN_IF_ERROR(CheckMemory({&plan, 1}, engine_.backends(), shard_, MemoryInUse()));
  if (const std::string left_out = plan.LeftOut(); !left_out.empty())
    Log(LogLevel::kInfo, "matrices left out", {{"model", plan.name}, {"detail", left_out}});
  HOTROW_ASSIGN_OR_RETURN(auto version, context.load(std::move(plan)));
  ApplyDeltas(*version, options.versions.overlay_size, nullptr, context.stop);
  if (const auto current = model.Choose(0); current.ok()) {
    HOTROW_RETURN_IF_ERROR(InheritHotRows(*version, *(*current)->version, context.stop));
  } else {
    const Traffic traffic = engine_.registry().IsReady() ? Traffic::kServing : Traffic::kNone;
    HOTROW_RETURN_IF_ERROR(RestoreHotRows(*version, context.stop, traffic));
  }
  if (context.stop.stop_requested()) return Cancelled("it was stopped");
  if (!folder.path.empty() && !folder.IsCurrent())
    return Unavailable("it was withdrawn or replaced while it loaded");
  return version;
}

bool VersionLoader::FreeUnused() {
  if (std::erase_if(versions_, [](const auto& version) { return version.use_count() == 1; }) == 0)
    return false;
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  return true;
}

std::vector<MemoryUse> VersionLoader::MemoryInUse() const {
  std::vector<MemoryUse> use(engine_.backends().size());
  for (const auto& version : versions_) {
    for (size_t i = 0; i < use.size(); ++i) use[i] += version->devices[i].tables->memory();
    for (const IdMap& map : version->id_maps) use[0].host += map.bytes();
  }
  return use;
}

}  // namespace hotrow
