// Brings a loaded version up to the end of its log of deltas.

#pragma once

#include <cstddef>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/model/model_version.h"
#include "tables/formats/delta.h"

namespace hotrow {

// Applies every delta that it can, and leaves a report in `version.deltas`. It logs each problem
// once, and tries again at each call. `engine` must be given if the version is being served, and
// may be null otherwise. One thread at a time may call this for a version.
void ApplyDeltas(const ModelVersion& version, size_t overlay_size, Engine* engine,
                 const std::stop_token& stop);

// `formats` and `id_maps` have one for each of the schema's tables, which are the first targets.
std::vector<DeltaTarget> DeltaTargetsOf(const Schema& schema, std::span<const RowFormat> formats,
                                        std::span<const IdMap> id_maps,
                                        std::span<const std::string> unserved);

}  // namespace hotrow
