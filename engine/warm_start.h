// Carries a cache's hot rows over a restart. What goes wrong with the file is logged, and costs at
// most a cold start.

#pragma once

#include <memory>
#include <mutex>
#include <stop_token>

#include "absl/status/status.h"
#include "backends/backend.h"
#include "base/clock.h"
#include "cache/hot_rows.h"
#include "engine/model_version.h"

namespace hotrow {

// Looks up the rows, coldest first and each as often as its frequency, so that any cache ends up as
// the one that listed them was. The lookups are not counted.
absl::Status WarmUp(const ModelVersion& version, Backend& backend, const cache::HotRows& hot,
                    const std::stop_token& stop);

// Warms up from the model's state file, if it has one. Fails only if the lookups do.
absl::Status RestoreHotRows(const ModelVersion& version, Backend& backend,
                            const std::stop_token& stop);

// Writes a model's state file now and then. Thread-safe.
class HotRowSaver {
 public:
  // The version must have a state file.
  HotRowSaver(std::shared_ptr<const ModelVersion> version, Duration interval, Clock& clock);

  void Save();

 private:
  const std::shared_ptr<const ModelVersion> version_;
  std::mutex mutex_;  // Held while saving.
  const std::unique_ptr<Alarm> alarm_;
};

}  // namespace hotrow
