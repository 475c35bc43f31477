#include "lifecycle/version_manager.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "fmt/ranges.h"
#include "lifecycle/deltas.h"
#include "lifecycle/warm_start.h"

namespace hotrow {
namespace {

// Superseded versions stay this long after the last sign that a peer needs them.
constexpr Duration kSupersededGrace = std::chrono::seconds(1);

absl::Status CheckNotStopped(const std::stop_token& stop) {
  return stop.stop_requested() ? Cancelled("it was stopped") : absl::OkStatus();
}

std::string NumbersOf(const Versions& versions) {
  std::vector<uint64_t> numbers;
  for (const auto& version : versions) numbers.push_back(version->number);
  return fmt::to_string(fmt::join(numbers, ","));
}

}  // namespace

absl::Status VersionManager::Apply(const ModelList& list, const LoadContext& context) {
  std::vector<Model> models;
  std::vector<Model*> changed;
  models.reserve(list.models.size());
  for (const ModelOptions& options : list.models) {
    const Model* before = Find(options.name);
    if (before == nullptr) {
      // At the start, the engine has the model already, so that it can say that it is loading.
      auto state = engine_.registry().Find(options.name).value_or(nullptr);
      models.push_back({state ? state : engine_.NewModel(options.name), VersionTracker(options)});
    } else {
      models.push_back(*before);
      if (!NeedsLoading(options) && before->tracker.options().versions == options.versions)
        continue;
      models.back().tracker = before->tracker.WithOptions(options);
    }
    changed.push_back(&models.back());
  }
  absl::Status status = Stage(changed, context);
  if (status.ok()) status = Commit(models, changed, list.default_model, context.stop);
  models.clear();
  FreeUnused();
  return status;
}

bool VersionManager::NeedsLoading(const ModelOptions& options) const {
  const Model* model = Find(options.name);
  return model == nullptr || !LoadSameTables(model->tracker.options(), options);
}

const VersionManager::Model* VersionManager::Find(std::string_view name) const {
  const auto found = std::ranges::find(
      models_, name, [](const Model& model) { return std::string_view(model.state->name()); });
  return found == models_.end() ? nullptr : &*found;
}

absl::Status VersionManager::Stage(const std::vector<Model*>& changed, const LoadContext& context) {
  for (Model* model : changed) HOTROW_RETURN_IF_ERROR(model->tracker.Open());
  // Every model's default version comes first, so that no spare version can take its memory.
  for (Model* model : changed) {
    while (!model->tracker.has_default() && model->tracker.may_get_default() &&
           Step(*model, context)) {
    }
    HOTROW_RETURN_IF_ERROR(CheckNotStopped(context.stop));
    HOTROW_RETURN_IF_ERROR(model->tracker.CheckHasDefault());
  }
  for (Model* model : changed) {
    while (Step(*model, context)) {
    }
  }
  return CheckNotStopped(context.stop);
}

absl::Status VersionManager::Commit(std::vector<Model>& models, const std::vector<Model*>& changed,
                                    const std::string& default_model, const std::stop_token& stop) {
  Versions removed;  // The default version of each model that goes.
  {
    const MutexLock lock(deltas_mutex_);
    for (Model* model : changed) {
      const VersionSet set = model->tracker.ToServe();
      for (const auto& version : set.versions)
        ApplyDeltas(*version, set.options.overlay_size, &engine_, stop);
      HOTROW_RETURN_IF_ERROR(CheckNotStopped(stop));
      if (const Model* before = Find(model->state->name())) {
        HOTROW_RETURN_IF_ERROR(model->tracker.CheckCanReplace(before->tracker));
        KeepForPeers(*model, *before);
      }
    }

    Models states;
    for (const Model& model : models) states.push_back(model.state);
    for (const Model& model : models_) {
      const auto served = model.state->Choose(0);
      if (served.ok() && std::ranges::count(states, model.state) == 0)
        removed.push_back((*served)->version);
    }
    for (const Model* model : changed) Publish(*model);
    engine_.SetModels(states, default_model);
  }
  for (const Model* model : changed) {
    if (model->tracker.has_default()) continue;
    Log(LogLevel::kWarning, "waiting for a first version: a numbered subfolder with a file READY",
        {{"model", model->state->name()},
         {"folder", model->tracker.options().checkpoint.native()}});
  }
  for (const auto& version : removed) SaveHotRows(*version);
  models_.swap(models);
  return absl::OkStatus();
}

void VersionManager::Refresh(const LoadContext& context) {
  // Withdrawn versions go first, so that a rollback waits for no load.
  for (Model& model : models_) {
    model.tracker.Poll();
    model.tracker.UnloadUnwanted();
    Publish(model);
  }
  for (Model& model : models_) {
    FreeUnused();
    model.tracker.BeginRound(engine_.clock().Now());
    while (Step(model, context)) Publish(model);
    DropSupersededIfUnneeded(model, context.stop);
  }
  FreeUnused();
}

void VersionManager::FollowDeltas(const std::stop_token& stop) {
  for (const auto& model : engine_.registry().All()) {
    const MutexLock lock(deltas_mutex_);
    const VersionSet set = model->version_set();
    for (const auto& version : set.All())
      ApplyDeltas(*version, set.options.overlay_size, &engine_, stop);
  }
}

bool VersionManager::Step(Model& model, const LoadContext& context) {
  VersionTracker& tracker = model.tracker;
  const std::optional<VersionAction> action = tracker.NextAction();
  if (!action || context.stop.stop_requested()) return false;
  if (action->kind == VersionAction::kLoad) {
    FreeUnused();
    const VersionFolder& folder = tracker.FolderOf(action->number);
    std::vector<FileStamp> signature = folder.Signature();
    const TimePoint began = engine_.clock().Now();
    auto version = loader_.Load(tracker.options(), folder, *model.state, context);
    if (context.stop.stop_requested()) return false;
    if (version.ok()) {
      tracker.OnLoaded(*std::move(version));
    } else {
      tracker.OnFailed(action->number, version.status(), std::move(signature), began,
                       engine_.clock().Now());
    }
  }
  tracker.UnloadUnwanted();
  return true;
}

void VersionManager::Publish(const Model& model) {
  VersionSet set = model.tracker.ToServe();
  set.superseded = model.superseded;
  const bool is_news =
      model.tracker.has_folder() && set.versions != model.state->version_set().versions;
  const std::string numbers = NumbersOf(set.versions);
  engine_.Serve(*model.state, std::move(set));
  if (is_news)
    Log(LogLevel::kInfo, "serving", {{"model", model.state->name()}, {"versions", numbers}});
}

void VersionManager::KeepForPeers(Model& model, const Model& before) const {
  if (!NeedsLoading(model.tracker.options())) return;
  Versions kept = model.tracker.ToServe().versions;
  model.superseded.clear();
  for (const auto& old : before.state->version_set().All()) {
    // Peers tell versions apart by number and fingerprint, so one of each such pair is enough.
    const auto same_to_peers = [&](const auto& version) {
      return version->number == old->number && version->fingerprint == old->fingerprint;
    };
    if (old->shard.count == 1 || std::ranges::any_of(kept, same_to_peers)) continue;
    kept.push_back(old);
    model.superseded.push_back(old);
  }
  model.superseded_until = engine_.clock().Now() + kSupersededGrace;
}

void VersionManager::DropSupersededIfUnneeded(Model& model, const std::stop_token& stop) {
  if (model.superseded.empty()) return;
  const auto peers_serve = [&](const auto& version) { return engine_.PeersServe(*version, stop); };
  if (model.state->TakeSupersededUse() ||
      std::ranges::none_of(model.tracker.ToServe().versions, peers_serve)) {
    model.superseded_until = engine_.clock().Now() + kSupersededGrace;
  } else if (engine_.clock().Now() >= model.superseded_until) {
    model.superseded.clear();
    Publish(model);
    Log(LogLevel::kInfo, "every shard has the new settings", {{"model", model.state->name()}});
  }
}

void VersionManager::FreeUnused() {
  if (!loader_.FreeUnused()) return;
  for (Model& model : models_) model.tracker.OnMemoryFreed();
}

}  // namespace hotrow
