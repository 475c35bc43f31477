// Moves batches through a GPU: one upload, one to four launches and one download each. Thread-safe.
//
// Every kernel runs on one stream, and the copies on one each way, so that the next batch's upload
// and the last one's download overlap a batch's kernels. Each batch in flight has a *slot* with its
// own buffers and events; those are all that orders the three streams.

#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/gpu/runtime.h"
#include "backends/gpu/staging.h"
#include "base/threads/mutex.h"

namespace hotrow::gpu {

class Pipeline {
 public:
  static constexpr size_t kDepth = 3;

  // Owned by a batch from Prepare() until the pointer is destroyed.
  struct Slot;
  struct ReturnSlot {
    void operator()(Slot* slot) const;

    Pipeline* pipeline;
  };
  using SlotPtr = std::unique_ptr<Slot, ReturnSlot>;

  // Slots start with buffers of these sizes, and grow if a batch needs more. Fails unless the
  // kernels run on this GPU.
  static absl::StatusOr<std::unique_ptr<Pipeline>> Create(Runtime& runtime, size_t input_bytes,
                                                          size_t output_bytes);
  ~Pipeline();

  // Waits for a free slot, and stages a batch in it. `output_bytes` includes the cache's counts.
  absl::StatusOr<SlotPtr> Prepare(const Staging& staging, size_t output_bytes);

  // Fails every Prepare() from now on, and any that waits: the slots in use may never come back.
  void Abandon(const absl::Status& reason);

  // Queues the slot's work. `reply` is pinned memory, and holds the output once Await() returns.
  absl::Status Submit(Slot& slot, std::byte* reply);
  static absl::Status Await(Slot& slot);

 private:
  explicit Pipeline(Runtime& runtime);

  absl::StatusOr<SlotPtr> AwaitFreeSlot();
  absl::Status Reserve(Slot& slot, size_t input_bytes, size_t output_bytes);
  absl::Status TryKernels();
  absl::Status Launch(Kernel kernel, uint32_t blocks, const void* argument)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(submit_mutex_);

  Runtime& runtime_;

  Mutex submit_mutex_;  // Keeps the batches in the same order on every stream.
  std::unique_ptr<Stream> uploads_ ABSL_PT_GUARDED_BY(submit_mutex_);
  std::unique_ptr<Stream> kernels_ ABSL_PT_GUARDED_BY(submit_mutex_);
  std::unique_ptr<Stream> downloads_ ABSL_PT_GUARDED_BY(submit_mutex_);

  std::vector<Slot> slots_;
  Mutex free_mutex_;
  CondVar freed_;
  std::vector<Slot*> free_ ABSL_GUARDED_BY(free_mutex_);
  absl::Status abandoned_ ABSL_GUARDED_BY(free_mutex_);
};

}  // namespace hotrow::gpu
