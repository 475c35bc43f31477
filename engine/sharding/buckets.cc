#include "engine/sharding/buckets.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "tables/slice.h"

namespace hotrow {

Buckets::Buckets(const WorkItem& item, size_t part_count, uint32_t key_step)
    : parts(part_count), counts(item.output_rows()) {
  const size_t expected = item.rows.size() / part_count * 5 / 4 + 4;
  for (Bucket& bucket : parts) {
    bucket.rows.reserve(expected);
    bucket.lengths.reserve(std::min(expected, counts.size()));
  }
  contributors.reserve(std::min(item.rows.size(), counts.size() * part_count));

  absl::InlinedVector<size_t, 16> open_bag(part_count, SIZE_MAX);
  size_t next = 0;
  for (size_t bag = 0; bag < counts.size(); ++bag) {
    for (const size_t end = next + item.length(bag); next < end; ++next) {
      if (item.rows[next] == kPadding) continue;
      const auto row = static_cast<uint64_t>(item.rows[next]);
      const size_t part = (key_step > 0 ? HashOfKey(item.rows[next]) / key_step : row) % part_count;
      Bucket& bucket = parts[part];
      if (open_bag[part] != bag) {
        open_bag[part] = bag;
        bucket.lengths.push_back(0);
        contributors.push_back(static_cast<uint16_t>(part));
        ++counts[bag];
      }
      ++bucket.lengths.back();
      bucket.rows.push_back(static_cast<int64_t>(key_step > 0 ? row : row / part_count));
      if (!item.weights.empty()) bucket.weights.push_back(item.weights[next]);
    }
  }
}

size_t Buckets::BytesFor(const WorkItem& item, size_t part_count) {
  const size_t partials = std::min(item.rows.size(), item.output_rows() * part_count);
  return item.rows.size_bytes() + item.weights.size_bytes() +
         partials * (sizeof(uint32_t) + sizeof(uint16_t)) + item.output_rows() * sizeof(uint16_t);
}

WorkItem Buckets::ItemFor(size_t part, const WorkItem& item) const {
  const Bucket& bucket = parts[part];
  if (item.operation == Operation::kSum) {
    return {
        .tag = item.tag, .rows = bucket.rows, .lengths = bucket.lengths, .weights = bucket.weights};
  }
  return {.operation = Operation::kGather,
          .output_type = item.output_type,
          .tag = item.tag,
          .rows = bucket.rows};
}

}  // namespace hotrow
