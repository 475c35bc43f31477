// Carries a cache's hot rows over a restart, or to a new version. What goes wrong with a file is
// logged, and costs at most a cold start.

#pragma once

#include <stop_token>

#include "absl/status/status.h"
#include "cache/hot_rows.h"
#include "engine/model/model_version.h"

namespace hotrow {

// Looks up the rows, coldest first and each as often as its frequency, so that any cache ends up as
// the one that listed them was. The lookups are not counted.
absl::Status WarmUp(const DeviceTables& device, const cache::HotRows& hot,
                    const std::stop_token& stop);

// Warms up from the model's state files, if it has any. Fails only if the lookups do.
absl::Status RestoreHotRows(const ModelVersion& version, const std::stop_token& stop);

void SaveHotRows(const ModelVersion& version);

// Warms `version` with the ids that are hot in `current`, for the tables that have the same name.
absl::Status InheritHotRows(const ModelVersion& version, const ModelVersion& current,
                            const std::stop_token& stop);

}  // namespace hotrow
