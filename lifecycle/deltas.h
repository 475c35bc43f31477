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

// Applies every delta that is new. `engine` must be given if the version is being served, and may
// be null otherwise. It stops at a delta that is missing or refused, and logs that once. It tries
// that delta again when its file changes, or at each call after a transient error, such as a lack
// of memory. One thread at a time may call this for a version.
void ApplyDeltas(const ModelVersion& version, size_t overlay_size, Engine* engine,
                 const std::stop_token& stop);

// Gives `write` each row that the version's deltas change, in order, and returns the last delta's
// number. Fails if a delta is missing or has a fault.
absl::StatusOr<uint64_t> FoldDeltas(const ModelPlan& plan, RowWriter write,
                                    const std::stop_token& stop);

}  // namespace hotrow
