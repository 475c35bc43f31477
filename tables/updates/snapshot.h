// A snapshot is a version's base with its deltas up to some number applied, as a packed checkpoint
// in the folder `snapshots/NUMBER`. Immutable.
//
// What a delta does depends on the config: on the tables' names, id maps and precisions. So a
// snapshot records those that it was folded with, and stands in for the base only where it gives
// the very rows that replaying the deltas would.

#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "tables/formats/manifest.h"
#include "tables/table_source.h"

namespace hotrow {

struct Snapshot {
  // Fails unless the folder has a snapshot's manifest, and files of the sizes that it lists.
  static absl::StatusOr<Snapshot> Open(const std::filesystem::path& folder);

  // Fills in `origins` and `precisions` for a snapshot of these tables. A table's origin names the
  // tensor that it is read from, and how, and its id map.
  static absl::Status Describe(std::span<const TableSource> base, Manifest::Folded& folded);

  const Manifest::Folded& folded() const { return *manifest.folded; }
  const LogPosition& position() const { return folded().position; }

  // Returns the tables with their rows and ids taken from the snapshot, or FAILED_PRECONDITION if
  // it does not suit one that its deltas change. Any that is_encoded() must then get the exponent
  // of its base table.
  absl::StatusOr<std::vector<TableSource>> Substitute(std::span<const TableSource> base) const;

  std::filesystem::path folder;
  Manifest manifest;
  WallTime written_at;
};

}  // namespace hotrow
