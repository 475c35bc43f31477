#include "lifecycle/version_loader.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/system/exhaustion.h"
#include "base/system/heap.h"
#include "lifecycle/deltas/deltas.h"
#include "lifecycle/warm_start.h"

namespace hotrow {

absl::StatusOr<std::shared_ptr<const ModelVersion>> VersionLoader::Load(
    const ModelOptions& options, const std::shared_ptr<DeltaLog>& log,
    std::optional<uint64_t> newer_than, const ModelState& model, const LoadContext& context) {
  std::shared_ptr<const ModelVersion> version;
  const auto load_from = [&](const LogStart& start) {
    HOTROW_ASSIGN_OR_RETURN(version, LoadFrom(start, options, log, context));
    return absl::OkStatus();
  };
  const auto load = [&] {
    HOTROW_RETURN_IF_ERROR(log->TryEachStart(context.stop, load_from, newer_than));
    return Warm(*version, model, context.stop);
  };
  HOTROW_RETURN_IF_ERROR(CatchExhaustion(load));
  if (context.stop.stop_requested()) return Cancelled("it was stopped");
  if (memory_in_use_) CountMemory(*version);
  return versions_.emplace_back(std::move(version));
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> VersionLoader::LoadFrom(
    const LogStart& start, const ModelOptions& options, const std::shared_ptr<DeltaLog>& log,
    const LoadContext& context) {
  HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanVersion(options, log->folder()));
  plan.log = log;
  if (start.snapshot != nullptr) HOTROW_RETURN_IF_ERROR(plan.StartFrom(*start.snapshot));
  HOTROW_RETURN_IF_ERROR(CheckMemory({&plan, 1}, engine_.backends(), shard_, MemoryInUse()));
  if (const std::string left_out = plan.LeftOut(); !left_out.empty())
    Log(LogLevel::kInfo, "matrices left out", {{"model", plan.name}, {"detail", left_out}});
  HOTROW_ASSIGN_OR_RETURN(auto version, context.load(std::move(plan)));

  if (!version->files->IsStillAsLoaded({.stop = context.stop}))
    return Incomplete("it was withdrawn or replaced while it loaded");
  ApplyDeltas(*version, options.versions.overlay_size, nullptr, context.stop);
  if (context.stop.stop_requested()) return Cancelled("it was stopped");
  // Deltas that were published during the load may still be arriving.
  const DeltaProgress::State reached = version->deltas->state();
  const uint64_t wanted =
      start.route.entries.empty() ? 0 : start.route.entries.back().position.delta;
  if (!reached.report.must_reload && reached.applied.delta >= std::min(wanted, reached.report.last))
    return version;
  if (absl::IsResourceExhausted(reached.report.blocked)) return reached.report.blocked;
  return Incomplete("{}", reached.report.blocked.ok() ? "its files changed while it loaded"
                                                      : Message(reached.report.blocked));
}

absl::Status VersionLoader::Warm(const ModelVersion& version, const ModelState& model,
                                 const std::stop_token& stop) const {
  if (const auto current = model.Choose(0); current.ok())
    return InheritHotRows(version, *(*current)->version, stop);
  return RestoreHotRows(version, stop,
                        engine_.registry().IsReady() ? Traffic::kServing : Traffic::kNone);
}

bool VersionLoader::FreeUnused() {
  if (std::erase_if(versions_, [](const auto& version) { return version.use_count() == 1; }) == 0)
    return false;
  memory_in_use_.reset();
  std::erase_if(retired_, [](const auto& version) { return version.expired(); });
  TrimHeap();
  return true;
}

bool VersionLoader::CanFreeRetired() const {
  return std::ranges::any_of(retired_,
                             [](const auto& version) { return version.use_count() == 1; });
}

const std::vector<MemoryUse>& VersionLoader::MemoryInUse() {
  if (!memory_in_use_) {
    memory_in_use_.emplace(engine_.backends().size());
    for (const auto& version : versions_) CountMemory(*version);
  }
  return *memory_in_use_;
}

void VersionLoader::CountMemory(const ModelVersion& version) {
  for (size_t i = 0; i < memory_in_use_->size(); ++i) (*memory_in_use_)[i] += version.MemoryOf(i);
}

}  // namespace hotrow
