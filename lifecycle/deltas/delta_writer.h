// Writes one delta to a version's devices, while lookups go on.

#pragma once

#include <stop_token>

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "lifecycle/deltas/delta_growth.h"
#include "tables/formats/delta_reader.h"
#include "tables/updates/log_view.h"

namespace hotrow {

// It allocates `growth` first, and tells the version's progress before it changes any answer.
// `engine` is null if the version is not served yet. If this fails part way, the delta can be
// measured and written again: no change does harm by being made twice.
absl::StatusOr<DeltaCounts> WriteDelta(const ModelVersion& version, const LogEntry& entry,
                                       const DeltaGrowth& growth, Engine* engine,
                                       const std::stop_token& stop);

}  // namespace hotrow
