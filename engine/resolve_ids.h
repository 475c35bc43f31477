// Turns a request's ids into row numbers that a kernel can trust.

#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "engine/request_plan.h"
#include "engine/schema.h"

namespace hotrow {

struct IdCounters {
  std::atomic<uint64_t> ids = 0;          // In requests whose ids were all resolved.
  std::atomic<uint64_t> unknown_ids = 0;  // Outside the table, whatever was done about it.
};

// Applies each table's `unknown_ids`. Ids that need no change, which is usual, are not copied.
// `counters` has one entry per table.
absl::Status ResolveIds(RequestPlan& plan, const Schema& schema, std::span<IdCounters> counters);

}  // namespace hotrow
