// Writes a version, with its deltas applied, as a packed checkpoint: to a file, as a new version in
// another folder, or as a snapshot within the version. Writers, servers and other folds may be at
// work in the folders meanwhile.

#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/model_plan.h"
#include "tables/accuracy/table_error.h"
#include "tables/formats/delta_reader.h"

namespace hotrow {

struct FoldOptions {
  ModelOptions model;

  // Whether `model` came from the servers' config. If not, this refuses deltas whose ids seem to
  // need an id map that it does not know.
  bool from_config = false;

  size_t threads = 1;
  std::stop_token stop;

  // Called before a file is written, with its tables' size. The function that it returns is then
  // called with the size of each part that is done.
  std::function<std::function<void(uint64_t bytes)>(uint64_t total)> begin_progress;
};

// What was written.
struct Packed {
  size_t tables = 0;
  uint64_t bytes = 0;
  std::string left_out_matrices;  // As ModelPlan::LeftOut().
  Manifest::Folded folded;
  DeltaCounts counts;      // Of the deltas that were applied now, and not by an earlier fold.
  std::string dense_file;  // The name of the dense half beside the tables, if there is one.
  // The error of the rows that were converted now, for each table that has any.
  std::vector<TableError> errors;
};

// Where the dense half of a packed file goes. The exporter names it in the same way.
std::filesystem::path GraphBeside(std::filesystem::path tables);

absl::StatusOr<Packed> PackToFile(const FoldOptions& options, const VersionFolder& version,
                                  const std::filesystem::path& file,
                                  OutputFile::IfPresent if_present);

// Sets `number` to that of the new version.
absl::StatusOr<Packed> PackToNewVersion(const FoldOptions& options, const VersionFolder& version,
                                        const std::filesystem::path& folder, uint64_t& number);

// Adds a snapshot with all of the version's deltas, and returns nothing if it has one already. Of
// the snapshots with the same settings, it keeps the newest two, since servers may still be reading
// the older. If `prune`, it also removes the deltas in that one, unless any server may need them.
absl::StatusOr<std::optional<Packed>> Fold(const FoldOptions& options, const VersionFolder& version,
                                           bool prune);

}  // namespace hotrow
