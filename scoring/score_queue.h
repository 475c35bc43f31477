// One model's requests for scores that no run has finished taking. It starts no work, and reads no
// clock. Not thread-safe.
//
// A request is *waiting*, then *in its lookup*, and then *ready* for runs. It waits only while
// enough others are in the later two stages to keep every thread busy. Rows are many times the size
// of their ids, so looking them up sooner would fill the memory budget, and push them out of the
// CPU's cache before the graph reads them.

#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "engine/batching/throughput_estimator.h"
#include "scoring/dense_run.h"
#include "scoring/score_request.h"

namespace hotrow {

struct ScoringOptions {
  size_t threads = 1;
  size_t max_samples = 256;             // In one run of a batchable graph.
  size_t max_queued_requests = 10'000;  // For each model.
  std::optional<double> cpu_limit;      // That of the process, in CPUs.
};

using ScoreRequests = std::list<std::shared_ptr<ScoreRequest>>;

// Methods that have an `ended` add to it the requests that are now to be answered, because they
// have failed or have their scores, and nothing else holds them.
class ScoreQueue {
 public:
  explicit ScoreQueue(const ScoringOptions& options) : options_(options) {}

  // Returns true if the request's lookup is to begin at once, and false if the request waits. Fails
  // with Overloaded() if the queue is full, or would take over half of the time to its deadline.
  absl::StatusOr<bool> Admit(const std::shared_ptr<ScoreRequest>& request);

  // Returns the waiting requests whose lookups are to begin now.
  bool can_begin_lookups() const { return !waiting_.empty() && HasRoomFor(*waiting_.front()); }
  ScoreRequests BeginLookups();
  void EndLookup(std::shared_ptr<ScoreRequest> request, ScoreRequests& ended);

  // Takes the samples for one run, beginning with the first ready request. If its graph is
  // batchable, the run is filled up from the requests behind it. A request that is too large for a
  // run is cut, and after each part the shorter requests move ahead of it.
  bool can_begin_run() const { return !ready_.empty(); }
  std::vector<RunEntry> BeginRun(TimePoint now, ScoreRequests& ended);
  void EndRun(std::vector<RunEntry>& entries, TimePoint now, ScoreRequests& ended);

  // Fails the requests that have expired or been cancelled, and returns the next deadline.
  TimePoint DropExpired(TimePoint now, ScoreRequests& ended);

 private:
  // Whether the request's lookup may begin.
  bool HasRoomFor(const ScoreRequest& request) const;

  bool IsLarge(const ScoreRequest& request) const {
    return request.expected_samples() > options_.max_samples;
  }

  // The work, in samples, by which a request that is past waiting holds up a short one.
  size_t CostOf(const ScoreRequest& request) const;

  // The work that would be done before a new request of this size.
  size_t SamplesAheadOf(size_t samples) const;

  // The most samples that one run may take of the request.
  size_t MaxSamplesOf(const ScoreRequest& request) const;

  void AddLookup(const ScoreRequest& request);
  void Remove(std::shared_ptr<ScoreRequest> request, ScoreRequests& ended);
  ScoreRequests::iterator RemoveReady(ScoreRequests::iterator request, ScoreRequests& ended);

  const ScoringOptions options_;
  ScoreRequests waiting_;
  ScoreRequests ready_;
  size_t waiting_samples_ = 0;

  // Of the requests that are in their lookup or ready.
  size_t later_count_ = 0;
  size_t later_cost_ = 0;
  size_t large_cost_ = 0;  // The part of that which is of requests too large for one run.
  size_t runs_ahead_ = 1;  // For each thread, how many runs may be in those stages.

  // How fast the queue empties. Measuring that, and not the runs alone, takes in the lookups and
  // the other models' use of the threads.
  ThroughputEstimator throughput_;
  TimePoint last_run_ended_;
};

}  // namespace hotrow
