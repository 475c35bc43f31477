// Cuts a request into pieces that each fit a batch. Most requests are one piece.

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

// The measures by which a batch is capped.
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

// Offsets count from the start of the piece's own output.
struct SubRequest {
  // A run of whole rows of one of the reply's tensors.
  struct Chunk {
    uint32_t tensor;
    size_t offset;
    size_t bytes;
  };

  // Appends its chunks to the tensors, given where its output is.
  void AddChunks(const std::byte* output, std::span<Chunks> tensors) const {
    for (const Chunk& chunk : chunks)
      tensors[chunk.tensor].emplace_back(output + chunk.offset, chunk.bytes);
  }

  std::vector<WorkItem> items;
  std::vector<ColumnCopy> copies;
  absl::InlinedVector<Chunk, 1> chunks;
  BatchSize size;
};

// A piece passes `cap` only if a single row of a section does. An empty reply needs no pieces.
std::vector<SubRequest> CutIntoSubRequests(const LookupPlan& lookup_plan, const BatchSize& cap);

}  // namespace hotrow
