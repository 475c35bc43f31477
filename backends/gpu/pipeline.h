// Runs batches on a GPU, each with one upload, one to four kernel launches and one download.
// Thread-safe.
//
// There is one stream for uploads, one for kernels and one for downloads, so a batch's kernels
// overlap the next batch's upload and the previous batch's download. Each batch in flight has a
// slot with its own buffers and events. Only those events order the three streams.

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
  // The number of slots, and so the most batches that can be in flight.
  static constexpr size_t kDepth = 3;

  // A batch owns its slot from Prepare() until the SlotPtr is destroyed.
  struct Slot;
  struct ReturnSlot {
    void operator()(Slot* slot) const;

    Pipeline* pipeline;
  };
  using SlotPtr = std::unique_ptr<Slot, ReturnSlot>;

  // Each slot starts with buffers of these sizes, which grow if a batch needs more. Fails if the
  // kernels cannot run on this GPU.
  static absl::StatusOr<std::unique_ptr<Pipeline>> Create(Runtime& runtime, size_t input_bytes,
                                                          size_t output_bytes);
  ~Pipeline();

  // Waits for a free slot, and stages a batch in it. `output_bytes` includes the cache's counts.
  absl::StatusOr<SlotPtr> Prepare(const Staging& staging, size_t output_bytes);

  // Makes every waiting and future Prepare() fail. It is called after a device fault, when the
  // slots that are in use may never be returned.
  void Abandon(const absl::Status& reason);

  // Submit() queues the slot's work, and Await() blocks until it is done. `reply` must be pinned
  // memory, and holds the output once Await() has returned.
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
