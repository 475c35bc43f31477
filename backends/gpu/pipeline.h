// Runs batches on a GPU, each with one upload and one to five kernel launches. Thread-safe.
//
// Each batch in flight has a slot, with its own buffers and its own stream. So a lone batch passes
// through no other stream, and batches overlap freely. Only batches that use the same cache wait
// for each other, as cache/gpu/kernels.cuh requires.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/gpu/runtime.h"
#include "backends/gpu/staging/staging.h"
#include "backends/gpu/watchdog.h"
#include "base/threads/mutex.h"

namespace hotrow::gpu {

class Pipeline {
 public:
  // The number of slots, and so the most batches that can be in flight.
  static constexpr size_t kDepth = 3;

  // A batch owns its slot from Prepare() until the SlotPtr is destroyed.
  struct Slot;
  struct ReturnSlot {
    void operator()(Slot* slot) const;

    Pipeline* pipeline;
  };
  using SlotPtr = std::unique_ptr<Slot, ReturnSlot>;

  // The slots divide `pinned` among them, and each allocates as much of the GPU's memory. Their
  // buffers grow if a batch needs more. If `pinned` is empty, each batch gets new buffers of
  // exactly its size instead. Fails if the kernels cannot run on this GPU.
  static absl::StatusOr<std::unique_ptr<Pipeline>> Create(Runtime& runtime, Watchdog& watchdog,
                                                          const Memory& pinned,
                                                          const Memory& replies);
  ~Pipeline();

  // Waits for a free slot, and stages a batch in it. Fails if the GPU has failed.
  absl::StatusOr<SlotPtr> Prepare(const StagingInput& input);

  // Queues the slot's work, and returns the event that marks its end.
  absl::StatusOr<Event*> Submit(Slot& slot);

  // Call this once that event is reached. See Staging::Deliver().
  static std::vector<cache::Counts> Deliver(const Slot& slot);

  // Whether the slot's batch is small, and the only one in flight.
  bool IsBrief(const Slot& slot);

 private:
  Pipeline(Runtime& runtime, Watchdog& watchdog, bool exact_buffers);

  SlotPtr AwaitFreeSlot();
  absl::Status Reserve(Memory& memory, MemoryKind kind, size_t bytes);
  absl::Status SubmitCacheKernels(Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache_mutex_);
  absl::Status TryKernels();

  Runtime& runtime_;
  Watchdog& watchdog_;
  const bool exact_buffers_;
  std::vector<Slot> slots_;

  Mutex cache_mutex_;  // Batches that use a cache are submitted one at a time, in epoch order.

  Mutex free_mutex_;
  CondVar freed_;
  std::vector<Slot*> free_ ABSL_GUARDED_BY(free_mutex_);
};

}  // namespace hotrow::gpu
