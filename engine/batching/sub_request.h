// Splits a request into sub-requests that each fit in a batch. Most requests make just one.

#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/request/lookup_plan.h"

namespace hotrow {

// The size of a batch or a sub-request, in each of the measures that limit a batch.
struct BatchSize {
  size_t ids = 0;
  size_t bags = 0;  // Each id of an unpooled feature counts as one.
  size_t output_bytes = 0;
  size_t values = 0;  // The ids times the columns of their rows.

  BatchSize operator+(const BatchSize& other) const {
    return {ids + other.ids, bags + other.bags, output_bytes + other.output_bytes,
            values + other.values};
  }
  bool FitsIn(const BatchSize& cap) const {
    return ids <= cap.ids && bags <= cap.bags && output_bytes <= cap.output_bytes &&
           values <= cap.values;
  }
};

// The part of a request that one batch takes.
struct SubRequest {
  std::span<const PlannedItem> items;
  BatchSize size;
};

using SubRequests = absl::InlinedVector<SubRequest, 1>;

// Returns sub-requests that point into `items`. If the items do not fit in one batch, they are put
// in table order, and each sub-request takes as much of as few tables as it can, so that it finds
// those tables' hot rows in the CPU's caches. An item is cut only between bags, so a sub-request
// exceeds `cap` if one bag alone does. Items that write nothing are removed.
SubRequests CutIntoSubRequests(std::vector<PlannedItem>& items, const BatchSize& cap);

}  // namespace hotrow
