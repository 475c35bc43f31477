// Lookups, and the place of each result in a list of tensors. It borrows its ids.

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/model/schema.h"
#include "kernels/work_item.h"

namespace hotrow {

struct LookupPlan {
  // A place in a tensor.
  struct Destination {
    uint32_t tensor;
    size_t column_offset;  // In bytes.
  };

  // A lookup, made once however many tensors want it.
  struct FeatureLookup {
    const Feature* feature;  // Null in a part of a request.
    WorkItem item;           // Its `output` is unset.
    size_t row_bytes;
    absl::InlinedVector<Destination, 1> destinations;

    // Of the ids as the request had them.
    IdType id_type = IdType::kSigned;
    size_t id_count = 0;
  };

  // Tensors with the same rows, and the sources that fill them: the pooled features of one batch
  // size, or one unpooled feature. A section can be cut between any two rows.
  struct Section {
    size_t rows;
    std::vector<FeatureLookup> lookups;
    absl::InlinedVector<uint32_t, 2> tensors;
  };

  // Gives an item of `dim` columns a tensor of its own, and returns that tensor's position.
  uint32_t AddWithOwnTensor(const WorkItem& item, uint32_t dim) {
    const auto tensor = static_cast<uint32_t>(row_bytes.size());
    const size_t bytes = dim * SizeOf(item.output_type);
    sections.push_back({item.output_rows(), {{nullptr, item, bytes, {{tensor, 0}}}}, {tensor}});
    row_bytes.push_back(bytes);
    output_bytes += item.output_rows() * bytes;
    return tensor;
  }

  std::vector<Section> sections;
  std::vector<size_t> row_bytes;  // Per tensor.
  size_t output_bytes = 0;
};

}  // namespace hotrow
