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
  std::optional<Precision> precision;  // Unset means as it is stored.
  std::string origin;                  // Its line in the config, for messages, or empty.
};

// Returns the tables in the config's order if it lists them, and otherwise in the checkpoint's.
absl::StatusOr<std::vector<ChosenTable>> ChooseTables(const Checkpoint& checkpoint,
                                                      const ModelOptions& model);

// The flag for a config key, such as "--unknown-ids" for "unknown_ids".
std::string FlagFor(std::string_view key);

}  // namespace hotrow
