// Joins what the config says of a model with what its checkpoint holds. Only headers are read, so
// mistakes surface before any table is loaded.

#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/options.h"
#include "engine/schema.h"
#include "tables/parallel_load.h"
#include "tables/table_source.h"
#include "tables/version_folder.h"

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
  std::optional<Sharding> sharding;
  std::optional<double> expected_ids;
  std::optional<IdMapping> id_map;
  std::string id_tensor;
  std::optional<ForeignFormat> stored;
  std::string origin;  // Where the table is configured, such as "hotrow.yaml:12", for messages.
};

struct VersionOptions {
  size_t keep = 2;
  uint64_t preferred = 0;  // The default version. 0: the newest.
  size_t overlay_size =
      256 * kMiB;  // For a version's changed rows in tables that stay in their files.
};

struct ModelOptions {
  std::string name;
  std::filesystem::path checkpoint;  // A file, or a folder of versions.
  std::vector<TableOptions> tables;  // Empty: all that the checkpoint has.
  std::optional<cache::Options> cache;
  std::optional<Precision> precision;  // For the tables that name none.
  VersionOptions versions;
};

uint64_t BytesOf(std::span<const TableSource> tables);

struct ModelPlan {
  uint64_t table_bytes() const { return BytesOf(sources); }

  // Fits each table's conversion to its values, which must come before its rows are used.
  absl::Status Calibrate(const LoadOptions& options);

  std::vector<RowFormat> Formats() const;  // Per table.

  std::string name;
  Schema schema;
  std::vector<TableSource> sources;  // One per table of the schema.
  cache::Options cache;
  VersionFolder folder;
  std::vector<std::string> unserved;  // The checkpoint's other tables.
};

// The newest first. A checkpoint that is a file is version 1.
absl::StatusOr<std::vector<VersionFolder>> VersionsOf(const ModelOptions& options);

absl::StatusOr<ModelPlan> PlanVersion(const ModelOptions& options, const VersionFolder& version);

// The version that a server would start with as its default: the one that the options name, or
// else the newest that has no fault in its headers.
absl::StatusOr<ModelPlan> PlanModel(const ModelOptions& options);

}  // namespace hotrow
