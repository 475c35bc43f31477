#include "lifecycle/version_manager.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/system/exhaustion.h"
#include "fmt/ranges.h"
#include "lifecycle/deltas/deltas.h"
#include "lifecycle/warm_start.h"

namespace hotrow {
namespace {

// A model's previous configs stay this long after the last sign that a peer needs them.
constexpr Duration kPreviousConfigGrace = std::chrono::seconds(1);

// About how often a load of many models looks whether their config has changed again.
constexpr size_t kChecksOfConfig = 64;

// Peers tell versions apart by their number and fingerprint.
bool HasEquivalent(const Versions& versions, const ModelVersion& other) {
  return std::ranges::any_of(versions, [&](const auto& version) {
    return version->number == other.number && version->fingerprint == other.fingerprint;
  });
}

// Whether `a` answers every request of a peer, and makes every request to one, as `b` would.
bool Subsumes(const VersionTracker& a, const VersionTracker& b) {
  const VersionSet of_a = a.ToServe();
  const VersionSet of_b = b.ToServe();
  return (of_b.versions.empty() || of_a.options.default_version == of_b.options.default_version) &&
         std::ranges::all_of(of_b.versions, [&](const auto& version) {
           return HasEquivalent(of_a.versions, *version);
         });
}

std::string NumbersOf(const Versions& versions) {
  std::vector<uint64_t> numbers;
  for (const auto& version : versions) numbers.push_back(version->number);
  return fmt::to_string(fmt::join(numbers, ","));
}

}  // namespace

absl::Status VersionManager::Apply(const ModelList& list, const LoadContext& context,
                                   const std::function<bool()>& is_outdated) {
  std::vector<Model> models;
  std::vector<Model*> changed;
  models.reserve(list.models.size());
  for (const ModelOptions& options : list.models) {
    const Model* before = Find(options.name);
    if (before == nullptr) {
      // At the start, the engine has the model already, so that it can say that it is loading.
      auto state = engine_.registry().Find(options.name).value_or(nullptr);
      models.push_back({state ? state : engine_.NewModel(options.name), VersionTracker(options)});
      if (models_.empty()) models.back().tracker.WaitForIncompleteVersions();
    } else {
      models.push_back(*before);
      if (!HasChanged(options)) continue;
      models.back().tracker = before->tracker.WithOptions(options);
    }
    changed.push_back(&models.back());
  }
  // A model that goes is saved first, since one that comes may take over its state file.
  std::set<const ModelState*> kept;
  for (const Model& model : models) kept.insert(model.state.get());
  for (const Model& model : models_) {
    const auto served = model.state->Choose(0);
    if (served.ok() && !kept.contains(model.state.get())) SaveHotRows(*(*served)->version);
  }
  FreeUnused();
  loader_.BeginRound();
  absl::Status status = Stage(changed, context, is_outdated);
  if (status.ok()) status = Commit(models, changed, list.default_model, context.stop);
  models.clear();
  FreeUnused();
  return status;
}

bool VersionManager::HasChanged(const ModelOptions& options) const {
  return NeedsLoading(options) ||
         Find(options.name)->tracker.options().versions != options.versions;
}

bool VersionManager::NeedsLoading(const ModelOptions& options) const {
  const Model* model = Find(options.name);
  return model == nullptr || !LoadSameTables(model->tracker.options(), options);
}

const VersionManager::Model* VersionManager::Find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

absl::Status VersionManager::Stage(const std::vector<Model*>& changed, const LoadContext& context,
                                   const std::function<bool()>& is_outdated) {
  // Asking reads the whole config, so it is done more rarely the more models there are.
  const size_t steps_per_check = 1 + changed.size() / kChecksOfConfig;
  size_t steps = 0;
  bool abandoned = false;
  const auto step = [&](Model& model) {
    const bool stepped = !abandoned && Step(model.tracker, *model.state, context, [] {});
    const bool is_due = stepped && ++steps % steps_per_check == 0;
    abandoned = abandoned || context.stop.stop_requested() || (is_due && is_outdated());
    return stepped && !abandoned;
  };
  for (Model* model : changed) HOTROW_RETURN_IF_ERROR(model->tracker.Open());
  // Every model's default version comes first, so that no spare version can take its memory.
  for (Model* model : changed) {
    while (model->tracker.default_may_yet_load() && step(*model)) {
    }
    if (!abandoned) HOTROW_RETURN_IF_ERROR(model->tracker.CheckHasDefault());
  }
  // A change of `versions` alone may be an urgent rollback, so its spare versions are left to
  // Refresh().
  for (Model* model : changed) {
    while (NeedsLoading(model->tracker.options()) && step(*model)) {
    }
  }
  abandoned = abandoned || (steps % steps_per_check != 0 && is_outdated());
  return abandoned ? Cancelled("it was stopped") : absl::OkStatus();
}

absl::Status VersionManager::Commit(std::vector<Model>& models, const std::vector<Model*>& changed,
                                    const std::string& default_model, const std::stop_token& stop) {
  const MutexLock lock(deltas_mutex_);
  for (Model* model : changed) {
    const Model* before = Find(model->state->name());
    if (NeedsLoading(model->tracker.options())) {
      const VersionSet set = model->tracker.ToServe();
      for (const auto& version : set.versions)
        ApplyDeltas(*version, set.options.overlay_size, nullptr, stop);
      if (stop.stop_requested()) return Cancelled("it was stopped");
      if (before != nullptr)
        HOTROW_RETURN_IF_ERROR(model->tracker.CheckCanReplace(before->tracker));
    }
    if (before == nullptr || !sharded_) continue;
    model->previous.insert(model->previous.begin(), before->tracker);
    std::erase_if(model->previous,
                  [&](const VersionTracker& old) { return Subsumes(model->tracker, old); });
    model->previous_until = engine_.clock().Now() + kPreviousConfigGrace;
  }

  Models states;
  std::unordered_map<std::string_view, const Model*> by_name;
  for (const Model& model : models) {
    states.push_back(model.state);
    by_name[model.state->name()] = &model;
  }
  for (const Model* model : changed) {
    Serve(*model);
    if (model->tracker.has_default() || model->state->version_set().is_behind) continue;
    Log(LogLevel::kWarning, "waiting for a first version: a numbered subfolder with a file READY",
        {{"model", model->state->name()},
         {"folder", model->tracker.options().checkpoint.native()}});
  }
  engine_.SetModels(states, default_model);
  models_.swap(models);
  by_name_.swap(by_name);
  return absl::OkStatus();
}

void VersionManager::Refresh(const LoadContext& context) {
  for (Model& model : models_) {
    model.tracker.Poll();
    for (VersionTracker& tracker : model.previous) tracker.Poll();
    Serve(model);
  }
  FreeUnused();
  loader_.BeginRound();
  for (Model& model : models_) {
    const auto catch_up = [&](VersionTracker& tracker) {
      if (loader_.CanFreeRetired()) FreeUnused();
      tracker.CheckLoaded(engine_.clock().Now(), context.stop);
      Serve(model);
      tracker.BeginRound(engine_.clock().Now());
      while (Step(tracker, *model.state, context, [&] { Serve(model); })) {
      }
    };
    catch_up(model.tracker);
    DropPreviousIfUnneeded(model, context.stop);
    std::ranges::for_each(model.previous, catch_up);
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

bool VersionManager::Step(VersionTracker& tracker, const ModelState& state,
                          const LoadContext& context, absl::FunctionRef<void()> serve) {
  const std::optional<VersionAction> action = tracker.NextAction();
  if (!action || context.stop.stop_requested()) return false;
  if (action->kind == VersionAction::kLoad) {
    if (loader_.CanFreeRetired()) FreeUnused();
    VersionTracker::Attempt attempt = tracker.BeginAttempt(action->number, engine_.clock().Now());
    absl::Status status =
        CatchExhaustion([&] { return attempt.log->LookIfWhole(context.stop).status(); });
    attempt.is_costly = status.ok();
    if (status.ok()) status = LoadAndSwap(attempt, tracker, state, context, serve);
    if (context.stop.stop_requested()) return false;
    if (status.ok()) return true;
    tracker.OnFailed(std::move(attempt), status, engine_.clock().Now());
  }
  tracker.UnloadUnwanted();
  serve();
  return true;
}

absl::Status VersionManager::LoadAndSwap(const VersionTracker::Attempt& attempt,
                                         VersionTracker& tracker, const ModelState& state,
                                         const LoadContext& context,
                                         absl::FunctionRef<void()> serve) {
  HOTROW_ASSIGN_OR_RETURN(auto version, loader_.Load(tracker.options(), attempt.log,
                                                     attempt.newer_than, state, context));
  const MutexLock lock(deltas_mutex_);
  ApplyDeltas(*version, tracker.options().versions.overlay_size, nullptr, context.stop);
  if (context.stop.stop_requested()) return Cancelled("it was stopped");
  HOTROW_RETURN_IF_ERROR(tracker.OnLoaded(std::move(version)));
  tracker.UnloadUnwanted();
  serve();
  return absl::OkStatus();
}

void VersionManager::Serve(const Model& model) {
  VersionSet set = model.tracker.ToServe();
  for (const VersionTracker& tracker : model.previous) set.previous.push_back(tracker.ToServe());
  const VersionSet before = model.state->version_set();
  const bool is_news = model.tracker.has_folder() && set.versions != before.versions;
  const Versions kept = set.All();
  for (const auto& version : before.All()) {
    if (std::ranges::count(kept, version) == 0) loader_.Retire(version);
  }
  const std::string numbers = NumbersOf(set.versions);
  engine_.Serve(*model.state, std::move(set));
  if (is_news)
    Log(LogLevel::kInfo, "serving", {{"model", model.state->name()}, {"versions", numbers}});
}

bool VersionManager::PeersHaveMovedOn(const Model& model, const std::stop_token& stop) const {
  const VersionSet set = model.state->version_set();
  if (set.versions.empty() || !engine_.PeersServe(*set.Candidates(0)[0], 0, stop)) return false;
  const Versions all = set.All();
  return std::ranges::all_of(set.versions, [&](const auto& version) {
    const bool differs = std::ranges::any_of(all, [&](const auto& other) {
      return other->number == version->number && other->fingerprint != version->fingerprint;
    });
    return !differs || engine_.PeersServe(*version, version->number, stop);
  });
}

void VersionManager::DropPreviousIfUnneeded(Model& model, const std::stop_token& stop) {
  if (model.previous.empty()) return;
  if (model.state->TakePreviousUse() || !PeersHaveMovedOn(model, stop)) {
    model.previous_until = engine_.clock().Now() + kPreviousConfigGrace;
  } else if (engine_.clock().Now() >= model.previous_until) {
    model.previous.clear();
    Serve(model);
    Log(LogLevel::kInfo, "every shard has the new settings", {{"model", model.state->name()}});
  }
}

void VersionManager::FreeUnused() {
  if (!loader_.FreeUnused()) return;
  for (Model& model : models_) model.tracker.OnMemoryFreed();
}

}  // namespace hotrow
