// The three threads that keep a running server up to date. They are separate so that a long load
// holds up neither deltas nor saving. None of them serves requests. Thread-safe.
//
//  - The models thread reloads the config, and loads and frees versions.
//  - The deltas thread applies new deltas, at each poll and whenever a peer turns out to have one.
//  - The saving thread writes each cache's state file.

#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <stop_token>
#include <string>

#include "base/clock.h"
#include "engine/engine.h"
#include "lifecycle/config_watcher.h"
#include "lifecycle/version_manager.h"

namespace hotrow {

struct BackgroundOptions {
  Duration poll_interval = std::chrono::seconds(2);
  size_t load_threads = 1;
  ShardId shard;
  const DenseLoader* dense_loader = nullptr;
};

class BackgroundTasks {
 public:
  // `config` is null if there is no config file to watch. It and the arguments that are given by
  // reference must outlive this object, and no other thread may use it or `manager` meanwhile.
  BackgroundTasks(const BackgroundOptions& options, ConfigWatcher* config, VersionManager& manager,
                  Engine& engine, Clock& clock);

  // Abandons any load, and waits for the threads to end.
  ~BackgroundTasks();

  // For SIGHUP. Reloads the config and looks for versions and deltas, without waiting for a poll.
  void PollNow();

 private:
  // Each thread's work. It returns when it should run next.
  TimePoint UpdateModels();
  TimePoint UpdateDeltas();
  TimePoint SaveCaches();

  absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadAtLowPriority(ModelPlan plan) const;

  const BackgroundOptions options_;
  ConfigWatcher* const config_;
  VersionManager& manager_;
  Engine& engine_;
  const Clock& clock_;
  std::stop_source stop_;
  std::atomic<bool> reload_requested_ = false;
  std::map<std::string, TimePoint> last_saved_;  // By model. Only the saving thread uses it.

  // These own the threads. They are last, so that the threads end before the rest is destroyed.
  const std::unique_ptr<Alarm> saving_;
  const std::unique_ptr<Alarm> deltas_;
  const std::unique_ptr<Alarm> models_;
};

}  // namespace hotrow
