#include "tests/emulator/emulated_gpu.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/gpu/launch.h"
#include "tests/emulator/kernels.h"

namespace hotrow::emulator {

using gpu::MemoryKind;

class EmulatedGpu::EmulatedEvent final : public gpu::Event {
 public:
  explicit EmulatedEvent(EmulatedGpu& gpu) : gpu_(gpu) {}

  static Mark& MarkOf(gpu::Event& event) { return static_cast<EmulatedEvent&>(event).mark_; }

  absl::Status Await() override { return gpu_.Await(mark_); }

 private:
  EmulatedGpu& gpu_;

  // Waiting for an event that was never recorded returns at once.
  Mark mark_ = std::make_shared<bool>(true);
};

// The GPU owns the stream's queue, because queued work may outlive the stream.
class EmulatedGpu::EmulatedStream final : public gpu::Stream {
 public:
  EmulatedStream(EmulatedGpu& gpu, Queue& queue) : gpu_(gpu), queue_(queue) {}

  Queue& queue() { return queue_; }

  absl::Status Upload(uintptr_t to, const std::byte* from, size_t bytes) override {
    return gpu_.Copy(queue_, to, from, bytes, /*upload=*/true);
  }

  absl::Status Download(std::byte* to, uintptr_t from, size_t bytes) override {
    return gpu_.Copy(queue_, from, to, bytes, /*upload=*/false);
  }

  absl::Status Launch(gpu::Kernel kernel, uint32_t blocks, const void* argument) override {
    return gpu_.Launch(*this, {blocks, gpu::kBlockThreads}, Bind(kernel, argument));
  }

  absl::Status Record(gpu::Event& event) override {
    return gpu_.Enqueue(
        queue_, {Step::kRecord, EmulatedEvent::MarkOf(event) = std::make_shared<bool>(false)});
  }

  absl::Status Wait(gpu::Event& event) override {
    return gpu_.Enqueue(queue_, {Step::kWait, EmulatedEvent::MarkOf(event)});
  }

