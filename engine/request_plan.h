// Checks a request against a schema, and decides what to look up and where each result goes. It
// reads no id and reserves no output, so refusing a request costs little whatever it asks for.

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "base/units.h"
#include "engine/lookup.h"
#include "engine/schema.h"
#include "kernels/work_item.h"

namespace hotrow {

struct Limits {
  size_t max_request_ids = 4'000'000;
  size_t max_response_size = 256 * kMiB;  // Bytes of tensor data in one reply.
  size_t max_in_flight_size = kGiB;       // Bytes of all requests and replies together.
};

// How often a request's output groups may name one feature. Each use costs memory in every piece of
// a split request, which the reply's size does not show.
inline constexpr size_t kMaxUsesOfFeature = 64;

struct RequestPlan {
  // A place in the reply.
  struct Slot {
    uint32_t tensor;
    size_t column_offset;  // In bytes.
  };

  // A feature to look up, once however many groups want it.
  struct Source {
    const Feature* feature;
    WorkItem item;  // Its `rows` are still the request's ids, and its `output` is unset.
    size_t row_bytes;
    absl::InlinedVector<Slot, 1> slots;
  };

  // Tensors with the same rows, and the sources that fill them: the pooled features of one batch
  // size, or one unpooled feature. A section can be cut between any two rows.
  struct Section {
    size_t rows;
    std::vector<Source> sources;
    absl::InlinedVector<uint32_t, 2> tensors;
  };

  std::vector<Section> sections;
  std::vector<TensorView> tensors;  // Without chunks.
  std::vector<size_t> row_bytes;    // Per tensor.
  size_t output_bytes = 0;

  // Holds the rows of sources whose ids could not be used as they came.
  std::vector<std::vector<int64_t>> resolved_ids;
};

// The plan borrows from both `request` and `schema`.
absl::StatusOr<RequestPlan> PlanRequest(const RequestView& request, const Schema& schema,
                                        const Limits& limits);

}  // namespace hotrow
