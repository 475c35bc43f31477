// Cuts very long bags into segments, so that one bag can be spread over batches and threads, and
// its request's deadline is looked at in between. Not thread-safe.
//
// Each segment is pooled as a bag of its own, into fp64, and those sums are then added in order.
// Where a bag is cut depends only on its length, so no setting changes a bit of the result.

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "engine/request/lookup_plan.h"

namespace hotrow {

class LongBags {
 public:
  // The memory that Cut() would take for the sums of segments. It is 0 if no bag is long.
  static size_t BytesFor(const std::vector<PlannedItem>& items);

  // Replaces each long bag in `items` by an item for its segments, which points into this object.
  void Cut(std::vector<PlannedItem>& items);

  // Writes each long bag's result, once the items have run.
  absl::Status Finish() const;

 private:
  struct Bag {
    PlannedItem whole;

    // These have an entry, or a row, for each segment.
    std::vector<uint32_t> lengths;
    std::vector<uint32_t> divisors;
    std::vector<double> sums;
  };

  PlannedItem SegmentsOf(const PlannedItem& whole);

  std::vector<Bag> bags_;
};

}  // namespace hotrow
