// Reads one version's log of deltas and snapshots. It remembers the deltas that it has checked, so
// that a look reads only those that are new or have changed. Thread-safe.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stop_token>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/threads/mutex.h"
#include "tables/updates/log_view.h"
#include "tables/updates/version_folder.h"

namespace hotrow {

// A way to build a version's latest state: a snapshot or the base, and then deltas.
struct LogStart {
  const Snapshot* snapshot;  // Null for the base.
  Route route;               // It is not blocked.
};

class DeltaLog {
 public:
  explicit DeltaLog(VersionFolder folder) : folder_(std::move(folder)) {}

  const VersionFolder& folder() const { return folder_; }

  // The view has the deltas after the anchor, and also any after number `after`. `model_id` is 0 if
  // it is not known.
  absl::StatusOr<LogView> Look(uint64_t model_id, const std::stop_token& stop,
                               uint64_t after = UINT64_MAX);

  // Fails with Incomplete() if a file of the version, or a delta after the anchor, is seen to be
  // missing or not whole. It is cheap to call again.
  absl::StatusOr<LogView> LookIfWhole(const std::stop_token& stop);

  // Calls `attempt` for each start from which the log is whole, the newest first, until it succeeds
  // or fails for a cause other than that start's files. If `newer_than` is given, only snapshots
  // past that delta count.
  absl::Status TryEachStart(const std::stop_token& stop,
                            absl::FunctionRef<absl::Status(const LogStart&)> attempt,
                            std::optional<uint64_t> newer_than = {});

 private:
  struct Checked {
    CheckedStamp stamp;
    absl::StatusOr<DeltaFile> delta;
  };

  absl::StatusOr<DeltaFile> Check(uint64_t number, const std::filesystem::path& path,
                                  const std::stop_token& stop)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const VersionFolder folder_;
  Mutex mutex_;
  std::map<uint64_t, Checked> checked_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow
