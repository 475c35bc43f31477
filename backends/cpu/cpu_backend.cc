#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "backends/cpu/cpu_tables.h"
#include "backends/cpu/running_batch.h"
#include "backends/cpu/task_split.h"
#include "base/system/resources.h"
#include "base/threads/mutex.h"
#include "base/threads/thread_pool.h"
#include "cache/cpu/row_reader.h"
#include "fmt/format.h"
#include "kernels/cpu/pool.h"

namespace hotrow {
namespace {

using cpu::RunningBatch;

// A thread is woken only if there are several tasks for it, so that the threads end at about the
// same time. Many more would not help, and each starts with nothing prefetched.
constexpr size_t kMinTasksPerThread = 4;
constexpr size_t kMaxTasksPerThread = 16;

// A batch that several threads pool together. Each starts on its own run of consecutive tasks, and
// so keeps to a few tables, and then helps with the others' runs. The thread that completes the
// last task finishes the batch, so no thread waits for another.
class ParallelBatch {
 public:
  ParallelBatch(std::unique_ptr<RunningBatch> batch, size_t task_cost, size_t max_threads)
      : batch_(std::move(batch)),
        tasks_(cpu::SplitIntoTasks(batch_->tables().views(), batch_->items(), task_cost)),
        taken_(std::clamp<size_t>(tasks_.size() / kMinTasksPerThread, 1, max_threads)),
        unfinished_(tasks_.size()) {}

  size_t threads() const { return taken_.size(); }

  void RunTasks(size_t thread) {
    for (size_t i = 0; i < threads(); ++i) {
      const size_t run = (thread + i) % threads();
      for (size_t task = 0; (task = FirstOf(run) + taken_[run]++) < FirstOf(run + 1);) {
        batch_->Pool(tasks_[task]);
        if (--unfinished_ == 0) batch_->Finish();
      }
    }
  }

 private:
  size_t FirstOf(size_t run) const { return run * tasks_.size() / threads(); }

  const std::unique_ptr<RunningBatch> batch_;
  const std::vector<cpu::Task> tasks_;
  std::vector<std::atomic<size_t>> taken_;  // How many tasks of each run have been taken.
  std::atomic<size_t> unfinished_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const CpuBackendOptions& options)
      : options_(options), workers_(options.threads) {}

  std::string Describe() const override { return fmt::format("cpu ({})", cpu::InstructionSet()); }

  size_t concurrency() const override { return options_.threads; }

  bool serves_from_files() const override { return true; }
  bool resolves_keys() const override { return true; }

  MemoryUse Capacity() const override { return {.host = UsableMemory()}; }
  MemoryUse Spare() const override { return {.host = SpareMemory()}; }

  MemoryUse Estimate(std::span<const TableSource> tables,
                     const cache::Options& cache) const override {
    return cpu::CpuTables::Estimate(tables, cache);
  }

  absl::StatusOr<std::unique_ptr<TableSet>> Load(std::span<const TableSource> tables,
                                                 const cache::Options& cache,
                                                 const LoadOptions& options) override {
    return cpu::CpuTables::Load(tables, cache,
                                {.batches = concurrency() + 1,
                                 .spill_bytes = options_.spill_size,
                                 .pread_threads = PreadThreads()},
                                options);
  }

  void Run(const Batch& batch, Done done) override {
    auto running = std::make_unique<RunningBatch>(batch, std::move(done));
    const cpu::CpuTables& tables = running->tables();
    const auto is_mapped = [&](const WorkItem& item) {
      return tables.table(item.table).placement == Placement::kMapped;
    };
    const size_t cost = cpu::CostOf(tables.views(), batch.items);
    if (batch.may_run_inline && cost <= options_.max_inline_cost &&
        std::ranges::none_of(batch.items, is_mapped) && !running->Probe()) {
      return Pool(std::move(running), cost);
    }
    workers_.Post([this, running = std::move(running), cost]() mutable {
      running->Fetch();
      Pool(std::move(running), cost);
    });
  }

 private:
  // All of the backend's caches that read with pread share one pool. Misses are read only on
  // `workers_`, so a worker starts the pool's threads, and they get its priority. They end when the
  // last of those caches is destroyed.
  std::shared_ptr<ThreadPool> PreadThreads() {
    const MutexLock lock(mutex_);
    std::shared_ptr<ThreadPool> threads = pread_threads_.lock();
    if (!threads) {
      threads = std::make_shared<ThreadPool>(cache::RowReader::kPreadThreads,
                                             ThreadPool::Start::kOnFirstTask);
      pread_threads_ = threads;
    }
    return threads;
  }

  // Pools the batch on this thread, and on the workers too if it is large enough.
  void Pool(std::unique_ptr<RunningBatch> batch, size_t cost) {
    if (options_.threads == 1 || cost < 2 * kMinTasksPerThread * options_.task_cost) {
      batch->Pool(batch->items());
      return batch->Finish();
    }
    const size_t task_cost =
        std::max(options_.task_cost, cost / (options_.threads * kMaxTasksPerThread));
    const auto work =
        std::make_shared<ParallelBatch>(std::move(batch), task_cost, options_.threads);
    for (size_t i = 1; i < work->threads(); ++i) workers_.Post([work, i] { work->RunTasks(i); });
    work->RunTasks(0);
  }

  const CpuBackendOptions options_;
  Mutex mutex_;
  std::weak_ptr<ThreadPool> pread_threads_ ABSL_GUARDED_BY(mutex_);
  ThreadPool workers_;
};

}  // namespace

std::unique_ptr<Backend> NewCpuBackend(const CpuBackendOptions& options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace hotrow