 private:
  EmulatedGpu& gpu_;
  Queue& queue_;
};

EmulatedGpu::EmulatedGpu(const GpuOptions& options)
    : options_(options),
      memory_(options.memory),
      random_(options.seed),
      worker_([this] { Work(); }) {}

EmulatedGpu::~EmulatedGpu() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

std::string EmulatedGpu::name() const {
  return fmt::format("emulated on the CPU, {} lanes", warp_width());
}

absl::StatusOr<gpu::Memory> EmulatedGpu::Allocate(MemoryKind kind, size_t bytes) {
  const std::lock_guard lock(mutex_);
  HOTROW_RETURN_IF_ERROR(fault_);
  ++counts_.allocations;
  return memory_.Allocate(kind, bytes);
}

absl::StatusOr<uintptr_t> EmulatedGpu::AddressForLibrary(uintptr_t address, size_t bytes) {
  const std::vector<Region> regions = memory_.Regions();
  const Region* region = FindRegion(regions, address, bytes);
  if (region == nullptr || region->kind != MemoryKind::kDevice)
    return Internal("a library was given {} bytes outside device memory", bytes);
  return reinterpret_cast<uintptr_t>(region->storage.get()) + (address - region->address);
}

absl::StatusOr<std::unique_ptr<gpu::Stream>> EmulatedGpu::NewStream() {
  const std::lock_guard lock(mutex_);
  return std::make_unique<EmulatedStream>(*this, queues_.emplace_back());
}

absl::StatusOr<std::unique_ptr<gpu::Event>> EmulatedGpu::NewEvent() {
  return std::make_unique<EmulatedEvent>(*this);
}

absl::Status EmulatedGpu::Launch(gpu::Stream& stream, Grid grid, std::function<void()> kernel) {
  HOTROW_RETURN_IF_ERROR(CheckLaunchLimits(grid));
  const auto run = [this, grid, kernel = std::move(kernel)](Executor& executor,
                                                            KernelCounts& counts) {
    return executor.Run(grid, kernel, memory_.Regions(), counts);
  };
  return Enqueue(static_cast<EmulatedStream&>(stream).queue(), {.kind = Step::kKernel, .run = run});
}

Counts EmulatedGpu::TakeCounts() {
  const std::lock_guard lock(mutex_);
  return std::exchange(counts_, {});
}

void EmulatedGpu::SetPaused(bool paused) {
  const std::lock_guard lock(mutex_);
  paused_ = paused;
  changed_.notify_all();
}

void EmulatedGpu::InjectFault(const absl::Status& error) {
  const std::lock_guard lock(mutex_);
  fault_.Update(error);
  changed_.notify_all();
}

absl::Status EmulatedGpu::Enqueue(Queue& queue, Step step) {
  const std::lock_guard lock(mutex_);
  if (fault_.ok()) queue.push_back(std::move(step));
  return fault_;
}

absl::Status EmulatedGpu::Copy(Queue& queue, uintptr_t device, const std::byte* host, size_t bytes,
                               bool upload) {
  {
    const std::lock_guard lock(mutex_);
    ++(upload ? counts_.uploads : counts_.downloads);
    (upload ? counts_.uploaded_bytes : counts_.downloaded_bytes) += bytes;
  }
  // Checked when the copy runs, so that freeing either side too early is a fault too.
  const auto run = [=, this](Executor&, KernelCounts&) {
    const std::vector<Region> regions = memory_.Regions();
    const Region* far = FindRegion(regions, device, bytes);
    const Region* near = FindRegion(regions, reinterpret_cast<uintptr_t>(host), bytes);
    if (far == nullptr || far->kind != MemoryKind::kDevice) {
      return Internal("a copy of {} bytes is outside device memory", bytes);
    }
    // Hardware would copy pageable memory, but only by stalling the host.
    if (near == nullptr || near->kind != MemoryKind::kPinned) {
      return Internal("a copy of {} bytes is outside pinned memory", bytes);
    }
    std::byte* on_device = far->storage.get() + (device - far->address);
    auto* on_host = const_cast<std::byte*>(host);
    std::memcpy(upload ? on_device : on_host, upload ? on_host : on_device, bytes);
    return absl::OkStatus();
  };
  return Enqueue(queue, {.kind = Step::kCopy, .run = run});
}

absl::Status EmulatedGpu::Await(const Mark& mark) {
  std::unique_lock lock(mutex_);
  ++counts_.syncs;
  const auto entry = awaited_.insert(awaited_.end(), mark);
  changed_.notify_all();
  changed_.wait(lock, [&] { return *mark || !fault_.ok(); });
  awaited_.erase(entry);
  return fault_;
}

void EmulatedGpu::Work() {
  const std::unique_ptr<Executor> executor = NewExecutor(options_.warp_width, options_.seed);
  const auto is_wanted = [this] {
    return !paused_ && fault_.ok() &&
           std::ranges::any_of(awaited_, [](const Mark& mark) { return !*mark; });
  };
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || is_wanted(); });
    if (stopping_) return;

    // A wait is only ever for an earlier record, so some stream can always go on.
    std::vector<Queue*> runnable;
    bool copy_is_runnable = false;
    for (Queue& queue : queues_) {
      if (queue.empty() || (queue.front().kind == Step::kWait && !*queue.front().mark)) continue;
      runnable.push_back(&queue);
      copy_is_runnable |= queue.front().kind == Step::kCopy;
    }
    Queue& queue = *runnable[random_() % runnable.size()];
    const Step step = std::move(queue.front());
    queue.pop_front();

    if (step.kind == Step::kRecord) *step.mark = true;
    if (step.kind == Step::kKernel) {
      ++counts_.launches;
      counts_.overlapped_launches += copy_is_runnable ? 1 : 0;
    }
    if (step.run) {
      KernelCounts counts;
      lock.unlock();
      const absl::Status status = step.run(*executor, counts);
      lock.lock();
      fault_.Update(status);
      counts_.kernels += counts;
    }
    if (step.kind == Step::kRecord || !fault_.ok()) changed_.notify_all();
  }
}

}  // namespace hotrow::emulator
