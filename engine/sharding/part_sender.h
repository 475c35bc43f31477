// Sends the parts of requests to the shards that hold their rows. Thread-safe.
//
// A call costs both shards more than a small lookup does. So, as with a device's batches, parts are
// queued until Dispatch(), and the small ones for one shard and version then share a call. No part
// waits for others to arrive. The peer sees a single part with more items.
//
// Sharing a call
//  - Parts share only if their deadlines are close, and the call has the earliest.
//  - The call is cancelled once all of its parts are. Until then a cancelled part waits for it.
//  - If it fails for a reason that may lie with one part, each part is sent again by itself.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/threads/mutex.h"
#include "engine/request/lookup_executor.h"
#include "engine/sharding/peers.h"

namespace hotrow {

class PartSender {
 public:
  // `timeout` is for requests that have no deadline. `peers` must outlive this.
  PartSender(Peers& peers, Duration timeout);
  ~PartSender();

  // Returns an executor for the slices of `version` that `shard` holds. It takes only plans without
  // copies, and its errors name the shard. `version` and the sender must outlive its requests.
  std::unique_ptr<LookupExecutor> NewExecutor(const ModelVersion& version, uint32_t shard);

  // Sends every part that is queued.
  void Dispatch();
  bool needs_dispatch() const { return needs_dispatch_.load(std::memory_order_relaxed); }

 private:
  struct Part;
  class Call;
  class Executor;

  void Add(Part part);

  Peers& peers_;
  const Duration timeout_;
  std::atomic<bool> needs_dispatch_ = false;
  Mutex mutex_;
  std::vector<Part> queued_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow
