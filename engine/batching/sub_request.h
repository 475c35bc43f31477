// Splits a request into sub-requests that each fit in a batch. Most requests make just one.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/request/lookup_executor.h"
#include "engine/request/lookup_plan.h"
#include "kernels/work_item.h"

namespace hotrow {

// The size of a batch or a sub-request, in each of the measures that limit a batch.
struct BatchSize {
  size_t ids = 0;
  size_t bags = 0;  // Each id of an unpooled feature counts as one.
  size_t output_bytes = 0;

  BatchSize operator+(const BatchSize& other) const {
    return {ids + other.ids, bags + other.bags, output_bytes + other.output_bytes};
  }
  bool FitsIn(const BatchSize& cap) const {
    return ids <= cap.ids && bags <= cap.bags && output_bytes <= cap.output_bytes;
  }
};

// Some rows of a request's tensors, as work for a backend. Its offsets count from the start of its
// own output.
struct SubRequest {
  // A run of whole rows of one of the reply's tensors.
  struct Chunk {
    uint32_t tensor;
    size_t offset;
    size_t bytes;
  };

  // Appends each chunk to its tensor, given the address of this sub-request's output.
  void AddChunks(const std::byte* output, std::span<Chunks> tensors) const {
    for (const Chunk& chunk : chunks)
      tensors[chunk.tensor].emplace_back(output + chunk.offset, chunk.bytes);
  }

  std::vector<WorkItem> items;
  std::vector<ColumnCopy> copies;  // For features that are in more than one tensor.
  absl::InlinedVector<Chunk, 1> chunks;
  BatchSize size;
};

// A sub-request exceeds `cap` only if one sample alone does. A request whose reply is empty makes
// no sub-requests.
std::vector<SubRequest> CutIntoSubRequests(const LookupPlan& lookup_plan, const BatchSize& cap);

}  // namespace hotrow
