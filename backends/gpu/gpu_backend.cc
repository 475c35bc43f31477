#include "backends/gpu/gpu_backend.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/debugging/leak_check.h"
#include "backends/buffer_pool.h"
#include "backends/gpu/pipeline.h"
#include "backends/gpu/transfers.h"
#include "backends/gpu/watchdog.h"
#include "backends/slab.h"
#include "base/status.h"
#include "base/system/exhaustion.h"
#include "base/system/resources.h"
#include "base/threads/mutex.h"
#include "base/threads/thread_pool.h"

namespace hotrow {
namespace {

using gpu::Memory;
using gpu::MemoryKind;
using gpu::Pipeline;

// Waking a thread can take as long as a small batch does. Returns whether the event was reached.
absl::StatusOr<bool> PollBriefly(gpu::Event& event) {
  constexpr Duration kLongestPoll = std::chrono::microseconds(150);
  const TimePoint end = SystemClock().Now() + kLongestPoll;
  absl::StatusOr<bool> is_done = event.IsDone();
  while (is_done.ok() && !*is_done && SystemClock().Now() < end) is_done = event.IsDone();
  return is_done;
}

// Everything that a thread which is stuck in the driver may be using.
struct GpuResources {
  GpuResources(std::shared_ptr<gpu::Runtime> opened, std::string label,
               const GpuBackendOptions& options)
      : runtime(std::move(opened)), watchdog(std::move(label), options.timeout, *options.clock) {}

  const std::shared_ptr<gpu::Runtime> runtime;
  gpu::Watchdog watchdog;
  Memory pinned;
  std::unique_ptr<gpu::Transfers> transfers;
  std::unique_ptr<Pipeline> pipeline;

  // A waiter's `done` may start a batch, and so wait for a slot. Some other waiter is always free
  // to return one, since at most two batches (a copy and a warm-up) are beyond concurrency().
  ThreadPool waiters{Pipeline::kDepth};
};

class GpuBackend final : public Backend, private Accelerator {
 public:
  GpuBackend(std::unique_ptr<GpuResources> gpu, GpuBackendOptions options, const Memory& replies,
             size_t free_memory)
      : options_(std::move(options)),
        free_memory_(free_memory),
        gpu_(std::move(gpu)),
        replies_({replies.owner, replies.host}, replies.bytes),
        on_device_(options_.device_pool_size, [this](size_t bytes) { return Allocate(bytes); }) {}

  // After a hang, joining a thread, freeing memory and the vendor's exit handlers could each wait
  // for ever. So nothing is released, and the process ends without running those handlers.
  ~GpuBackend() override {
    if (!gpu_->watchdog.has_hung()) return;
    absl::IgnoreLeak(gpu_.release());
    on_exit(
        [](int status, void*) {
          std::fflush(nullptr);
          std::_Exit(status);
        },
        nullptr);
  }

  std::string Describe() const override {
    return fmt::format("{}:{} ({})", options_.platform, options_.ordinal, gpu_->runtime->name());
  }

  size_t concurrency() const override { return Pipeline::kDepth; }
  BatchLimits batch_limits() const override { return options_.batch_limits; }
  Accelerator* accelerator() override { return this; }

  void SetFaultHandler(FaultHandler handler) override {
    gpu_->watchdog.SetFaultHandler(std::move(handler));
  }

  MemoryUse Capacity() const override {
    const size_t host = UsableMemory();
    return {.host = host - std::min(host, gpu_->pinned.bytes), .device = free_memory_};
  }

  // Some of the GPU's memory is left for the buffers of batches and for dense halves.
  MemoryUse Spare() const override {
    const size_t free = gpu_->watchdog
                            .Run("a query of its memory",
                                 [runtime = gpu_->runtime] { return runtime->FreeMemory(); })
                            .value_or(0);
    return {.host = SpareMemory(), .device = free - std::min(free, free_memory_ / 20)};
  }

  MemoryUse Estimate(std::span<const TableSource> tables,
                     const cache::Options& cache) const override {
    return gpu::GpuTables::Estimate(tables, cache);
  }

  absl::StatusOr<std::unique_ptr<TableSet>> Load(std::span<const TableSource> tables,
                                                 const cache::Options& cache,
                                                 const LoadOptions& options) override {
    auto set = std::make_unique<gpu::GpuTables>(*gpu_->runtime, gpu_->watchdog, *gpu_->transfers);
    HOTROW_RETURN_IF_ERROR(set->Load(tables, cache, options_.host_tier, options));
    return set;
  }

