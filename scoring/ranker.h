// Answers requests for scores. It has the engine look up a request's rows, queues the request, and
// runs the dense half on threads of its own. So a slow graph never runs on a thread that reads
// requests or does lookups. Thread-safe.
//
// A request holds its version from the lookup to the end, so both halves are of that version.
//
// Each thread takes the next model in turn, and starts a run with the first request in its queue.
// If the graph is batchable, the run is filled up from the requests behind that one, to at most
// `max_samples`, but never waits for more. A larger request is cut into several runs, and after
// each the shorter requests move ahead of it. Any other graph gets one whole request.
//
// Invariants.
//  - Every request's `done` is called exactly once, with no lock held.
//  - A request that has expired or been cancelled enters no further run. The alarm fails expired
//    requests on time, and stops a run once all of its requests have expired.

#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <stop_token>
#include <thread>
#include <vector>

#include "backends/buffer_pool.h"
#include "base/clock.h"
#include "base/threads/mutex.h"
#include "engine/batching/throughput_estimator.h"
#include "engine/engine.h"
#include "scoring/dense_run.h"

namespace hotrow {

struct ScoringOptions {
  size_t threads = 1;
  size_t max_samples = 256;             // In one run of a batchable graph.
  size_t max_queued_requests = 10'000;  // For each model.
};

class Ranker {
 public:
  // The engine and the clock must outlive the ranker.
  Ranker(const ScoringOptions& options, Engine& engine, Clock& clock);
  ~Ranker();

  // As Engine::Enqueue(), for a request that has `dense` set, and Engine::Dispatch() must follow in
  // the same way. The reply has `scores`. The request is refused at once, as overload, if its
  // model's queue is full or if it would wait there for over half of the time to its deadline.
  void Enqueue(const RequestView& request, TimePoint deadline, std::stop_token cancelled,
               LookupDone done) ABSL_LOCKS_EXCLUDED(mutex_);

  // Drains the engine, and returns once every request has been answered.
  void Drain() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  using Requests = std::list<std::shared_ptr<ScoreRequest>>;

  struct ModelQueue {
    std::weak_ptr<const ModelState> model;
    std::shared_ptr<MemoryBudget> run_budget;
    Requests requests;
    size_t cost = 0;  // The sum of their CostOf().
    ThroughputEstimator throughput;
  };

  struct Run {
    std::shared_ptr<ModelQueue> queue;
    std::vector<RunEntry> entries;
    TimePoint started;
    TimePoint deadline = TimePoint::min();  // The last of its requests'.
    std::stop_source stop;
  };

  void OnLookedUp(Outcome outcome, RequestContext context, LookupDone done)
      ABSL_LOCKS_EXCLUDED(mutex_);
  ModelQueue& QueueOf(const std::shared_ptr<const ModelState>& model)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Fails with Overloaded() if a request of this many samples would wait too long in the queue.
  absl::Status CheckRoom(const ModelQueue& queue, const RequestContext& context,
                         size_t samples) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The most samples that one run may take of the request.
  size_t MaxSamplesOf(const ScoreRequest& request) const;

  // The work, in samples, by which the request holds up a short one behind it.
  size_t CostOf(const ScoreRequest& request) const;

  void Work() ABSL_LOCKS_EXCLUDED(mutex_);
  void Execute(Run& run) ABSL_LOCKS_EXCLUDED(mutex_);

  // These move the requests that nothing holds any longer to `ended`, for Finish().
  void Fill(Run& run, Requests& ended) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Complete(Run& run, Requests& ended) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Requests::iterator Dequeue(ModelQueue& queue, Requests::iterator request, Requests& ended)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Answers the requests. It releases the mutex meanwhile.
  void Finish(Requests& ended) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Returns when to look again.
  TimePoint DropExpired() ABSL_LOCKS_EXCLUDED(mutex_);

  const ScoringOptions options_;
  Engine& engine_;
  Clock& clock_;
  BufferPool input_buffers_;

  // For the tensors that graphs make as they run. It is apart from the requests' budget, which a
  // full queue uses up.
  const std::shared_ptr<MemoryPool> run_memory_;

  Mutex mutex_;
  std::list<std::shared_ptr<ModelQueue>> queues_
      ABSL_GUARDED_BY(mutex_);  // In the order of their turns.
  std::list<Run> runs_ ABSL_GUARDED_BY(mutex_);
  size_t unanswered_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the requests that have been queued.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar queued_;
  CondVar answered_;

  // These are last, so that they stop before the rest is destroyed.
  const std::unique_ptr<Alarm> alarm_;
  std::vector<std::jthread> threads_;
};

}  // namespace hotrow
