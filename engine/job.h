// An accepted request, from the moment it is queued until its `done` is called.

#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "engine/lookup.h"
#include "engine/piece.h"

namespace hotrow {

struct Job {
  // Why the job should not run any further, or OK.
  absl::Status Check(TimePoint now) const;

  // Keeps a piece's results, which are at `offset` in a batch's output. Different pieces may be
  // stored at the same time.
  void Store(size_t piece, const BatchResult& result, size_t offset);

  // Calls `done`. No piece may be running.
  void Finish(TimePoint now);

  size_t model = 0;
  TimePoint arrived;
  TimePoint deadline;
  const Cancellation* cancelled = nullptr;
  LookupDone done;
  std::vector<Piece> pieces;
  std::vector<std::vector<int64_t>> resolved_ids;  // Some of the pieces' rows point into these.
  Reply reply;  // Its `buffers` have an entry per piece, which points at that piece's output.

  // The batcher's lock guards the rest.
  absl::Status status;
  std::optional<TimePoint> started;
  Duration fetch_time{};  // Summed over its batches, which may have overlapped.
  size_t next_piece = 0;
  size_t holders = 1;  // The queue, and each batch with a piece. The last finishes the job.
};

}  // namespace hotrow
