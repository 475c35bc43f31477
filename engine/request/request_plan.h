// Checks a request against a schema, and decides what to look up and where each result goes. It
// reads no id and reserves no output, so refusing a request costs little whatever it asks for.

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

// How often a request's output groups may name one feature. Each use costs memory in every piece of
// a split request, which the reply's size does not show.
inline constexpr size_t kMaxUsesOfFeature = 64;

// Keeps a message below Protobuf's limit of 2 GiB.
inline constexpr size_t kLargestResponse = 2000 * kMiB;

// What an item points to if its ids could not be used as they came.
struct ResolvedBags {
  std::vector<int64_t> rows;

  // Empty unless padding was taken out of the bags.
  std::vector<uint32_t> lengths;
  std::vector<float> weights;
};

struct RequestPlan {
  LookupPlan lookup_plan;           // Its items' `rows` are still the request's ids.
  std::vector<TensorView> tensors;  // Without chunks.
  std::vector<ResolvedBags> resolved;
};

// The plan borrows from both `request` and `schema`.
absl::StatusOr<RequestPlan> PlanRequest(const RequestView& request, const Schema& schema,
                                        const Limits& limits);

// The same for a part of a request, which is checked down to its rows. `held` are this shard's.
absl::StatusOr<RequestPlan> PlanPart(const PartView& part, std::span<const HeldSlice> held,
                                     const Limits& limits);

}  // namespace hotrow
