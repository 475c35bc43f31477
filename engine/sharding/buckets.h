// Deals an item's rows out among the parts of a table that is split by row.

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/work_item.h"

namespace hotrow {

struct Buckets {
  // One part's rows, by its own numbers. Padding is left out, and so are bags with no row here.
  struct Bucket {
    std::vector<int64_t> rows;
    std::vector<uint32_t> lengths;
    std::vector<float> weights;
  };

  Buckets(const WorkItem& item, size_t part_count);

  // A part's share of `item`. A sum stays in fp32, and is not yet divided.
  WorkItem ItemFor(size_t part, const WorkItem& item) const;

  std::vector<Bucket> parts;

  // For each output row of the item, how many parts have something for it, and then which.
  std::vector<uint16_t> counts;
  std::vector<uint16_t> contributors;
};

}  // namespace hotrow
