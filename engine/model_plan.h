// Joins what the config says of a model with what its checkpoint holds. Only headers are read, so
// mistakes surface before any table is loaded.

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/options.h"
#include "engine/schema.h"
#include "tables/table_source.h"

namespace hotrow {

// What is empty or unset comes from the checkpoint.
struct TableOptions {
  std::string name;
  std::string tensor;
  std::vector<std::string> features;
  std::optional<Pooling> pooling;
  std::optional<Precision> precision;
  std::optional<Weights> weights;
  std::optional<UnknownIds> unknown_ids;
  std::optional<Placement> placement;
  std::string origin;  // Where the table is configured, such as "hotrow.yaml:12", for messages.
};

struct ModelOptions {
  std::string name;
  std::filesystem::path checkpoint;
  std::vector<TableOptions> tables;  // Empty: all that the checkpoint has.
  std::optional<cache::Options> cache;
  std::optional<Precision> precision;  // For the tables that name none.
};

struct ModelPlan {
  uint64_t table_bytes() const;

  std::string name;
  Schema schema;
  std::vector<TableSource> sources;  // One per table of the schema.
  cache::Options cache;
};

absl::StatusOr<ModelPlan> PlanModel(const ModelOptions& options);

}  // namespace hotrow
