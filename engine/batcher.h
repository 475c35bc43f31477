// Joins queued jobs into batches and runs them on a backend. Thread-safe.
//
// The batcher has no workers. Whichever thread calls Dispatch(), or hears that a batch has ended,
// starts batches for as long as there are jobs and the backend has room. Each batch takes all that
// is queued for one model version, up to the cap: a lone request never waits, and batches grow with
// load. Jobs that expire or are cancelled are dropped before they cost any work, and an alarm fails
// expired ones on time even while the backend is stuck.

#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/backend.h"
#include "base/clock.h"
#include "base/units.h"
#include "engine/job.h"
#include "engine/observer.h"

namespace hotrow {

struct BatchingOptions {
  size_t max_ids = 65'536;             // In a batch. It caps the bags too.
  size_t max_output_size = 16 * kMiB;  // Bytes that a batch writes.
  size_t max_queued_requests = 10'000;

  // How long a request may wait for others to join it, though never for more than half the time to
  // its deadline.
  Duration max_delay{};

  Workload cap() const { return {max_ids, max_ids, max_output_size}; }
};

class Batcher {
 public:
  Batcher(const BatchingOptions& options, Backend& backend, Clock& clock, Observer& observer);
  ~Batcher();

  enum class Admission : uint8_t { kQueued, kFull, kDraining };

  // Queues a job that has pieces, taking it from `job`, or leaves it there. Call Dispatch() soon.
  Admission Add(std::shared_ptr<Job>& job);

  // Starts what can be started. Short batches may run, and their jobs finish, on this thread.
  void Dispatch() { Pump(nullptr); }

  // Whether a job has been added since the last Dispatch().
  bool needs_dispatch() const { return needs_dispatch_.load(std::memory_order_relaxed); }

  // Refuses further jobs, and returns once all that were added have finished.
  void Drain();

 private:
  class Flight;
  using Jobs = std::vector<std::shared_ptr<Job>>;
  using Queue = std::list<std::shared_ptr<Job>>;

  // Reuses `landed`, if not null, and then starts batches until no more can be.
  void Pump(Flight* landed);

  // Returns true if the batch has already ended, so that the caller should reuse the flight.
  bool Launch(Flight& flight, bool may_run_inline);
  void Land(Flight& flight, BatchResult result);

  // These need `mutex_`. Jobs that they let go of last are added to `finished`.
  Flight* Board(TimePoint now, Jobs& finished);
  void DropExpired(TimePoint now, Jobs& finished);
  Queue::iterator Dequeue(Queue::iterator job, Jobs& finished);
  TimePoint DepartureTime() const;

  const BatchingOptions options_;
  Backend& backend_;
  Clock& clock_;
  Observer& observer_;
  std::vector<Flight> flights_;  // One for each batch that the backend can run at once.
  std::atomic<bool> needs_dispatch_ = false;

  std::mutex mutex_;
  Queue queue_;
  std::vector<Flight*> idle_flights_;
  TimePoint next_expiry_ = kNever;  // When to look for expired jobs next.
  size_t pumping_threads_ = 0;
  bool draining_ = false;
  std::condition_variable pump_ended_;

  const std::unique_ptr<Alarm> alarm_;  // Last, so that it stops ringing before the rest is gone.
};

}  // namespace hotrow
