// Keeps a cache's hot rows from one run to the next. docs/formats.md gives the layout.
//
// The file holds row numbers and no values, so it can never cause a wrong answer, and it stays good
// for a retrained checkpoint with the same tables.

#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/system/file.h"
#include "cache/hot_rows.h"
#include "tables/table_source.h"

namespace hotrow::cache {

class StateFile {
 public:
  // `tables` are all of the model's.
  StateFile(std::filesystem::path path, std::span<const TableSource> tables);

  const std::filesystem::path& path() const { return path_; }

  // NOT_FOUND if there is no file. Fails too if it is damaged, or was saved for other tables.
  absl::StatusOr<HotRows> Read() const;

  // The first step of Write(). Fails if the file holds something other than a cache's state, which
  // a slip in the config must not destroy.
  absl::StatusOr<OutputFile> Open() const;

  // Replaces the file whole, or leaves it as it was.
  absl::Status Write(const HotRows& hot) const;

 private:
  std::filesystem::path path_;
  std::vector<uint64_t> cached_rows_;  // Per table; 0 unless it is cached.
  uint32_t fingerprint_ = 0;           // Of the cached tables' names and shapes.
};

}  // namespace hotrow::cache
