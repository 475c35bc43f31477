#include "lifecycle/version_manager.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "fmt/ranges.h"
#include "lifecycle/deltas.h"
#include "lifecycle/warm_start.h"

namespace hotrow {
namespace {

bool IsListed(std::span<const VersionFolder> listed, uint64_t number) {
  return std::ranges::count(listed, number, &VersionFolder::number) > 0;
}

}  // namespace

VersionManager::VersionManager(std::span<const ModelOptions> models, Engine& engine, ShardId shard)
    : engine_(engine), shard_(shard) {
  for (const ModelOptions& options : models) models_.push_back({options});
}

absl::Status VersionManager::Start(const Loader& load, const std::stop_token& stop) {
  // Every model's default comes first, so that no spare version can take its room.
  for (Model& model : models_) {
    HOTROW_ASSIGN_OR_RETURN(model.listed, VersionsOf(model.options));
    model.in_folder = !model.listed[0].path.empty();
    const uint64_t preferred = model.options.versions.preferred;
    CatchUp(model, preferred != 0 ? 0 : 1, load, stop);
    if (stop.stop_requested()) return Cancelled("it was stopped");

    if (preferred != 0 && !model.loaded.contains(preferred)) {
      if (model.refusals.contains(preferred)) return model.refusals[preferred].reason;
      return NotFound("{} has no version {}", model.options.checkpoint.native(), preferred);
    }
    if (model.loaded.empty()) return model.refusals.begin()->second.reason;
  }
  for (Model& model : models_) {
    CatchUp(model, model.options.versions.keep, load, stop);
    if (stop.stop_requested()) return Cancelled("it was stopped");
    model.serving = true;
    Settle(model);
  }
  return absl::OkStatus();
}

void VersionManager::Refresh(const Loader& load, const std::stop_token& stop) {
  for (Model& model : models_) {  // First, so that a rollback waits for no load.
    if (model.in_folder) Relist(model);
  }
  for (Model& model : models_) {
    if (model.in_folder && model.listing.ok())
      CatchUp(model, model.options.versions.keep, load, stop);
  }
  FreeRetired();
}

void VersionManager::Relist(Model& model) {
  const auto listed = ListVersions(model.options.checkpoint);
  if (std::exchange(model.listing, listed.status()) != listed.status() && !listed.ok()) {
    Log(LogLevel::kError, "no version is published; the loaded ones stay",
        {{"model", model.options.name}, {"error", Message(listed.status())}});
  }
  if (!listed.ok()) return;
  model.listed = *listed;
  Settle(model);
}

void VersionManager::CatchUp(Model& model, size_t keep, const Loader& load,
                             const std::stop_token& stop) {
  std::erase_if(model.refusals,
                [&](const auto& entry) { return !IsListed(model.listed, entry.first); });
  size_t newer = 0;
  for (const VersionFolder& folder : model.listed) {
    if (stop.stop_requested()) return;
    if (newer >= keep && folder.number != model.options.versions.preferred) {
      model.refusals.erase(folder.number);
      continue;
    }
    const auto loaded = model.loaded.find(folder.number);
    if (loaded == model.loaded.end() || loaded->second->folder.ready != folder.ready) {
      TryToLoad(model, folder, load, stop);
      Settle(model);
    } else {
      model.refusals.erase(folder.number);
    }
    newer += model.loaded.count(folder.number);
  }
  Settle(model);
}

void VersionManager::TryToLoad(Model& model, const VersionFolder& folder, const Loader& load,
                               const std::stop_token& stop) {
  FreeRetired();
  std::vector<FileStamp> signature = folder.Signature();
  const auto refusal = model.refusals.find(folder.number);
  const bool refused_before =
      refusal != model.refusals.end() && refusal->second.signature == signature;
  if (refused_before && IsPermanent(refusal->second.reason)) return;

  auto version = Prepare(model, folder, load, stop);
  if (version.ok()) {
    model.refusals.erase(folder.number);
    if (auto replaced = std::exchange(model.loaded[folder.number], *std::move(version)))
      retired_.push_back(std::move(replaced));
  } else if (!absl::IsCancelled(version.status())) {
    if (refused_before && refusal->second.reason == version.status()) return;
    model.refusals[folder.number] = {std::move(signature), version.status()};
    if (!model.in_folder) return;
    Log(LogLevel::kError, "version refused",
        {{"model", model.options.name},
         {"version", folder.number},
         {"error", Message(version.status())}});
  }
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> VersionManager::Prepare(
    const Model& model, const VersionFolder& folder, const Loader& load,
    const std::stop_token& stop) {
  HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanVersion(model.options, folder));
  HOTROW_RETURN_IF_ERROR(CheckMemory({&plan, 1}, engine_.backends(), shard_, MemoryInUse()));
  if (const std::string left_out = plan.LeftOut(); !left_out.empty())
    Log(LogLevel::kInfo, "matrices left out", {{"model", plan.name}, {"detail", left_out}});
  HOTROW_ASSIGN_OR_RETURN(auto version, load(std::move(plan)));
  ApplyDeltas(*version, model.options.versions.overlay_size, nullptr, stop);
  if (model.serving) {
    const auto current = engine_.registry().Choose(&model - models_.data(), 0).value();
    HOTROW_RETURN_IF_ERROR(InheritHotRows(*version, *current->version, stop));
  } else {
    HOTROW_RETURN_IF_ERROR(RestoreHotRows(*version, stop));
  }
  if (stop.stop_requested()) return Cancelled("it was stopped");
  if (model.in_folder && !folder.IsCurrent())
    return Unavailable("it was withdrawn or replaced while it loaded");
  return version;
}

void VersionManager::Settle(Model& model) {
  if (!model.serving) return;
  const VersionOptions& options = model.options.versions;
  // If all have been removed, they stay until there is another.
  const bool any_listed = std::ranges::any_of(
      model.loaded, [&](const auto& entry) { return IsListed(model.listed, entry.first); });
  VersionSet version_set{.preferred = options.preferred, .refused = model.refusals.size()};
  std::erase_if(model.loaded, [&](const auto& entry) {
    const auto& [number, version] = entry;
    const bool wanted =
        number == options.preferred || !any_listed ||
        (IsListed(model.listed, number) && version_set.versions.size() < options.keep);
    (wanted ? version_set.versions : retired_).push_back(version);
    return !wanted;
  });

  const bool changed =
      version_set.versions != engine_.registry().VersionsOf(&model - models_.data());
  engine_.Serve(version_set);
  if (!changed || !model.in_folder) return;
  std::vector<uint64_t> numbers;
  for (const auto& version : version_set.versions) numbers.push_back(version->number);
  Log(LogLevel::kInfo, "serving",
      {{"model", model.options.name}, {"versions", fmt::to_string(fmt::join(numbers, ","))}});
}

void VersionManager::FreeRetired() {
  if (std::erase_if(retired_, [](const auto& version) { return version.use_count() == 1; }) == 0)
    return;
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  for (Model& model : models_) {  // What did not fit may now.
    for (auto& [number, refusal] : model.refusals) {
      if (absl::IsResourceExhausted(refusal.reason)) refusal.signature.clear();
    }
  }
}

std::vector<MemoryUse> VersionManager::MemoryInUse() const {
  Versions versions = retired_;
  for (const Model& model : models_) {
    for (const auto& [number, version] : model.loaded) versions.push_back(version);
  }
  std::vector<MemoryUse> use(engine_.backends().size());
  for (const auto& version : versions) {
    for (size_t i = 0; i < use.size(); ++i) use[i] += version->devices[i].tables->memory();
    for (const IdMap& map : version->id_maps) use[0].host += map.bytes();
  }
  return use;
}

}  // namespace hotrow
