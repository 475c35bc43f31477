// Combines what the config says about a model with what its checkpoint holds. Only the headers of
// the tables' files are read, so mistakes are found before any table is loaded.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/options.h"
#include "engine/model/dense_half.h"
#include "engine/model/model_options.h"
#include "engine/model/schema.h"
#include "tables/id_map.h"
#include "tables/parallel_load.h"
#include "tables/table_source.h"
#include "tables/updates/delta_log.h"
#include "tables/updates/snapshot.h"
#include "tables/updates/source_files.h"
#include "tables/updates/version_folder.h"

namespace hotrow {

uint64_t BytesOf(std::span<const TableSource> tables);

// One version of a model, ready to be loaded.
struct ModelPlan {
  uint64_t table_bytes() const { return BytesOf(sources); }

  // Fits each table's conversion to the magnitude of its values. Call it before reading any rows.
  absl::Status Calibrate(const LoadOptions& options);

  // Takes the tables' rows from a snapshot instead of from the base. Call it before Calibrate().
  absl::Status StartFrom(const Snapshot& start);

  // Returns the model's id. Call it after the rows have been read: it reads the rest of their
  // files, and fails unless all that was read belongs to that id.
  absl::StatusOr<uint64_t> Verify(const LoadOptions& options) const;

  absl::StatusOr<std::vector<IdMap>> LoadIdMaps() const;
  std::vector<RowFormat> Formats() const;  // One for each table.

  // A sentence that names the matrices that are not served, or an empty string if there are none.
  std::string LeftOut() const;

  std::string name;
  Schema schema;
  std::vector<TableSource> sources;  // One per table of the schema.
  cache::Options cache;
  VersionFolder folder;
  std::vector<std::string> unserved;        // The names of the checkpoint's other tables.
  std::vector<std::string> other_matrices;  // The keys of all unserved matrices, tables or not.
  SourceFiles files;
  std::shared_ptr<const DensePlan> dense;   // Null if there is no dense half.
  std::vector<TableSource> base = sources;  // As they were before StartFrom().
  std::optional<Snapshot> snapshot;
  std::shared_ptr<DeltaLog> log = std::make_shared<DeltaLog>(folder);
};

// Lists a model's published versions, the newest first, and fails if there is none. A checkpoint
// that is a file is version 1.
absl::StatusOr<std::vector<VersionFolder>> VersionsOf(const ModelOptions& options);

// Changes whenever a file does that the version could be loaded from, apart from its deltas.
std::vector<FileStamp> SignatureOf(const ModelOptions& options, const VersionFolder& version);

absl::StatusOr<ModelPlan> PlanVersion(const ModelOptions& options, const VersionFolder& version);

// The version that a server would start with as its default: the one that the options name, or
// else the newest that has no fault in its headers.
absl::StatusOr<ModelPlan> PlanModel(const ModelOptions& options);

}  // namespace hotrow
