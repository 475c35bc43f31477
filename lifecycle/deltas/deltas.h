// Brings a loaded version up to the end of its log of deltas.

#pragma once

#include <cstddef>
#include <stop_token>

#include "engine/engine.h"
#include "engine/model/model_version.h"

namespace hotrow {

// Applies every delta that it can, and leaves a report in `version.deltas`. It logs each problem
// once, and tries again at each call. `engine` must be given if the version is being served, and
// may be null otherwise. One thread at a time may call this for a version.
void ApplyDeltas(const ModelVersion& version, size_t overlay_size, Engine* engine,
                 const std::stop_token& stop);

}  // namespace hotrow
