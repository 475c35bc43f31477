// How far a loaded version has got in its log of deltas. Thread-safe, though one thread at a time
// applies deltas.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "backends/backend.h"
#include "base/threads/mutex.h"
#include "tables/formats/manifest.h"

namespace hotrow {

class DeltaProgress {
 public:
  // A delta whose new keys did not fit, and what they need on each device.
  struct MemoryShortage {
    LogPosition delta;
    std::vector<MemoryUse> needed;
  };

  // What the last look at the log found.
  struct Report {
    // Sets `blocked`, to a cause other than a delta's size.
    void Block(absl::Status cause) {
      blocked = std::move(cause);
      too_large.reset();
      lacks_memory.reset();
    }

    uint64_t last = 0;         // The log's last number.
    uint64_t snapshot = 0;     // The last delta in its newest snapshot.
    absl::Status blocked;      // Why the version cannot follow the log to its end.
    bool must_reload = false;  // Only a new copy of the version can.
    std::vector<std::string> strays;

    // Set if a delta did not fit in the overlays: where it leads, and versions.overlay_size at the
    // time.
    std::optional<std::pair<LogPosition, size_t>> too_large;
    std::optional<MemoryShortage> lacks_memory;
  };

  // All of these are as of one moment.
  struct State {
    LogPosition applied;  // The last delta that is applied in full.
    LogPosition begun;    // The last that may have changed any row.
    WallTime written_at;  // When the file of `applied` was written.
    uint64_t left_out_rows = 0;
    Report report;
  };

  DeltaProgress(LogPosition start, WallTime written_at, uint64_t left_out_rows);

  // The last delta in the snapshot that the version was loaded from, or 0.
  uint64_t snapshot() const { return snapshot_; }

  // The numbers of State::applied and State::begun, with no lock.
  uint64_t applied() const { return applied_; }
  uint64_t begun() const { return begun_; }

  State state() const;

  void Begin(LogPosition position);
  void Complete(WallTime written_at, uint64_t left_out_rows);
  void SetReport(Report report);

  // The position that the version had at a delta. Its history is 0 if that is not known.
  LogPosition PositionAt(uint64_t delta) const;

  // Whether the version has passed that delta's number by another history.
  bool Contradicts(LogPosition other) const;

  // Notes that a peer has begun `delta`. Returns true, once for each number, if this version has
  // not.
  bool IsNews(uint64_t delta);

 private:
  const uint64_t snapshot_;
  std::atomic<uint64_t> applied_;
  std::atomic<uint64_t> begun_;
  std::atomic<uint64_t> heard_of_ = 0;

  mutable Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_);
  std::deque<LogPosition> recent_ ABSL_GUARDED_BY(mutex_);  // In order, ending with `begun`.
};

}  // namespace hotrow
