// The file that saves a cache's list of hot rows, so that the next run can warm up its cache.
// docs/formats.md gives the format. The object is immutable, and so thread-safe.
//
// The file holds row numbers or keys, and no values, so it can never cause a wrong answer, and it
// remains valid for a retrained checkpoint with the same tables.

#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <set>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/system/file.h"
#include "cache/hot_rows.h"
#include "tables/table_source.h"

namespace hotrow::cache {

class StateFile {
 public:
  // `tables` lists all of the model's tables, including those that are not cached.
  StateFile(std::filesystem::path path, std::span<const TableSource> tables);

  const std::filesystem::path& path() const { return path_; }

  // Returns NOT_FOUND if there is no file. Also fails if the file is damaged, or was saved for
  // other tables.
  absl::StatusOr<HotIds> Read() const;

  // Opens the file's replacement, which is the first step of Write(). Fails if the path holds
  // something other than a cache's state, so that a mistake in the config cannot destroy that file.
  absl::StatusOr<OutputFile> Open() const;

  // Replaces the file atomically. On failure the old file is unchanged. `hot` must have the keys
  // of each cached table that is keyed.
  absl::Status Write(const HotIds& hot) const;

 private:
  std::filesystem::path path_;
  std::vector<uint64_t> cached_rows_;  // Each table's number of rows, or 0 if it is not cached.
  std::set<size_t> keyed_;             // Those of the cached tables that are.

  // For versions 1 and 2 of the format, a checksum of the cached tables' names and shapes.
  std::array<uint32_t, 2> fingerprints_{};
};

}  // namespace hotrow::cache
