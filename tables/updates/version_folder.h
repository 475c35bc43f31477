// Lists what a model's folder holds. Nothing here keeps shared state, so it is thread-safe.
// docs/updates.md describes the layout:
//
//   LAST_VERSION.7    7/model.safetensors    7/READY
//   7/LAST_DELTA.121  7/deltas/121.safetensors    7/snapshots/120/
//
// The LAST_ files are empty. Their names are high-water marks, which keep a number from being used
// again after its version or delta has been removed.

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/system/file.h"

namespace hotrow {

inline constexpr std::string_view kLastVersionMark = "LAST_VERSION.";
inline constexpr std::string_view kLastDeltaMark = "LAST_DELTA.";

// Paths are plain strings here, because a log of thousands of deltas is listed at every poll.
using NumberedPaths = std::map<uint64_t, std::string>;

// The names in one version's log.
struct LogListing {
  NumberedPaths deltas;  // There may be gaps in the numbers.
  NumberedPaths snapshots;
  std::vector<std::string> strays;  // Names in deltas/ that are neither deltas nor hidden.
  uint64_t last = 0;                // The highest number that a delta is known to have had.
};

// The folder of one version.
struct VersionFolder {
  // Returns the path of the version's checkpoint.
  std::filesystem::path Checkpoint() const;

  std::filesystem::path deltas() const { return path / "deltas"; }
  std::filesystem::path snapshots() const { return path / "snapshots"; }

  // Whether it has a READY file. One that cannot be looked into counts as published, so that it is
  // refused with the cause.
  bool IsPublished() const;

  // The .npy files in the folder. They count as part of a version that has no manifest.
  std::vector<std::filesystem::path> Arrays() const;

  // The stamps of its files and its snapshots' files, in no particular order.
  std::vector<FileStamp> Stamps() const;

  absl::StatusOr<LogListing> ListLog() const;

  uint64_t number = 1;
  std::filesystem::path path;  // Empty for a checkpoint that is a file.
};

// Whether a failure to load is a fault of the files, and so will recur until they change. Otherwise
// it was the system that failed, as for lack of memory or permission, and trying again may help.
bool IsPermanent(const absl::Status& refusal);

// Lists the published versions, the newest first. Fails if there is none.
absl::StatusOr<std::vector<VersionFolder>> ListVersions(const std::filesystem::path& folder);

// Whether `folder` is a folder of versions in which none has been published yet. One that holds
// weights directly is not: that is a mistake, which waiting would not cure.
bool AwaitsFirstVersion(const std::filesystem::path& folder);

// The highest number that a version in `folder` is known to have had, published or not.
absl::StatusOr<uint64_t> LastVersion(const std::filesystem::path& folder);

// Records that `number` has been used, and removes the lower marks of that kind.
absl::Status RaiseMark(const std::filesystem::path& folder, std::string_view mark, uint64_t number);

inline std::string_view FileNameOf(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

// Lists the paths in a folder, in order of name. One that does not exist has no entries.
absl::StatusOr<std::vector<std::string>> EntriesOf(const std::filesystem::path& folder);

}  // namespace hotrow
