// A model's tables where a GPU can read them: resident ones in its memory, mapped ones in the
// host's.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/buffer_pool.h"
#include "backends/gpu/runtime.h"

namespace hotrow::gpu {

class GpuTables final : public TableSet {
 public:
  static MemoryUse Estimate(std::span<const TableSource> tables);

  // `mapped_kind` is kRegistered or kManaged. Resident rows go up through buffers from `pinned`.
  static absl::StatusOr<std::unique_ptr<GpuTables>> Load(std::span<const TableSource> tables,
                                                         const LoadOptions& options,
                                                         Runtime& runtime, MemoryKind mapped_kind,
                                                         BufferPool& pinned);

  MemoryUse memory() const override { return {.host = mapped_.bytes, .device = resident_.bytes}; }
  std::span<const TableView> views() const { return views_; }

 private:
  Memory resident_;
  Memory mapped_;
  std::vector<TableView> views_;
};

}  // namespace hotrow::gpu
