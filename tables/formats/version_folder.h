// A folder of a model's versions, as docs/updates.md lays it out:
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

// A version that has been published.
struct VersionFolder {
  std::filesystem::path Checkpoint() const;

  // Publishes one that CreateVersion() made.
  absl::Status MarkReady() const;

  // False once it has been removed, or published afresh.
  bool IsCurrent() const {
    return ready != FileStamp() && FileStamp::Of(path / kReadyFile) == ready;
  }

  // Differs whenever a file of the version does, but for its deltas.
  std::vector<FileStamp> Signature() const;

  // By number. There may be gaps.
  absl::StatusOr<std::map<uint64_t, std::filesystem::path>> ListDeltas() const;

  uint64_t number = 1;
  std::filesystem::path path;  // Empty for a checkpoint that is a file.
  FileStamp ready;
};

// Whether files that were refused so will be again until they change. If not, it was the system
// that failed, as for lack of permission.
bool IsPermanent(const absl::Status& refusal);

// The newest first. Fails if there is none.
absl::StatusOr<std::vector<VersionFolder>> ListVersions(const std::filesystem::path& folder);

// Makes a folder, not yet published, with a number above any that is there.
absl::StatusOr<VersionFolder> CreateVersion(const std::filesystem::path& folder);

}  // namespace hotrow