  void Run(const Batch& batch, Done done) override {
    const auto* tables = static_cast<const gpu::GpuTables*>(batch.tables);
    const size_t statuses = tables != nullptr ? batch.items.size() : 1;  // See Copy().
    const gpu::StagingInput input =
        tables != nullptr ? gpu::StagingInput{.tables = tables->views(),
                                              .cache_storage = tables->cache_storage(),
                                              .items = batch.items,
                                              .copies = batch.copies,
                                              .slabs = tables->slabs()}
                          : gpu::StagingInput{.copies = batch.copies, .copies_on_device = true};
    absl::StatusOr<Pipeline::SlotPtr> prepared =
        CatchExhaustion([&] { return gpu_->pipeline->Prepare(input); });
    if (!prepared.ok()) return done({.statuses = std::vector(statuses, prepared.status())});

    // The watchdog calls this once: for Submit(), or sooner if the GPU hangs. Submit() may go on
    // using the slot after that, since no batch gets a slot once the GPU has failed.
    Pipeline::Slot& slot = **prepared;
    auto complete = [held = *std::move(prepared), statuses,
                     done = std::move(done)](const absl::Status& status) mutable {
      BatchResult result = status.ok() ? BatchResult{.cache_counts = Pipeline::Deliver(*held)}
                                       : BatchResult{.statuses = std::vector(statuses, status)};
      held.reset();  // This frees the slot before `done`, which may start another batch.
      done(std::move(result));
    };
    const bool polls = batch.may_run_inline && gpu_->pipeline->IsBrief(slot);
    Submit(slot, polls, gpu_->watchdog.Begin("a batch", std::move(complete)));
  }

 private:
  // Queues the slot's work, and ends the watch when that ends: on this thread if polling sees it,
  // and otherwise on a waiter.
  void Submit(Pipeline::Slot& slot, bool polls, gpu::Watchdog::Watch watch) {
    // Another batch's fault fails this one too, which may have read rows that the other left unset.
    const auto end = [&watchdog = gpu_->watchdog, watch](const absl::Status& status) {
      watchdog.End(watch, status.ok() ? watchdog.fault() : watchdog.Check(status));
    };
    const absl::StatusOr<gpu::Event*> ended = gpu_->pipeline->Submit(slot);
    if (!ended.ok()) return end(ended.status());
    const absl::StatusOr<bool> is_done = polls ? PollBriefly(**ended) : false;
    if (!is_done.ok() || *is_done) return end(is_done.status());
    gpu_->waiters.Post([end, event = *ended] { end(event->Await()); });
  }

  std::string_view platform() const override { return options_.platform; }
  int ordinal() const override { return options_.ordinal; }
  BufferPool& buffers() override { return on_device_; }

  // A batch that failed may still write to the buffer that it gave back, so a fault ends lending.
  BufferPool::Buffer BorrowReply(size_t bytes) override {
    BufferPool::Buffer buffer = replies_.Borrow(bytes);
    return gpu_->watchdog.fault().ok() ? buffer : nullptr;
  }

  // It is a batch without tables, which fails as if it had one item. Only one runs at a time, so a
  // lookup waits for one at most.
  absl::Status Copy(std::span<const ColumnCopy> copies) override {
    const MutexLock lock(copy_mutex_);
    const BatchResult result = RunAndWait(*this, {.copies = copies, .may_run_inline = true});
    return result.statuses.empty() ? absl::OkStatus() : result.statuses[0];
  }

  absl::StatusOr<const std::byte*> AddressForLibrary(std::span<const std::byte> bytes) override {
    HOTROW_ASSIGN_OR_RETURN(
        const uintptr_t address,
        gpu_->runtime->AddressForLibrary(std::bit_cast<uintptr_t>(bytes.data()), bytes.size()));
    return std::bit_cast<const std::byte*>(address);
  }

  absl::StatusOr<BufferPool::Buffer> Allocate(size_t bytes) {
    HOTROW_ASSIGN_OR_RETURN(const Memory memory, AllocateToServe(*gpu_->runtime, gpu_->watchdog,
                                                                 MemoryKind::kDevice, bytes));
    return BufferPool::Buffer(memory.owner, std::bit_cast<std::byte*>(memory.device));
  }

  const GpuBackendOptions options_;
  const size_t free_memory_;  // Measured after the backend allocated its own buffers.
  std::unique_ptr<GpuResources> gpu_;
  Slab replies_;
  BufferPool on_device_;
  Mutex copy_mutex_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> NewGpuBackend(std::shared_ptr<gpu::Runtime> runtime,
                                                       const GpuBackendOptions& options) {
  auto gpu = std::make_unique<GpuResources>(
      std::move(runtime), fmt::format("{}:{}", options.platform, options.ordinal), options);
  const size_t batch_bytes = Pipeline::kDepth * options.batch_buffer_size;
  const size_t bytes = batch_bytes + options.transfer_buffer_size + options.reply_buffers_size;
  HOTROW_ASSIGN_OR_RETURN(gpu->pinned,
                          WithContext("pinning " + FormatSize(bytes),
                                      gpu->runtime->Allocate(MemoryKind::kPinned, bytes)));
  const Memory replies = gpu->pinned.Slice(0, options.reply_buffers_size);
  const Memory transfers = gpu->pinned.Slice(replies.bytes, options.transfer_buffer_size);
  const Memory batches = gpu->pinned.Slice(replies.bytes + transfers.bytes, batch_bytes);

  HOTROW_ASSIGN_OR_RETURN(gpu->transfers,
                          gpu::Transfers::Create(*gpu->runtime, gpu->watchdog, transfers));
  HOTROW_ASSIGN_OR_RETURN(gpu->pipeline,
                          Pipeline::Create(*gpu->runtime, gpu->watchdog, batches, replies));
  HOTROW_ASSIGN_OR_RETURN(const size_t free_memory, gpu->runtime->FreeMemory());
  return std::make_unique<GpuBackend>(std::move(gpu), options, replies, free_memory);
}

}  // namespace hotrow
