// A model's tables where a GPU can read them: resident ones and the cache in its memory, mapped and
// cached ones in the host's.

#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/buffer_pool.h"
#include "backends/gpu/runtime.h"
#include "cache/cache_storage.h"

namespace hotrow::gpu {

class GpuTables final : public TableSet {
 public:
  static MemoryUse Estimate(std::span<const TableSource> tables, const cache::Options& cache);

  // Copies go through buffers from `pinned`. It and `runtime` must outlive the tables.
  GpuTables(Runtime& runtime, BufferPool& pinned) : runtime_(runtime), pinned_(pinned) {}

  // Once. `mapped_kind` is kRegistered or kManaged.
  absl::Status Load(std::span<const TableSource> tables, const cache::Options& cache,
                    MemoryKind mapped_kind, const LoadOptions& options);

  MemoryUse memory() const override { return {.host = host_.bytes, .device = device_.bytes}; }
  absl::StatusOr<cache::HotRows> ListHotRows() const override;
  absl::Status Update(const RowUpdate& update) override;

  // A cached table's view is of its rows in host memory.
  std::span<const TableView> views() const { return views_; }
  cache::CacheStorage* cache_storage() const {
    return cache_storage_.get();
  }  // Null if no table is cached.

 private:
  absl::StatusOr<Memory> Allocate(MemoryKind kind, size_t bytes) const;
  absl::Status Upload(uintptr_t to, size_t bytes,
                      absl::FunctionRef<absl::Status(std::byte*)> fill) const;
  absl::Status Clear(uintptr_t address, size_t bytes) const;
  absl::Status AwaitCopies() const;

  // Each copy in the GPU's memory: which of the update's rows it is, and where.
  absl::StatusOr<std::vector<std::pair<size_t, uintptr_t>>> FindCopies(
      const RowUpdate& update) const;

  Runtime& runtime_;
  BufferPool& pinned_;
  std::unique_ptr<Stream> copies_;
  Memory device_;  // The cache, then the resident tables.
  Memory host_;
  std::vector<TableView> views_;
  std::vector<Placement> placements_;
  std::unique_ptr<cache::CacheStorage> cache_storage_;
};

}  // namespace hotrow::gpu
