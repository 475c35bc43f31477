// Validates a request against a schema, and makes its LookupPlan. It reads no id and allocates no
// output, so refusing a request is cheap however much it asks for.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/units.h"
#include "engine/model/schema.h"
#include "engine/request/lookup.h"
#include "engine/request/lookup_plan.h"
#include "engine/sharding/shard_plan.h"

namespace hotrow {

struct Limits {
  size_t max_request_ids = 4'000'000;
  size_t max_response_size = 256 * kMiB;  // Bytes of tensor data in one reply.
  size_t max_in_flight_size = kGiB;       // Bytes of all requests and replies together.
};

// Refuses a request that has more ids than the limits allow.
absl::Status CheckIdCount(size_t ids, const Limits& limits);

// How often a request's outputs may name one feature. Each use costs memory in the plan, which the
// limit on the reply's size does not count.
inline constexpr size_t kMaxUsesOfFeature = 64;

// Keeps a message below Protobuf's limit of 2 GiB.
inline constexpr size_t kLargestResponse = 2000 * kMiB;

// The row numbers of a lookup whose ids could not be used as row numbers as they came.
struct ResolvedBags {
  std::vector<int64_t> rows;

  // Empty unless padding was taken out of the bags.
  std::vector<uint32_t> lengths;
  std::vector<float> weights;
};

// The feature that an item looks up, and its ids as the request sent them.
struct ItemSource {
  const Feature* feature;
  IdType id_type;
  size_t id_count;
};

// The same for an item of a keyed table, whose unknown keys are found only when it runs.
struct KeyedSource : ItemSource {
  std::span<const int64_t> ids;
  size_t copies;  // How many times the request has those ids.
};

struct RequestPlan {
  LookupPlan lookup_plan;           // Its items hold the request's ids until ResolveIds() has run.
  std::vector<ItemSource> sources;  // One for each item. Empty for a peer's part.
  std::vector<KeyedSource> keyed;   // By the items' `tag`.
  std::vector<TensorView> tensors;
  GraphFeed feed;           // Empty unless the request is for scores.
  size_t output_bytes = 0;  // Of all the tensors, and of the feed's other inputs.
  std::vector<ResolvedBags> resolved;
  MemoryBudget::Reservation resolved_reservation;

  // For features that have the same bag in every row, of which only the first is looked up. These
  // run after the lookup plan.
  PlannedCopies repeats;
};

// The plan borrows from both `request` and `version`. Its tensors are added to `output`.
absl::StatusOr<RequestPlan> PlanRequest(const RequestView& request, const ModelVersion& version,
                                        const Limits& limits, OutputBuffer& output);

// The same for a peer's part of a request, whose row numbers are checked here too. `held` lists the
// slices that this shard holds.
absl::StatusOr<RequestPlan> PlanPart(const PartView& part, std::span<const HeldSlice> held,
                                     const Limits& limits, OutputBuffer& output);

}  // namespace hotrow
