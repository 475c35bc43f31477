// Lists and creates the numbered versions in a model's folder. A version is published once it has a
// READY file. Nothing here keeps shared state, so it is thread-safe. docs/updates.md describes the
// layout:
//
//   7/model.safetensors    7/READY    7/deltas/1.safetensors

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "base/system/file.h"

namespace hotrow {

inline constexpr const char* kReadyFile = "READY";

// The folder of one version.
struct VersionFolder {
  // Returns the path of the version's checkpoint.
  std::filesystem::path Checkpoint() const;

  // Publishes a version that CreateVersion() made.
  absl::Status MarkReady() const;

  // Returns false once the version has been removed, or published again under the same number.
  bool IsCurrent() const {
    return ready != FileStamp() && FileStamp::Of(path / kReadyFile) == ready;
  }

  // Changes whenever any of the version's files does, apart from its deltas.
  std::vector<FileStamp> Signature() const;

  // The path of each delta, by its number. There may be gaps in the numbers.
  absl::StatusOr<std::map<uint64_t, std::filesystem::path>> ListDeltas() const;

  uint64_t number = 1;
  std::filesystem::path path;  // Empty for a checkpoint that is a file.
  FileStamp ready;             // Of its READY file, when it was listed.
};

// Whether a failure to load is a fault of the files, and so will recur until they change. Otherwise
// it was the system that failed, as for lack of memory or permission, and trying again may help.
bool IsPermanent(const absl::Status& refusal);

// Lists the published versions, the newest first. Fails if there is none.
absl::StatusOr<std::vector<VersionFolder>> ListVersions(const std::filesystem::path& folder);

// Whether `folder` is a folder of versions in which none has been published yet. One that holds
// weights directly is not: that is a mistake, which waiting would not cure.
bool AwaitsFirstVersion(const std::filesystem::path& folder);

// Makes a folder, not yet published, with a number above any that is there.
absl::StatusOr<VersionFolder> CreateVersion(const std::filesystem::path& folder);

}  // namespace hotrow
