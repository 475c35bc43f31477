// Joins what the config says of a model with what its checkpoint holds. Only headers are read, so
// mistakes surface before any table is loaded.

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/schema.h"
#include "tables/table_source.h"

namespace hotrow {

struct TableOptions {
  std::string name;
  std::string tensor;                  // Empty: found by the table's name.
  std::vector<std::string> features;   // Empty: the table's name.
  std::optional<Pooling> pooling;      // Unset: none for an EmbeddingCollection, otherwise sum.
  std::optional<Precision> precision;  // Unset: as stored.
  Weights weights = Weights::kOptional;
  UnknownIds unknown_ids = UnknownIds::kError;
  Placement placement = Placement::kResident;
  std::string origin;  // Where the table is configured, such as "hotrow.yaml:12", for messages.
};

struct ModelOptions {
  std::string name;
  std::filesystem::path checkpoint;
  std::vector<TableOptions> tables;  // Empty: all that the checkpoint has.
};

struct ModelPlan {
  std::string name;
  Schema schema;
  std::vector<TableSource> sources;  // One per table of the schema.
};

absl::StatusOr<ModelPlan> PlanModel(const ModelOptions& options);

}  // namespace hotrow
