// Decides which of a checkpoint's tables a model serves, and with which settings. It never guesses:
// what the checkpoint does not say, the options must.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/model_options.h"
#include "tables/formats/checkpoint.h"

namespace hotrow {

struct ChosenTable {
  FoundTable table;                    // With the options applied.
  std::optional<Precision> precision;  // Unset: as stored.
  std::string origin;                  // For messages. Empty if no config lists it.
};

// In the config's order, or else in the checkpoint's.
absl::StatusOr<std::vector<ChosenTable>> ChooseTables(const Checkpoint& checkpoint,
                                                      const ModelOptions& model);

// "--unknown-ids" for "unknown_ids".
std::string FlagFor(std::string_view key);

}  // namespace hotrow
