#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "backends/buffer_pool.h"
#include "backends/cpu/task_split.h"
#include "backends/table_layout.h"
#include "base/enum_names.h"
#include "base/pages.h"
#include "base/resources.h"
#include "base/status.h"
#include "base/thread_pool.h"
#include "kernels/cpu/permute.h"
#include "kernels/cpu/pool.h"

namespace hotrow {
namespace {

struct ResidentTables final : TableSet {
  MemoryUse memory() const override { return {.host = bytes}; }

  Pages pages;
  size_t bytes = 0;
  std::vector<TableView> views;
};

// A batch from Run() to `done`.
struct Running {
  void Finish() {
    cpu::Permute(batch.copies, output.get());
    done({.output = std::move(output), .output_is_scarce = output_is_scarce});
  }

  Batch batch;
  std::span<const TableView> tables;
  BufferPool::Buffer output;
  bool output_is_scarce;
  Backend::Done done;
};

// A batch that several threads work on. Whichever completes the last task finishes it, so none
// waits for another.
class SharedWork {
 public:
  SharedWork(Running running, std::vector<cpu::Task> tasks)
      : running_(std::move(running)), tasks_(std::move(tasks)), unfinished_(tasks_.size()) {}

  size_t tasks() const { return tasks_.size(); }

  void Help() {
    for (size_t task = next_++; task < tasks_.size(); task = next_++) {
      cpu::Pool(running_.tables, tasks_[task], running_.output.get());
      if (--unfinished_ == 0) running_.Finish();
    }
  }

 private:
  Running running_;
  const std::vector<cpu::Task> tasks_;
  std::atomic<size_t> next_ = 0;
  std::atomic<size_t> unfinished_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const CpuBackendOptions& options)
      : options_(options),
        buffers_(options.buffer_pool_size, AllocatePages),
        workers_(options.threads) {}

  std::string Describe() const override { return fmt::format("cpu ({})", cpu::InstructionSet()); }

  size_t concurrency() const override { return options_.threads; }

  MemoryUse Capacity() const override { return {.host = UsableMemory()}; }

  MemoryUse Estimate(std::span<const TableSource> tables) const override {
    return {.host = TableLayout(tables, Placement::kResident).bytes};
  }

  absl::StatusOr<std::unique_ptr<TableSet>> Load(std::span<const TableSource> tables,
                                                 const LoadOptions& options) override {
    for (const TableSource& table : tables) {
      if (table.placement() != Placement::kResident) {
        return InvalidArgument("table {}: placement '{}' is not supported yet on a CPU",
                               Quote(table.name()), Name(table.placement()));
      }
    }
    const TableLayout layout(tables, Placement::kResident);
    auto set = std::make_unique<ResidentTables>();
    set->bytes = layout.bytes;
    HOTROW_ASSIGN_OR_RETURN(set->pages, AllocatePages(layout.bytes));
    for (size_t i = 0; i < tables.size(); ++i) {
      const RowFormat format = tables[i].format();
      set->views.push_back(
          {format, reinterpret_cast<uintptr_t>(&set->pages[layout.offsets[i]]), format.stride()});
    }
    HOTROW_RETURN_IF_ERROR(LoadInParallel(tables, options, [&](size_t i, RowRange range) {
      const size_t offset = layout.offsets[i] + range.first * tables[i].format().stride();
      return tables[i].Read(range, &set->pages[offset]);
    }));
    return set;
  }

  void Run(const Batch& batch, Done done) override {
    auto output = buffers_.Borrow(batch.output_bytes);
    if (!output.ok()) return done({.statuses = std::vector(batch.items.size(), output.status())});
    const auto& tables = static_cast<const ResidentTables&>(*batch.tables).views;
    Running running{batch, tables, *std::move(output), buffers_.scarce(), std::move(done)};

    const size_t cost = cpu::CostOf(tables, batch.items);
    const bool caller_helps = batch.may_run_inline && cost <= options_.max_inline_cost;
    if (caller_helps && (options_.threads == 1 || cost < 2 * options_.task_cost)) {
      cpu::Pool(tables, batch.items, running.output.get());
      return running.Finish();
    }

    const auto work = std::make_shared<SharedWork>(
        std::move(running), cpu::SplitIntoTasks(tables, batch.items, options_.task_cost));
    const size_t threads = std::min(work->tasks(), options_.threads);
    for (size_t i = caller_helps ? 1 : 0; i < threads; ++i) workers_.Post([work] { work->Help(); });
    if (caller_helps) work->Help();
  }

 private:
  const CpuBackendOptions options_;
  BufferPool buffers_;
  ThreadPool workers_;
};

}  // namespace

std::unique_ptr<Backend> NewCpuBackend(const CpuBackendOptions& options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace hotrow
