// Turns a request's ids into row numbers that a kernel can trust.

#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "engine/model/model_version.h"
#include "engine/request/request_plan.h"

namespace hotrow {

struct IdCounters {
  std::atomic<uint64_t> ids = 0;          // In requests whose ids were all resolved.
  std::atomic<uint64_t> unknown_ids = 0;  // Outside the table, whatever was done about it.
};

// Whether each id is padding, or a row of a table with that many.
bool AllKnown(std::span<const int64_t> ids, uint64_t rows);

// Applies each table's id map, padding and `unknown_ids`. Ids that need no change are not copied.
// `counters` has one entry per table, or none if these ids have been counted before.
absl::Status ResolveIds(RequestPlan& plan, const ModelVersion& version,
                        std::span<IdCounters* const> counters);

}  // namespace hotrow
