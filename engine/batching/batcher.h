// Joins queued requests into batches, and runs them on one backend. Thread-safe.
//
// How a request is batched. Add() splits it into sub-requests that each fit in a batch (usually
// just one), and puts it in its model's queue. While the backend can run another batch, the batcher
// takes the next model in turn, and fills a batch from that model's queue, up to the limits in
// BatchingOptions. By default it never waits for more: a lone request starts at once, and batches
// grow only because requests queue up while the backend is busy. When the batch that has a
// request's last sub-request completes, the request's `done` is called.
//
// Threads. The batcher has no worker threads. Batches are started by whichever thread calls
// Dispatch() (in the server, one that has just read requests from gRPC), by the backend's thread on
// which a batch has just completed, and by the thread of the batcher's alarm, which rings for
// deadlines, for max_delay, and after BetweenBatches(). Such a thread goes on starting batches for
// as long as it can, and calls the `done` of requests. If nothing else is queued, the backend may
// complete a short batch on that same thread.
//
// Invariants.
//  - All sub-requests in a batch are for one version of one model.
//  - At most Backend::concurrency() batches run at once.
//  - Every request's `done` is called exactly once, with no lock held.
//  - A request that has expired or been cancelled enters no further batch. The alarm fails expired
//    requests on time, even while the backend is stuck.
//  - A batch takes one sub-request of a request, which then goes to the back of its queue, so a
//    large request cannot starve small ones.
//  - No batch runs on tables that BetweenBatches() has paused.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "backends/backend.h"
#include "base/clock.h"
#include "base/threads/mutex.h"
#include "base/units.h"
#include "engine/batching/in_flight_batch.h"
#include "engine/batching/queued_request.h"
#include "engine/batching/throughput_estimator.h"
#include "engine/request/observer.h"

namespace hotrow {

struct BatchingOptions {
  // Rows that are wider than this count as several ids, so that they do not make a batch take
  // longer.
  static constexpr size_t kColumnsPerId = 256;

  // The most ids in a batch, and the most bags too. If it is unset, the backend chooses.
  std::optional<size_t> max_ids;

  size_t max_output_size = 16 * kMiB;   // The most bytes that a batch writes.
  size_t max_queued_requests = 10'000;  // For each model, counting clients and peers apart.

  // How long a request may wait for others to join its batch. It never waits for more than half of
  // the time to its deadline.
  Duration max_delay{};
};

// A thread that runs dense halves does the lookups of scores itself if the backend lets it, even
// when more are queued. They then have its low priority, and leave their rows in its core's cache.
enum class Dispatcher : uint8_t { kAny, kScoringThread };

class Batcher {
 public:
  class ModelQueue;

  // The arguments that are given by reference, other than `options`, must outlive the batcher.
  Batcher(const BatchingOptions& options, Backend& backend, Clock& clock, Observer& observer);
  ~Batcher();

  // Queues a request. The caller must call Dispatch() soon. It is refused at once, as overload, if
  // the queue is full or if several are queued and it would wait for over half of the time to its
  // deadline. `queue` and `device` must stay alive until `done` is called.
  void Add(ModelQueue& queue, const DeviceTables& device, LookupPlan lookup_plan,
           const RequestContext& context, LookupExecutor::Done done) ABSL_LOCKS_EXCLUDED(mutex_);

  // Fails as Add() would now.
  absl::Status CheckHasRoom(const ModelQueue& queue, const RequestContext& context)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Starts as many batches as it can.
  void Dispatch(Dispatcher caller = Dispatcher::kAny) ABSL_LOCKS_EXCLUDED(mutex_) {
    RunBatches(nullptr, caller);
  }

  // Whether a request has been added since the last Dispatch().
  bool needs_dispatch() const { return needs_dispatch_.load(std::memory_order_relaxed); }

  // About how long the requests that are queued will take. It is zero if a batch could start now.
  Duration backlog() const { return backlog_.load(std::memory_order_relaxed); }

  // Calls `change` at a time when no batch is running on `device`, and starts none on it meanwhile.
  // If requests were held up, it returns only once the first of them has entered a batch, so that a
  // series of changes cannot starve them. The calling thread runs no batch.
  void BetweenBatches(const DeviceTables& device, absl::FunctionRef<void()> change)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // From now on, no request waits for its batch to fill.
  void StopDelaying() ABSL_LOCKS_EXCLUDED(mutex_);

