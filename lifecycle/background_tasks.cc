#include "lifecycle/background_tasks.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <exception>
#include <future>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "lifecycle/deltas.h"
#include "lifecycle/warm_start.h"

namespace hotrow {
namespace {

// A load gets about a tenth of a core that requests want too. With less it might hold a lock for
// long.
constexpr int kLoadNiceness = 10;

}  // namespace

BackgroundTasks::Routine::Routine(Clock& clock, Duration interval, std::function<void()> chore)
    : alarm_(clock.NewAlarm([&clock, interval, chore = std::move(chore)] {
        chore();
        return clock.Now() + interval;
      })) {
  RunBy(clock.Now() + interval);
}

BackgroundTasks::BackgroundTasks(const BackgroundOptions& options, std::vector<ModelOptions> models,
                                 VersionManager& manager, Engine& engine, Clock& clock)
    : options_(options),
      models_(std::move(models)),
      engine_(engine),
      clock_(clock),
      versions_(clock, options.poll_interval,
                [this, &manager] {
                  manager.Refresh([this](ModelPlan plan) { return LoadQuietly(std::move(plan)); },
                                  stop_.get_token());
                }),
      deltas_(clock, options.poll_interval, [this] { FollowDeltas(); }) {
  for (size_t i = 0; i < models_.size(); ++i) {
    if (!models_[i].cache || models_[i].cache->state_file.empty()) continue;
    savers_.emplace_back(clock, models_[i].cache->save_interval, [&engine, i] {
      SaveHotRows(*engine.registry().Choose(i, 0).value()->version);
    });
  }
}

BackgroundTasks::~BackgroundTasks() { stop_.request_stop(); }

void BackgroundTasks::PollNow() {
  versions_.RunBy(clock_.Now());
  deltas_.RunBy(clock_.Now());
}

// On a thread of its own, since a thread cannot raise its priority again.
absl::StatusOr<std::shared_ptr<const ModelVersion>> BackgroundTasks::LoadQuietly(
    ModelPlan plan) const {
  Log(LogLevel::kInfo, "loading", {{"model", plan.name}, {"version", plan.folder.number}});
  const auto load = [&] {
    setpriority(PRIO_PROCESS, gettid(),
                std::max(getpriority(PRIO_PROCESS, gettid()), kLoadNiceness));
    return LoadModel(std::move(plan), engine_.backends(),
                     {.threads = options_.load_threads, .stop = stop_.get_token()}, options_.shard);
  };
  try {
    return std::async(std::launch::async, load).get();
  } catch (const std::exception& error) {  // Out of memory or threads.
    return ResourceExhausted("{}", error.what());
  }
}

void BackgroundTasks::FollowDeltas() const {
  for (size_t i = 0; i < models_.size(); ++i) {
    for (const auto& version : engine_.registry().VersionsOf(i)) {
      ApplyDeltas(*version, models_[i].versions.overlay_size, &engine_, stop_.get_token());
    }
  }
}

}  // namespace hotrow
