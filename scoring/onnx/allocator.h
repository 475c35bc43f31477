// Gives ONNX Runtime its host memory. The runtime's own arena has no limit and never shrinks, so
// one large request to a graph that compares all pairs of samples could exhaust the machine.

#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "engine/request/memory_budget.h"
#include "scoring/onnx/c_api.h"

namespace hotrow::ort {

// Returns the process's one allocator, which reports `info` as its kind of memory. Thread-safe.
Allocator* HostAllocator(const OrtMemoryInfo* info);

// While this exists, the large tensors that its thread allocates count against a budget, and come
// from a pool. One that does not fit fails its run.
class RunMemory {
 public:
  explicit RunMemory(MemoryBudget& budget);
  RunMemory(const RunMemory&) = delete;
  ~RunMemory();

  // Why an allocation was refused, if one was.
  const absl::Status& refusal() const { return refusal_; }

 private:
  friend Allocator* HostAllocator(const OrtMemoryInfo* info);

  static void* Allocate(Allocator* allocator, size_t bytes);
  static void Free(Allocator* allocator, void* data);

  MemoryBudget& budget_;
  size_t reserved_ = 0;
  absl::Status refusal_;
};

}  // namespace hotrow::ort
