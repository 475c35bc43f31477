// Joins queued jobs into batches and runs them on a backend. Thread-safe.
//
// The batcher has no workers. Whichever thread calls Dispatch(), or hears that a batch has ended,
// starts batches for as long as there are jobs and the backend has room. Each batch takes all that
// is queued for one model version, up to the cap: a lone request never waits, and batches grow with
// load. Jobs that expire or are cancelled are dropped before they cost any work, and an alarm fails
// expired ones on time even while the backend is stuck. Models that have jobs take turns, and a job
// that would wait for over half of its time is refused at once.

#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "backends/backend.h"
#include "base/clock.h"
#include "base/units.h"
#include "engine/batching/queued_request.h"
#include "engine/batching/throughput_estimator.h"
#include "engine/request/observer.h"

namespace hotrow {

struct BatchingOptions {
  size_t max_ids = 65'536;              // In a batch. It caps the bags too.
  size_t max_output_size = 16 * kMiB;   // Bytes that a batch writes.
  size_t max_queued_requests = 10'000;  // For each model and origin.

  // How long a request may wait for others to join it, though never for more than half the time to
  // its deadline.
  Duration max_delay{};

  BatchSize cap() const { return {max_ids, max_ids, max_output_size}; }
};

class Batcher {
 public:
  Batcher(const BatchingOptions& options, size_t models, Backend& backend, Clock& clock,
          Observer& observer);
  ~Batcher();

  // Queues the work, or refuses it at once. Call Dispatch() soon.
  void Add(const DeviceTables& device, const LookupPlan& lookup_plan, const RequestContext& context,
           LookupExecutor::Done done);

  // Starts what can be started. Short batches may run, and their jobs finish, on this thread.
  void Dispatch() { RunBatches(nullptr); }

  // Whether a job has been added since the last Dispatch().
  bool needs_dispatch() const { return needs_dispatch_.load(std::memory_order_relaxed); }

  // Waits until no batch is running on the share, and starts none until `change` has returned. Then
  // waits for the share to have a turn, if it has work.
  void BetweenBatches(const DeviceTables& device, absl::FunctionRef<void()> change);

  // Stops waiting for batches to fill, and returns once no job is left.
  void Drain();

 private:
  class InFlightBatch;
  using Requests = std::vector<std::shared_ptr<QueuedRequest>>;
  using Queue = std::list<std::shared_ptr<QueuedRequest>>;

  // What one model has in the queue.
  struct Backlog {
    PerOrigin<size_t> requests{};
    size_t cost = 0;  // Of a piece of each.
  };

  absl::Status Enqueue(const std::shared_ptr<QueuedRequest>& request);

  // Reuses `landed`, if not null, and then starts batches until no more can be.
  void RunBatches(InFlightBatch* completed);

  // Returns true if the batch has already ended, so that the caller should reuse the flight.
  bool Launch(InFlightBatch& batch, bool may_run_inline);
  void Complete(InFlightBatch& batch, BatchResult result);

  // These need `mutex_`. Jobs that they let go of last are added to `finished`.
  void Release(InFlightBatch& batch);
  InFlightBatch* FormBatch(TimePoint now, Requests& finished);
  void FillBatch(InFlightBatch& batch, TimePoint now, Requests& finished);
  void DropExpired(TimePoint now, Requests& finished);
  Queue::iterator Dequeue(Queue::iterator request, Requests& finished);
  void SetAlarm(TimePoint now, TimePoint start_time);
  TimePoint NextStartTime() const;

  const BatchingOptions options_;
  Backend& backend_;
  Clock& clock_;
  Observer& observer_;
  std::vector<InFlightBatch> batches_;  // One for each batch that the backend can run at once.
  std::atomic<bool> needs_dispatch_ = false;

  std::mutex mutex_;
  Queue queue_;
  std::vector<Backlog> backlogs_;  // Per model.
  size_t turn_ = 0;                // The model of the last batch.
  size_t running_cost_ = 0;
  ThroughputEstimator throughput_;
  std::vector<InFlightBatch*> idle_batches_;
  TimePoint next_expiry_ = kNever;  // When to look for expired jobs next.
  size_t dispatching_threads_ = 0;
  size_t changing_threads_ = 0;            // In BetweenBatches().
  std::list<const DeviceTables*> paused_;  // By those.
  bool draining_ = false;
  std::condition_variable progressed_;

  const std::unique_ptr<Alarm> alarm_;  // Last, so that it stops ringing before the rest is gone.
};

}  // namespace hotrow
