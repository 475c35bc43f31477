// One model's tables on a GPU backend. Resident tables and the cache are in GPU memory. Mapped and
// cached tables are in host memory, which the GPU reads over the bus. Thread-safe, except that
// Load() and Update() need exclusive access.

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

  // Copies to and from the GPU use buffers from `pinned`. Both arguments must outlive this object.
  GpuTables(Runtime& runtime, BufferPool& pinned) : runtime_(runtime), pinned_(pinned) {}

  // Loads the tables, and must be called only once. `mapped_kind` is kRegistered or kManaged.
  absl::Status Load(std::span<const TableSource> tables, const cache::Options& cache,
                    MemoryKind mapped_kind, const LoadOptions& options);

  MemoryUse memory() const override { return {.host = host_.bytes, .device = device_.bytes}; }
  absl::StatusOr<cache::HotRows> ListHotRows() const override;
  absl::Status Update(const RowUpdate& update) override;

  // The view of a cached table points to its complete copy in host memory.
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

  // Finds every copy of the update's rows in GPU memory. Returns, for each copy, the row's index in
  // the update and the copy's address.
  absl::StatusOr<std::vector<std::pair<size_t, uintptr_t>>> FindCopies(
      const RowUpdate& update) const;

  Runtime& runtime_;
  BufferPool& pinned_;
  std::unique_ptr<Stream> copies_;
  Memory device_;  // Holds the cache, followed by the resident tables.
  Memory host_;
  std::vector<TableView> views_;
  std::vector<Placement> placements_;
  std::unique_ptr<cache::CacheStorage> cache_storage_;
};

}  // namespace hotrow::gpu