  // Stops delaying, and returns once no request is queued or running.
  void Drain() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  using Requests = std::vector<std::shared_ptr<QueuedRequest>>;
  using RequestList = std::list<std::shared_ptr<QueuedRequest>>;

  // One of the batches that the backend can run at once.
  struct Slot;

  // The size of a batch that has one of so many `parts` of the most ids.
  BatchSize Cap(size_t parts = 1) const;

  // The largest batch that a request may be in.
  BatchSize CapFor(const QueuedRequest& request) const;

  absl::Status CheckHasRoomLocked(const ModelQueue& queue, const RequestContext& context) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Enqueue(ModelQueue& queue, const std::shared_ptr<QueuedRequest>& request)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Releases `completed`, unless it is null, and then starts batches until no more can be started.
  void RunBatches(Slot* completed, Dispatcher caller = Dispatcher::kAny)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Hands the slot's batch to the backend. Returns true if it has completed already, in which case
  // the caller must release the slot.
  bool Launch(Slot& slot, bool may_run_inline) ABSL_LOCKS_EXCLUDED(mutex_);

  // Hands out a batch's results, and finishes the requests that were waiting only for it.
  void Complete(InFlightBatch& batch, const BatchResult& result) ABSL_LOCKS_EXCLUDED(mutex_);

  // Makes a slot idle again.
  void Release(Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // FormBatch(), FillBatch(), DropExpired() and Dequeue() may drop requests that have failed. They
  // add those that no batch holds to `dropped`, for the caller to finish once it has released the
  // mutex.

  // Fills an idle slot for the next model in turn. Returns null if no request can run.
  Slot* FormBatch(TimePoint now, Requests& dropped) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FillBatch(Slot& slot, ModelQueue& queue, TimePoint now, Requests& dropped)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DropExpired(TimePoint now, Requests& dropped) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  RequestList::iterator Dequeue(ModelQueue& queue, RequestList::iterator request, Requests& dropped)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Sets the alarm for the next expiry or `start_time`, if any request is still queued.
  void SetAlarm(TimePoint now, TimePoint start_time) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // When the next batch should start, going by max_delay. It is kNever while no slot is idle.
  TimePoint NextStartTime() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Duration EstimateBacklog() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsRunning(const DeviceTables& device) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The first queued sub-request for `device`, or null.
  const SubRequest* FirstQueued(const DeviceTables& device) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const BatchingOptions options_;
  Backend& backend_;
  Clock& clock_;
  std::vector<Slot> slots_;
  std::atomic<bool> needs_dispatch_ = false;
  std::atomic<Duration> backlog_ = Duration::zero();

  Mutex mutex_;
  // The queues that are not empty, in the order of their turns.
  std::vector<ModelQueue*> queues_ ABSL_GUARDED_BY(mutex_);
  const ModelQueue* last_served_ ABSL_GUARDED_BY(mutex_) = nullptr;  // Only compared, never used.
  std::vector<Slot*> idle_slots_ ABSL_GUARDED_BY(mutex_);
  size_t running_cost_ ABSL_GUARDED_BY(mutex_) = 0;
  ThroughputEstimator throughput_ ABSL_GUARDED_BY(mutex_);
  // When to look for expired requests next.
  TimePoint next_expiry_ ABSL_GUARDED_BY(mutex_) = kNever;
  std::list<const DeviceTables*> paused_ ABSL_GUARDED_BY(mutex_);
  size_t dispatching_threads_ ABSL_GUARDED_BY(mutex_) = 0;  // Those in RunBatches().
  size_t changing_threads_ ABSL_GUARDED_BY(mutex_) = 0;     // Those in BetweenBatches().
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar progressed_;  // For the threads that wait in BetweenBatches() and Drain().

  // It is last, so that it stops ringing before the other members are destroyed. By then the queues
  // are empty, so its function does not set it again.
  const std::unique_ptr<Alarm> alarm_;
};

// One model's requests that wait for one batcher. The model owns it, and only the batcher uses it.
class Batcher::ModelQueue {
 public:
  explicit ModelQueue(ModelObserver& observer) : observer_(observer) {}

 private:
  friend Batcher;

  ModelObserver& observer_;
  RequestList requests_ ABSL_GUARDED_BY(&Batcher::mutex_);
  PerOrigin<size_t> counts_ ABSL_GUARDED_BY(&Batcher::mutex_){};

  // The estimated cost of one sub-request of each request, which is what a new request waits for.
  size_t cost_ ABSL_GUARDED_BY(&Batcher::mutex_) = 0;
};

}  // namespace hotrow
