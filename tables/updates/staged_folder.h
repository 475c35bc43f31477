// A hidden folder in which a version or a snapshot is written, so that it appears whole or not at
// all. Not thread-safe.
//
// Its name is `.hotrow-BOOT-RANDOM.tmp`, where BOOT identifies the running kernel, and its writer
// holds a lock on it. The Python package stages its files in the same way.

#pragma once

#include <filesystem>
#include <utility>

#include "absl/status/statusor.h"
#include "base/system/file.h"

namespace hotrow {

class StagedFolder {
 public:
  static absl::StatusOr<StagedFolder> Create(const std::filesystem::path& parent);

  StagedFolder(StagedFolder&&) = default;
  ~StagedFolder();  // Removes the folder, unless it has been renamed.

  const std::filesystem::path& path() const { return path_; }

  // Fails with ALREADY_EXISTS if there is a folder at `target` that is not empty.
  absl::Status RenameTo(const std::filesystem::path& target) const;

  // The same, but a folder that is there is swapped for this one, and then removed.
  absl::Status Replace(const std::filesystem::path& target) const;

 private:
  StagedFolder(std::filesystem::path path, Descriptor lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  std::filesystem::path path_;
  Descriptor lock_;
};

// Removes a file or a folder in such a way that no reader finds a part of it.
absl::Status RemoveAtOnce(const std::filesystem::path& path);

// Removes whatever writers that were killed had staged in `folder`.
void RemoveAbandoned(const std::filesystem::path& folder);

}  // namespace hotrow
