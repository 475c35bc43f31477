#include "backends/gpu/pipeline.h"

#include <bit>
#include <utility>

#include "base/status.h"

namespace hotrow::gpu {

struct Pipeline::Slot {
  Memory staging;  // Pinned host memory.
  Memory input;
  Memory output;
  std::unique_ptr<Event> uploaded;
  std::unique_ptr<Event> computed;
  std::unique_ptr<Event> downloaded;
  StagedBatch batch;
  size_t output_bytes = 0;
  cache::CacheStorage* cache_storage = nullptr;
};

void Pipeline::ReturnSlot::operator()(Slot* slot) const {
  const MutexLock lock(pipeline->free_mutex_);
  pipeline->free_.push_back(slot);
  pipeline->freed_.NotifyOne();
}

Pipeline::Pipeline(Runtime& runtime) : runtime_(runtime), slots_(kDepth) {}
Pipeline::~Pipeline() = default;

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Create(Runtime& runtime, size_t input_bytes,
                                                           size_t output_bytes) {
  std::unique_ptr<Pipeline> pipeline(new Pipeline(runtime));
  for (auto* stream : {&pipeline->uploads_, &pipeline->kernels_, &pipeline->downloads_}) {
    HOTROW_ASSIGN_OR_RETURN(*stream, runtime.NewStream());
  }
  for (Slot& slot : pipeline->slots_) {
    for (auto* event : {&slot.uploaded, &slot.computed, &slot.downloaded}) {
      HOTROW_ASSIGN_OR_RETURN(*event, runtime.NewEvent());
    }
    HOTROW_RETURN_IF_ERROR(pipeline->Reserve(slot, input_bytes, output_bytes));
    const MutexLock lock(pipeline->free_mutex_);
    pipeline->free_.push_back(&slot);
  }
  HOTROW_RETURN_IF_ERROR(
      WithContext("the kernels do not run on " + runtime.name(), pipeline->TryKernels()));
  return pipeline;
}

absl::StatusOr<Pipeline::SlotPtr> Pipeline::Prepare(const Staging& staging, size_t output_bytes) {
  HOTROW_ASSIGN_OR_RETURN(SlotPtr slot, AwaitFreeSlot());
  HOTROW_RETURN_IF_ERROR(Reserve(*slot, staging.Bytes(), output_bytes));
  slot->batch = staging.Write(slot->staging.host, slot->input.device, slot->output.device);
  slot->output_bytes = output_bytes;
  slot->cache_storage = staging.cache_storage;
  return slot;
}

void Pipeline::Abandon(const absl::Status& reason) {
  const MutexLock lock(free_mutex_);
  abandoned_ = reason;
  freed_.NotifyAll();
}

absl::Status Pipeline::Submit(Slot& slot, std::byte* reply) {
  StagedBatch& batch = slot.batch;
  const MutexLock lock(submit_mutex_);
  HOTROW_RETURN_IF_ERROR(uploads_->Upload(slot.input.device, slot.staging.host, batch.bytes));
  HOTROW_RETURN_IF_ERROR(uploads_->Record(*slot.uploaded));

  HOTROW_RETURN_IF_ERROR(kernels_->Wait(*slot.uploaded));
  // The epoch advances under the lock, so that batches reach the stream in epoch order.
  if (slot.cache_storage != nullptr) batch.cache.epoch = slot.cache_storage->AdvanceEpoch();
  HOTROW_RETURN_IF_ERROR(Launch(Kernel::kProbe, batch.cache.map.blocks(), &batch.cache));
  HOTROW_RETURN_IF_ERROR(Launch(Kernel::kFill, batch.cache.map.blocks(), &batch.cache));
  HOTROW_RETURN_IF_ERROR(Launch(Kernel::kPool, batch.pool.blocks(), &batch.pool));
  HOTROW_RETURN_IF_ERROR(Launch(Kernel::kPermute, batch.permute.blocks(), &batch.permute));
  HOTROW_RETURN_IF_ERROR(kernels_->Record(*slot.computed));

  HOTROW_RETURN_IF_ERROR(downloads_->Wait(*slot.computed));
  if (slot.output_bytes > 0)
    HOTROW_RETURN_IF_ERROR(downloads_->Download(reply, slot.output.device, slot.output_bytes));
  return downloads_->Record(*slot.downloaded);
}

absl::Status Pipeline::Await(Slot& slot) { return slot.downloaded->Await(); }

absl::StatusOr<Pipeline::SlotPtr> Pipeline::AwaitFreeSlot() {
  const MutexLock lock(free_mutex_);
  while (free_.empty() && abandoned_.ok()) freed_.Wait(free_mutex_);
  HOTROW_RETURN_IF_ERROR(abandoned_);
  Slot* slot = free_.back();
  free_.pop_back();
  return SlotPtr(slot, {this});
}

absl::Status Pipeline::Reserve(Slot& slot, size_t input_bytes, size_t output_bytes) {
  const auto grow = [&](Memory& memory, MemoryKind kind, size_t bytes) -> absl::Status {
    if (memory.bytes >= bytes) return absl::OkStatus();
    HOTROW_ASSIGN_OR_RETURN(memory, runtime_.Allocate(kind, std::bit_ceil(bytes)));
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(grow(slot.staging, MemoryKind::kPinned, input_bytes));
  HOTROW_RETURN_IF_ERROR(grow(slot.input, MemoryKind::kDevice, input_bytes));
  return grow(slot.output, MemoryKind::kDevice, output_bytes);
}

absl::Status Pipeline::Launch(Kernel kernel, uint32_t blocks, const void* argument) {
  return blocks == 0 ? absl::OkStatus() : kernels_->Launch(kernel, blocks, argument);
}

// Launches each kernel with no work. That also loads the kernels, so the first request does not
// have to wait for it.
absl::Status Pipeline::TryKernels() {
  const CacheLaunch cache{.map = {.warp_width = kBlockThreads}};
  const PoolLaunch pool{.map = {.warp_width = runtime_.warp_width()}};
  const PermuteLaunch permute{.warp_width = runtime_.warp_width()};
  const MutexLock lock(submit_mutex_);
  HOTROW_RETURN_IF_ERROR(Launch(Kernel::kProbe, 1, &cache));
  HOTROW_RETURN_IF_ERROR(Launch(Kernel::kFill, 1, &cache));
  HOTROW_RETURN_IF_ERROR(Launch(Kernel::kPool, 1, &pool));
  HOTROW_RETURN_IF_ERROR(Launch(Kernel::kPermute, 1, &permute));
  HOTROW_RETURN_IF_ERROR(kernels_->Record(*slots_[0].computed));
  return slots_[0].computed->Await();
}

}  // namespace hotrow::gpu
