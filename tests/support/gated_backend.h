// A one-thread CPU backend that a test can stall, watch and break. Thread-safe.

#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "base/status.h"

namespace hotrow::test {

class GatedBackend final : public Backend {
 public:
  explicit GatedBackend(const CpuBackendOptions& options = {}) : real_(NewCpuBackend(options)) {}

  // While the gate is closed, batches wait at it.
  void Close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }

  void AwaitBatchAtGate() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !waiting_.empty(); });
  }

  // Runs the oldest waiting batch on this thread, and leaves the gate as it is.
  bool ReleaseOne() {
    std::unique_lock lock(mutex_);
    if (waiting_.empty()) return false;
    auto [batch, done] = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    Pass(batch, std::move(done));
    return true;
  }

  void Open() {
    {
      const std::lock_guard lock(mutex_);
      closed_ = false;
    }
    while (ReleaseOne()) {
    }
  }

  // Items of this table will fail.
  void BreakTable(uint32_t table) { broken_table_ = table; }

  void SetSpareMemory(size_t bytes) { spare_ = bytes; }

  // For each batch so far, its items' tables.
  std::vector<std::vector<uint32_t>> batches() {
    const std::lock_guard lock(mutex_);
    return batches_;
  }

  std::string Describe() const override { return real_->Describe(); }
  size_t concurrency() const override { return 1; }
  bool serves_from_files() const override { return true; }
  MemoryUse Capacity() const override { return {.host = 16 * kMiB}; }
  MemoryUse Spare() const override { return {.host = spare_}; }
  MemoryUse Estimate(std::span<const TableSource> tables,
                     const cache::Options& cache) const override {
    return real_->Estimate(tables, cache);
  }
  absl::StatusOr<std::unique_ptr<TableSet>> Load(std::span<const TableSource> tables,
                                                 const cache::Options& cache,
                                                 const LoadOptions& options) override {
    return real_->Load(tables, cache, options);
  }

  void Run(const Batch& batch, Done done) override {
    std::unique_lock lock(mutex_);
    batches_.emplace_back();
    for (const WorkItem& item : batch.items) batches_.back().push_back(item.table);
    if (closed_) {
      waiting_.emplace_back(batch, std::move(done));
      changed_.notify_all();
    } else {
      lock.unlock();
      Pass(batch, std::move(done));
    }
  }

 private:
  void Pass(Batch batch, Done done) {
    batch.may_run_inline = true;
    real_->Run(batch, [this, batch, done = std::move(done)](BatchResult result) mutable {
      for (size_t i = 0; broken_table_ && i < batch.items.size(); ++i) {
        result.statuses.push_back(batch.items[i].table == *broken_table_ ? Internal("broken table")
                                                                         : absl::OkStatus());
      }
      done(std::move(result));
    });
  }

  const std::unique_ptr<Backend> real_;
  std::optional<uint32_t> broken_table_;
  std::atomic<size_t> spare_ = 16 * kMiB;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool closed_ = false;
  std::deque<std::pair<Batch, Done>> waiting_;
  std::vector<std::vector<uint32_t>> batches_;
};

}  // namespace hotrow::test
