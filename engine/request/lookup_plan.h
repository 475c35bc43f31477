// The lookups that answer a request, and where each result goes in the request's output tensors. It
// borrows the request's ids.

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/model/schema.h"
#include "kernels/work_item.h"

namespace hotrow {

struct LookupPlan {
  // The columns of an output tensor that receive a result.
  struct Destination {
    uint32_t tensor;
    size_t column_offset;  // In bytes.
  };

  // The lookup of one feature. It runs once, however many tensors include the feature.
  struct FeatureLookup {
    const Feature* feature;  // Null in the part of a request that goes to one shard or device.
    WorkItem item;           // Its `output` is set later, in a SubRequest.
    size_t row_bytes;
    absl::InlinedVector<Destination, 1> destinations;

    // These describe the ids as the request sent them, before they were resolved.
    IdType id_type = IdType::kSigned;
    size_t id_count = 0;
  };

  // Tensors that have the same number of rows, and the lookups that fill them: either the pooled
  // features of one batch size, or one unpooled feature. It can be split between any two rows.
  struct Section {
    size_t rows;
    std::vector<FeatureLookup> lookups;
    absl::InlinedVector<uint32_t, 2> tensors;
  };

  // Adds a lookup of `dim` columns with a tensor to itself, and returns that tensor's position.
  uint32_t AddWithOwnTensor(const WorkItem& item, uint32_t dim) {
    const auto tensor = static_cast<uint32_t>(row_bytes.size());
    const size_t bytes = dim * SizeOf(item.output_type);
    sections.push_back({item.output_rows(), {{nullptr, item, bytes, {{tensor, 0}}}}, {tensor}});
    row_bytes.push_back(bytes);
    output_bytes += item.output_rows() * bytes;
    return tensor;
  }

  std::vector<Section> sections;
  std::vector<size_t> row_bytes;  // The size of a row of each tensor.
  size_t output_bytes = 0;
  bool asks_every_rank = false;  // Even those that have nothing to look up.
};

}  // namespace hotrow
