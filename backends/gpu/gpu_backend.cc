#include "backends/gpu/gpu_backend.h"

#include <algorithm>
#include <bit>
#include <list>
#include <utility>
#include <vector>

#include "backends/buffer_pool.h"
#include "backends/gpu/gpu_tables.h"
#include "backends/gpu/output_layout.h"
#include "backends/gpu/pipeline.h"
#include "base/status.h"
#include "base/system/resources.h"
#include "base/threads/mutex.h"
#include "base/threads/thread_pool.h"

namespace hotrow {
namespace {

using gpu::Pipeline;

class GpuBackend final : public Backend, private Accelerator {
 public:
  GpuBackend(std::shared_ptr<gpu::Runtime> runtime, std::unique_ptr<Pipeline> pipeline,
             GpuBackendOptions options, size_t free_memory)
      : options_(std::move(options)),
        free_memory_(free_memory),
        runtime_(std::move(runtime)),
        pipeline_(std::move(pipeline)),
        pinned_(options_.buffer_pool_size,
                [this](size_t bytes) { return Allocate(gpu::MemoryKind::kPinned, bytes); }),
        on_device_(options_.buffer_pool_size,
                   [this](size_t bytes) { return Allocate(gpu::MemoryKind::kDevice, bytes); }),
        watchdog_(options_.clock->NewAlarm([this] { return FailIfHung(); })),
        waiters_(Pipeline::kDepth) {}

  std::string Describe() const override {
    return fmt::format("{} ({})", label(), runtime_->name());
  }

  size_t concurrency() const override { return Pipeline::kDepth; }

  Accelerator* accelerator() override { return this; }

  MemoryUse Capacity() const override { return {.host = UsableMemory(), .device = free_memory_}; }

  MemoryUse Estimate(std::span<const TableSource> tables,
                     const cache::Options& cache) const override {
    return gpu::GpuTables::Estimate(tables, cache);
  }

  absl::StatusOr<std::unique_ptr<TableSet>> Load(std::span<const TableSource> tables,
                                                 const cache::Options& cache,
                                                 const LoadOptions& options) override {
    auto set = std::make_unique<gpu::GpuTables>(*runtime_, pinned_);
    HOTROW_RETURN_IF_ERROR(set->Load(tables, cache, options_.mapped_kind, options));
    return set;
  }

  void Run(const Batch& batch, Done done) override {
    const size_t statuses = batch.tables != nullptr ? batch.items.size() : 1;  // See Copy().
    absl::StatusOr<InFlight> started = Start(batch);
    if (!started.ok()) return done(Failure(started.status(), statuses));
    const auto pending = Watch({std::move(done), statuses});
    waiters_.Post([this, in_flight = *std::move(started), pending]() mutable {
      const absl::Status status = Pipeline::Await(*in_flight.slot);
      in_flight.slot.reset();  // This frees the slot before `done`, which may start another batch.
      if (PendingBatch waiting = Unwatch(pending); waiting.done) {
        BatchResult result = status.ok() ? in_flight.Deliver() : Failure(status, waiting.items);
        in_flight.downloaded.reset();
        waiting.done(std::move(result));
      }
    });
  }

 private:
  std::string label() const { return fmt::format("{}:{}", options_.platform, options_.ordinal); }
  std::string_view platform() const override { return options_.platform; }
  int ordinal() const override { return options_.ordinal; }
  BufferPool& buffers() override { return on_device_; }

  // It is a batch without tables, which fails as if it had one item. Only one runs at a time, so a
  // lookup waits for one at most.
  absl::Status Copy(std::span<const ColumnCopy> copies) override {
    const MutexLock lock(copy_mutex_);
    const BatchResult result = RunAndWait(*this, {.copies = copies});
    return result.statuses.empty() ? absl::OkStatus() : result.statuses[0];
  }

  absl::StatusOr<const std::byte*> AddressForLibrary(std::span<const std::byte> bytes) override {
    HOTROW_ASSIGN_OR_RETURN(
        const uintptr_t address,
        runtime_->AddressForLibrary(std::bit_cast<uintptr_t>(bytes.data()), bytes.size()));
    return std::bit_cast<const std::byte*>(address);
  }

  struct InFlight {
    // Call this only after the output has been downloaded, and only if the watchdog has not failed
    // the batch, since its outputs may then be gone.
    BatchResult Deliver() const {
      layout.Deliver(downloaded.get());
      BatchResult result;
      result.cache_counts.resize(counts.bytes / sizeof(cache::Counts));
      std::copy_n(downloaded.get() + counts.offset, counts.bytes,
                  reinterpret_cast<std::byte*>(result.cache_counts.data()));
      return result;
    }

    Pipeline::SlotPtr slot;
    gpu::OutputLayout layout;
    ByteRange counts;
    BufferPool::Buffer downloaded;
  };

  struct PendingBatch {
    Done done;  // Null once the watchdog has failed the batch.
    size_t items;
    TimePoint deadline;
  };

