#include "lifecycle/background_tasks.h"

#include <algorithm>
#include <future>
#include <utility>

#include "base/log.h"
#include "base/threads/priority.h"
#include "lifecycle/warm_start.h"

namespace hotrow {

BackgroundTasks::BackgroundTasks(const BackgroundOptions& options, ConfigWatcher* config,
                                 VersionManager& manager, Engine& engine, Clock& clock)
    : options_(options),
      config_(config),
      manager_(manager),
      engine_(engine),
      clock_(clock),
      saving_(clock.NewAlarm([this] { return SaveCaches(); })),
      deltas_(clock.NewAlarm([this] { return UpdateDeltas(); })),
      models_(clock.NewAlarm([this] { return UpdateModels(); })) {
  saving_->RingBy(SaveCaches());  // The first call only notes the time.
  deltas_->RingBy(clock.Now() + options.poll_interval);
  models_->RingBy(clock.Now() + options.poll_interval);
  engine.OnNewDelta([this] { deltas_->RingBy(clock_.Now()); });
}

BackgroundTasks::~BackgroundTasks() {
  engine_.OnNewDelta({});
  stop_.request_stop();
}

void BackgroundTasks::PollNow() {
  reload_requested_ = true;
  models_->RingBy(clock_.Now());
  deltas_->RingBy(clock_.Now());
}

TimePoint BackgroundTasks::UpdateModels() {
  LowerPriority(Priority::kUpdates);
  const LoadContext context{[this](ModelPlan plan) { return LoadAtLowPriority(std::move(plan)); },
                            stop_.get_token()};
  if (config_ != nullptr)
    reload_requested_.exchange(false) ? config_->Reload(context) : config_->Poll(context);
  manager_.Refresh(context);
  return clock_.Now() + options_.poll_interval;
}

TimePoint BackgroundTasks::UpdateDeltas() {
  LowerPriority(Priority::kUpdates);
  manager_.FollowDeltas(stop_.get_token());
  return clock_.Now() + options_.poll_interval;
}

TimePoint BackgroundTasks::SaveCaches() {
  TimePoint next = clock_.Now() + options_.poll_interval;  // To notice models that are added.
  std::map<std::string, TimePoint> last_saved;
  for (const auto& model : engine_.registry().All()) {
    const auto served = model->Choose(0);
    if (!served.ok()) continue;
    const ModelVersion& version = *(*served)->version;
    TimePoint saved = last_saved_.try_emplace(model->name(), clock_.Now()).first->second;
    if (clock_.Now() >= saved + version.cache.save_interval) {
      SaveHotRows(version);
      saved = clock_.Now();
    }
    last_saved[model->name()] = saved;
    next = std::min(next, saved + version.cache.save_interval);
  }
  last_saved_ = std::move(last_saved);
  return next;
}

// The load has a thread of its own because a thread that has lowered its priority cannot raise it
// again. Threads inherit their priority, so nothing in a load may start one that outlasts it.
absl::StatusOr<std::shared_ptr<const ModelVersion>> BackgroundTasks::LoadAtLowPriority(
    ModelPlan plan) const {
  Log(LogLevel::kInfo, "loading", {{"model", plan.name}, {"version", plan.folder.number}});
  const auto load = [&] {
    LowerPriority(Priority::kLoading);
    return LoadModel(std::move(plan), engine_.backends(),
                     {.threads = options_.load_threads, .stop = stop_.get_token()}, options_.shard,
                     options_.dense_loader);
  };
  return std::async(std::launch::async, load).get();
}

}  // namespace hotrow
