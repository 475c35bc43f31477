// Deals with the keys that a request's batches, on this shard or on others, did not find.

#pragma once

#include <span>

#include "absl/status/status.h"
#include "backends/resolved_items.h"
#include "engine/request/resolve_ids.h"

namespace hotrow {

// Counts them, and fails with the request's first that is of a table with `unknown_ids: error`.
// `counters` has one entry per table.
absl::Status CheckUnknownKeys(std::span<const UnknownKeys> reports,
                              std::span<const KeyedSource> sources, const Schema& schema,
                              std::span<IdCounters* const> counters);

}  // namespace hotrow
