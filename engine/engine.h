// Answers lookups for a set of models, from this process's devices and from its peers. Every
// protocol comes in through Enqueue(). Thread-safe.
//
// A request's way is: validate (request_plan.h), reserve memory (budget.h), resolve ids
// (resolve_ids.h), route (router.h), cut (piece.h), batch (batcher.h), run (backends/backend.h),
// merge (scatter.h). With one shard and one device there is no routing or merging.

#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/buffer_pool.h"
#include "base/clock.h"
#include "engine/batching/batcher.h"
#include "engine/model_registry.h"
#include "engine/request/lookup.h"
#include "engine/request/memory_budget.h"
#include "engine/request/observer.h"
#include "engine/request/request_plan.h"
#include "engine/sharding/peers.h"

namespace hotrow {

struct EngineOptions {
  BatchingOptions batching;
  Limits limits;
  Duration peer_timeout = std::chrono::seconds(10);  // For requests that have no deadline.
};

class Engine {
 public:
  // Each of `models` is refused as still loading until it is served. The backends, the clock,
  // the observer and the peers must outlive the engine. Only a sharded model needs peers.
  Engine(const EngineOptions& options, std::vector<std::string> models, Backends backends,
         Clock& clock, Observer& observer, Peers* peers = nullptr);
  ~Engine();

  // Replaces a model's versions, which were loaded on the engine's backends. Requests that have
  // begun keep theirs, so the caller should hold on to one that it retires until it is the last to.
  void Serve(const VersionSet& version_set);

  // For changing rows of a version that is being served. Only its own lookups wait meanwhile.
  void BetweenBatches(const DeviceTables& device, absl::FunctionRef<void()> change);

  // Calls `done` once, on any thread, perhaps before returning. All that `request` points to must
  // stay valid until then.
  void Lookup(const RequestView& request, TimePoint deadline, std::stop_token cancelled,
              LookupDone done) {
    Enqueue(request, deadline, std::move(cancelled), std::move(done));
    Dispatch();
  }

  // Lookup() in two steps, so that a caller with several requests at hand gets them batched. A
  // peer's part is answered from this process alone.
  void Enqueue(const RequestView& request, TimePoint deadline, std::stop_token cancelled,
               LookupDone done);
  void Enqueue(const PartView& part, TimePoint deadline, std::stop_token cancelled,
               LookupDone done);
  void Dispatch();
  bool needs_dispatch() const;

  // Refuses further requests, and returns once all that were accepted have been answered.
  void Drain();

  const ModelRegistry& registry() const { return registry_; }
  const Limits& limits() const { return options_.limits; }
  const Backends& backends() const { return backends_; }
  size_t in_flight_bytes() const;
  std::vector<ModelSnapshot> Snapshot() const { return registry_.Snapshot(clock_.Now()); }

 private:
  struct PendingRequest;

  Executors ExecutorsFor(const ModelVersion& version);

  std::unique_ptr<PendingRequest> Begin(Origin origin, TimePoint deadline,
                                        std::stop_token cancelled, LookupDone done);

  // These fill in `pending`.
  absl::Status Pin(std::string_view model, uint64_t number, PendingRequest& pending);
  absl::StatusOr<RequestPlan> Admit(const RequestView& request,
                                    std::span<IdCounters* const> counters,
                                    PendingRequest& pending) const;
  absl::StatusOr<RequestPlan> Admit(const PartView& part, PendingRequest& pending);

  void Run(absl::StatusOr<RequestPlan> plan, std::unique_ptr<PendingRequest> pending);
  // Whether it has taken the request, to try it on an older version than a peer refused.
  bool FallBack(const absl::Status& refusal, std::unique_ptr<PendingRequest>& pending);

  void Finish(LookupResult answer, std::unique_ptr<PendingRequest> pending);

  const EngineOptions options_;

  const Backends backends_;
  const Clock& clock_;
  Observer& observer_;
  Peers* const peers_;
  ModelRegistry registry_;
  PerOrigin<MemoryBudget> in_flight_;
  BufferPool merge_buffers_;
  std::atomic<TimePoint> fallbacks_unlogged_until_;

  std::mutex mutex_;
  size_t unanswered_ = 0;
  bool draining_ = false;
  std::condition_variable answered_;

  std::deque<Batcher> batchers_;  // Per backend. Last, so that no request frees a version.
};

}  // namespace hotrow