  std::list<PendingBatch>::iterator Watch(PendingBatch pending) {
    const MutexLock lock(mutex_);
    pending.deadline = options_.clock->Now() + options_.batch_timeout;
    watchdog_->RingBy(pending.deadline);
    return pending_.insert(pending_.end(), std::move(pending));
  }

  PendingBatch Unwatch(std::list<PendingBatch>::iterator entry) {
    const MutexLock lock(mutex_);
    PendingBatch pending = std::move(*entry);
    pending_.erase(entry);
    return pending;
  }

  // Fails every batch in flight if the oldest has passed its deadline. Their buffers are not
  // released here, since the GPU may still write to them. Returns when to look again.
  TimePoint FailIfHung() {
    std::vector<PendingBatch> timed_out;
    {
      const MutexLock lock(mutex_);
      if (pending_.empty()) return kNever;
      if (options_.clock->Now() < pending_.front().deadline) return pending_.front().deadline;
      for (PendingBatch& pending : pending_) {
        if (pending.done)
          timed_out.push_back({std::exchange(pending.done, nullptr), pending.items});
      }
    }
    const absl::Status hung =
        Internal("a batch did not end in {}", FormatDuration(options_.batch_timeout));
    for (PendingBatch& pending : timed_out) pending.done(Failure(hung, pending.items));
    return kNever;
  }

  absl::StatusOr<BufferPool::Buffer> Allocate(gpu::MemoryKind kind, size_t bytes) {
    const absl::StatusOr<gpu::Memory> memory = runtime_->Allocate(kind, bytes);
    if (!memory.ok()) return Classify(memory.status());
    return BufferPool::Buffer(memory->owner, memory->host != nullptr
                                                 ? memory->host
                                                 : std::bit_cast<std::byte*>(memory->device));
  }

  absl::StatusOr<InFlight> Start(const Batch& batch) {
    HOTROW_RETURN_IF_ERROR(fault());
    gpu::OutputLayout layout;
    gpu::Staging staging{.copies = batch.copies, .warp_width = runtime_->warp_width()};
    if (const auto* tables = static_cast<const gpu::GpuTables*>(batch.tables)) {
      layout = gpu::OutputLayout(tables->views(), batch.items, batch.copies);
      staging = {tables->views(),        layout.items(), layout.copies(),
                 runtime_->warp_width(), layout.bytes(), tables->cache_storage()};
    }
    const ByteRange counts = staging.CountsRange();
    const size_t output_bytes = counts.offset + counts.bytes;
    HOTROW_ASSIGN_OR_RETURN(BufferPool::Buffer reply, pinned_.Borrow(output_bytes));
    HOTROW_ASSIGN_OR_RETURN(Pipeline::SlotPtr slot, pipeline_->Prepare(staging, output_bytes));
    // Part of the work may be queued, so the fault is recorded before the slot can be reused.
    if (const absl::Status status = pipeline_->Submit(*slot, reply.get()); !status.ok()) {
      return RecordFault(status);
    }
    return InFlight{std::move(slot), std::move(layout), counts, std::move(reply)};
  }

  // Running out of memory fails only one piece of work. Any other error is a permanent device
  // fault.
  absl::Status Classify(const absl::Status& error) {
    return absl::IsResourceExhausted(error) ? error : RecordFault(error);
  }

  BatchResult Failure(const absl::Status& error, size_t items) {
    const absl::Status status = Classify(error);
    return {.statuses = std::vector(items, status),
            .device_fault = absl::IsResourceExhausted(status) ? absl::OkStatus() : status};
  }

  // Returns the first fault that was recorded. It is UNAVAILABLE, so that clients try another
  // replica.
  absl::Status RecordFault(const absl::Status& error) {
    const MutexLock lock(mutex_);
    fault_.Update(Unavailable("device {} has failed: {}", label(), Message(error)));
    pipeline_->Abandon(fault_);
    return fault_;
  }

  absl::Status fault() {
    const MutexLock lock(mutex_);
    return fault_;
  }

  const GpuBackendOptions options_;
  const size_t free_memory_;  // Measured after the pipeline allocated its buffers.
  const std::shared_ptr<gpu::Runtime> runtime_;
  const std::unique_ptr<Pipeline> pipeline_;
  BufferPool pinned_;
  BufferPool on_device_;
  Mutex copy_mutex_;
  Mutex mutex_;
  absl::Status fault_ ABSL_GUARDED_BY(mutex_);
  std::list<PendingBatch> pending_ ABSL_GUARDED_BY(mutex_);  // The batches in flight, oldest first.
  const std::unique_ptr<Alarm> watchdog_;
  ThreadPool waiters_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> NewGpuBackend(std::shared_ptr<gpu::Runtime> runtime,
                                                       const GpuBackendOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(auto pipeline,
                          Pipeline::Create(*runtime, options.input_size, options.output_size));
  HOTROW_ASSIGN_OR_RETURN(const size_t free_memory, runtime->FreeMemory());
  return std::make_unique<GpuBackend>(std::move(runtime), std::move(pipeline), options,
                                      free_memory);
}

}  // namespace hotrow
