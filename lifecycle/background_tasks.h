// What a server does now and then, beside its requests: it looks for new versions and deltas, and
// saves hot rows. Each has its own thread, so that a long load holds up no delta. Thread-safe.

#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <stop_token>
#include <vector>

#include "base/clock.h"
#include "engine/engine.h"
#include "lifecycle/version_manager.h"

namespace hotrow {

struct BackgroundOptions {
  Duration poll_interval = std::chrono::seconds(2);
  size_t load_threads = 1;
  ShardId shard;
};

class BackgroundTasks {
 public:
  // The keeper has been started. It and the engine must outlive this.
  BackgroundTasks(const BackgroundOptions& options, std::vector<ModelOptions> models,
                  VersionManager& manager, Engine& engine, Clock& clock);

  // Abandons any load.
  ~BackgroundTasks();

  void PollNow();

 private:
  // Runs `chore` each time that `interval` has passed since it last ended.
  class Routine {
   public:
    Routine(Clock& clock, Duration interval, std::function<void()> chore);

    void RunBy(TimePoint time) const { alarm_->RingBy(time); }

   private:
    const std::unique_ptr<Alarm> alarm_;
  };

  absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadQuietly(ModelPlan plan) const;
  void FollowDeltas() const;

  const BackgroundOptions options_;
  const std::vector<ModelOptions> models_;
  Engine& engine_;
  const Clock& clock_;
  std::stop_source stop_;
  std::deque<Routine> savers_;
  Routine versions_;
  Routine deltas_;
};

}  // namespace hotrow
