// Checks a request for scores against the dense half, and works out the graph's inputs. It
// allocates nothing larger than the request, however often a row is to be repeated.

#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "engine/model/dense_signature.h"
#include "engine/request/lookup.h"
#include "engine/request/request_bags.h"

namespace hotrow {

// Fails unless the version can score, and has each of these outputs.
absl::Status CheckCanScore(const ModelVersion& version, NameList outputs);

// The feed borrows from the request. Its inputs that are rows have no data yet.
absl::StatusOr<GraphFeed> PlanFeed(const DenseSignature& graph, const Schema& schema,
                                   const RequestBags& bags, std::span<const DenseTensor> dense);

}  // namespace hotrow
