// Bucketizes a work item for a table that is split by row: sorts its row numbers or keys by the
// part of the table that holds them.

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/work_item.h"

namespace hotrow {

struct Buckets {
  // The rows that one part holds, as that part numbers them, or its keys. Padding is left out, and
  // so are bags that have no row in the part.
  struct Bucket {
    std::vector<int64_t> rows;
    std::vector<uint32_t> lengths;
    std::vector<float> weights;
  };

  // `key_step` is as in ShardPlan::Table.
  Buckets(const WorkItem& item, size_t part_count, uint32_t key_step = 0);

  // The most memory that the buckets of `item` take.
  static size_t BytesFor(const WorkItem& item, size_t part_count);

  // The work item for one part. Its sums are in fp32, and a mean is divided only after merging.
  WorkItem ItemFor(size_t part, const WorkItem& item) const;

  std::vector<Bucket> parts;

  // For each output row, `counts` says how many parts contribute to it, and `contributors` lists
  // those parts, row after row.
  std::vector<uint16_t> counts;
  std::vector<uint16_t> contributors;
};

}  // namespace hotrow
