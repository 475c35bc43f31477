// Applies the deltas in a version's folder, in order.

#pragma once

#include <cstddef>
#include <cstdint>
#include <stop_token>

#include "engine/engine.h"
#include "engine/model/model_plan.h"
#include "engine/model/model_version.h"
#include "tables/formats/packed.h"

namespace hotrow {

// Applies all that are new, through `engine` if the version is being served. It stops at one that
// is missing or refused, which it logs once, and tries again when that changes, or at each call if
// it was the system that failed. For one thread at a time.
void ApplyDeltas(const ModelVersion& version, size_t overlay_size, Engine* engine,
                 const std::stop_token& stop);

// Gives `write` each row that the version's deltas change, in order, and returns the last delta's
// number. Fails at one that is missing or has a fault.
absl::StatusOr<uint64_t> FoldDeltas(const ModelPlan& plan, RowWriter write,
                                    const std::stop_token& stop);

}  // namespace hotrow
