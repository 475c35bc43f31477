// A request whose rows have been looked up, and which waits for its scores.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "base/threads/mutex.h"
#include "engine/request/lookup.h"

namespace hotrow {

// Some consecutive samples of a request. For a graph that is not batchable, it has them all.
struct SampleRange {
  size_t first = 0;
  size_t count = 0;
};

// Several threads may score its samples at once, so the methods are thread-safe.
class ScoreRequest {
 public:
  // `looked_up` is the engine's answer, and must be OK. Outputs may take `max_output_bytes`.
  ScoreRequest(Outcome looked_up, RequestContext request_context, TimePoint now,
               size_t max_output_bytes, LookupDone done);

  const RequestContext& context() const { return context_; }
  const DenseHalf& dense() const { return *outcome_.reply.version->dense; }
  const GraphFeed& feed() const { return outcome_.reply.feed; }
  const std::shared_ptr<const ModelState>& model() const { return outcome_.model; }

  // Whether the two have one graph, and inputs that differ only in their samples.
  bool CanShareRunWith(const ScoreRequest& other) const;

  // Runs the feed's copies, unless that has been done. It must come before the rows are read.
  absl::Status CompleteRows();

  // Takes the outputs of some samples, which are from `first_row` of a run that had `run_samples`.
  absl::Status Store(SampleRange samples, std::span<const DenseTensor> outputs, size_t first_row,
                     size_t run_samples);

  // Answers the request. No run may have any of its samples.
  void Finish(TimePoint now);

  // The ranker's mutex guards these.
  size_t samples_left() const { return feed().samples - next_sample; }
  absl::Status status;
  size_t next_sample = 0;  // The first that no run has taken.
  size_t holders = 1;      // The runs that have some of its samples, and its queue.
  std::optional<TimePoint> started;

 private:
  // The bytes of the graph's outputs.
  struct Outputs {
    std::vector<std::vector<std::byte>> tensors;
    MemoryBudget::Reservation beyond_request;  // If they are larger than all that it has reserved.
  };

  absl::Status Allocate(std::span<const DenseTensor> outputs) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Outcome outcome_;
  const RequestContext context_;
  const TimePoint queued_;
  const size_t max_output_bytes_;
  LookupDone done_;

  Mutex mutex_;
  bool rows_are_whole_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<DenseTensor> scores_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Outputs> outputs_ ABSL_GUARDED_BY(mutex_);  // Null until a run has ended.
};

}  // namespace hotrow
