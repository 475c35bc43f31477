// Carries the list of a cache's hot rows over a restart, or to a new version. A fault in a state
// file is logged, and at worst means a cold start.

#pragma once

#include <cstdint>
#include <stop_token>

#include "absl/status/status.h"
#include "cache/hot_rows.h"
#include "engine/model/model_version.h"

namespace hotrow {

// Whether requests are being served during a warm-up. If so, it runs in small batches, so that they
// do not wait long behind it.
enum class Traffic : uint8_t { kNone, kServing };

// Looks up the rows, the coldest first and each as often as its recorded frequency, so that a cache
// of any size or policy ends up like the one that listed them. The lookups count in no metric.
absl::Status WarmUp(const DeviceTables& device, const cache::HotRows& hot,
                    const std::stop_token& stop);

// Warms up from the model's state files, if it has any. Fails only if the lookups do.
absl::Status RestoreHotRows(const ModelVersion& version, const std::stop_token& stop,
                            Traffic traffic = Traffic::kNone);

// Writes the model's state files, if it has any.
void SaveHotRows(const ModelVersion& version);

// Warms `version` with the ids that are hot in `current`, for the tables that have the same name.
absl::Status InheritHotRows(const ModelVersion& version, const ModelVersion& current,
                            const std::stop_token& stop);

}  // namespace hotrow
