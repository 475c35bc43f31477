// What a version's log held at one look, and the rules for following it. The rules read nothing but
// this, so every replica that sees the same files reaches the same state. A plain value.
//
//  - The log starts from the newest snapshot, or else from the base. That is its anchor.
//  - Each delta follows one position. A delta that was made by hand follows the number before its
//    own. One from hotrow's writer names the number and the history that it follows.
//  - If two deltas follow one position, the later one counts. That is how a writer withdraws the
//    deltas that it finds removed from the end of the log.
//  - A snapshot that holds a withdrawn delta does not count.
//  - The log is whole if its deltas lead from the anchor to the last number that has been used.

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tables/formats/delta.h"
#include "tables/updates/snapshot.h"

namespace hotrow {

// A delta, and the position that applying it leads to.
struct LogEntry {
  DeltaFile file;
  LogPosition position;
};

// The position that a delta leads to. Fails with Incomplete() if it does not follow `position`.
absl::StatusOr<LogPosition> Advance(LogPosition position, const DeltaFile& delta);

// Deltas to apply, in order.
struct Route {
  std::vector<LogEntry> entries;
  absl::Status blocked;  // Incomplete(), if they do not lead to the end of the log.
};

// What a loaded version must do to reach the end of its log.
struct CatchUp {
  Route route;
  bool must_reload = false;  // The log does not pass through the version's position.
};

struct LogView {
  LogPosition Base() const { return {0, model_id}; }
  LogPosition Anchor() const { return snapshots.empty() ? Base() : snapshots[0].position(); }

  // The way from `start` to the end of the log. From a start that is before the anchor, it has
  // entries only if they pass through the anchor.
  Route RouteFrom(LogPosition start) const;

  // `begun` is the same as `applied`, unless the next delta has been applied in part.
  CatchUp CatchUpFrom(LogPosition applied, LogPosition begun) const;

  uint64_t model_id = 0;  // If 0, the deltas are taken at their word.
  uint64_t last = 0;
  std::vector<Snapshot> snapshots;  // Those that seem whole and are of this model, newest first.
  std::map<uint64_t, absl::StatusOr<DeltaFile>> deltas;  // By number. Each may not be whole.
  std::vector<std::string> strays;  // The names of files that are not deltas, or are withdrawn.
};

}  // namespace hotrow
