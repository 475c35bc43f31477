// A request for scores, from its arrival until it is answered.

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

// Several threads may score its samples at once, so CompleteRows() and Store() are thread-safe.
class ScoreRequest {
 public:
  // Its outputs may take `max_output_bytes`.
  ScoreRequest(const RequestView& view, std::shared_ptr<const ModelState> model,
               RequestContext context, size_t max_output_bytes, LookupDone done);

  const RequestView& view() const { return view_; }
  const RequestContext& context() const { return context_; }
  const std::shared_ptr<const ModelState>& model() const { return outcome_.model; }

  // How many samples it seems to have, before it has been validated. It is at least 1.
  size_t expected_samples() const { return expected_samples_; }

  // Counts it against the memory budget while it waits for its lookup. From BeginLookup() on, the
  // engine does that.
  absl::Status ReserveWhileWaiting();
  void BeginLookup(TimePoint now);

  // Takes the engine's answer, and returns its status. The methods that follow need that to be OK.
  absl::Status EndLookup(Outcome looked_up, TimePoint now);

  const ModelVersion& version() const { return *outcome_.reply.version; }
  const DenseHalf& dense() const { return *version().dense; }
  const GraphFeed& feed() const { return outcome_.reply.feed; }

  // Whether the two have one graph, and inputs that differ only in their samples.
  bool CanShareRunWith(const ScoreRequest& other) const;

  // Runs the feed's copies, unless that has been done. It must come before the rows are read.
  absl::Status CompleteRows();

  // Takes the outputs of some samples, which are from `first_row` of a run that had `run_samples`.
  absl::Status Store(SampleRange samples, std::span<const DenseTensor> outputs, size_t first_row,
                     size_t run_samples);

  // Answers the request, at any stage. Neither the engine nor a run may have it.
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

  const RequestView view_;
  const RequestContext context_;
  const size_t expected_samples_;
  const size_t max_output_bytes_;
  Outcome outcome_;
  Duration waited_{};  // In the ranker's queue, in the stages that it has left.
  std::optional<TimePoint> waiting_since_;  // Set while it waits for its lookup or for a run.
  LookupDone done_;

  Mutex mutex_;
  bool rows_are_whole_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<DenseTensor> scores_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Outputs> outputs_ ABSL_GUARDED_BY(mutex_);  // Null until a run has ended.
};

}  // namespace hotrow
