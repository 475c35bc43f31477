// Joins what the config says of a model with what its checkpoint holds. Only headers are read, so
// mistakes surface before any table is loaded.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/options.h"
#include "engine/model/model_options.h"
#include "engine/model/schema.h"
#include "tables/formats/version_folder.h"
#include "tables/parallel_load.h"
#include "tables/table_source.h"

namespace hotrow {

uint64_t BytesOf(std::span<const TableSource> tables);

struct ModelPlan {
  uint64_t table_bytes() const { return BytesOf(sources); }

  // Fits each table's conversion to its values, which must come before its rows are used.
  absl::Status Calibrate(const LoadOptions& options);

  std::vector<RowFormat> Formats() const;  // Per table.

  // A sentence that names the matrices that are not served, or nothing if there are none.
  std::string LeftOut() const;

  std::string name;
  Schema schema;
  std::vector<TableSource> sources;  // One per table of the schema.
  cache::Options cache;
  VersionFolder folder;
  std::vector<std::string> unserved;        // The checkpoint's other tables.
  std::vector<std::string> other_matrices;  // The keys of those, and of any that might be tables.
};

// The newest first. A checkpoint that is a file is version 1.
absl::StatusOr<std::vector<VersionFolder>> VersionsOf(const ModelOptions& options);

absl::StatusOr<ModelPlan> PlanVersion(const ModelOptions& options, const VersionFolder& version);

// The version that a server would start with as its default: the one that the options name, or
// else the newest that has no fault in its headers.
absl::StatusOr<ModelPlan> PlanModel(const ModelOptions& options);

}  // namespace hotrow
