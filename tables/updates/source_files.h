// The files that one version of a model is read from, and the id that they give it. Not
// thread-safe.

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/system/file_digest.h"
#include "tables/formats/manifest.h"
#include "tables/updates/file_watch.h"
#include "tables/updates/version_folder.h"

namespace hotrow {

class SourceFiles {
 public:
  // Reads the version's manifest, if it has one, and fails with Incomplete() unless each file that
  // it lists has its full size. Call this before the checkpoint is opened.
  static absl::StatusOr<SourceFiles> Open(const VersionFolder& version);

  // Adds the files that have been opened: the checkpoint's own, any that hold only ids, and
  // those of the dense half.
  absl::Status Add(const std::filesystem::path& checkpoint, const InputFiles& own, InputFiles ids,
                   const InputFiles& dense);

  // Adds a file that does not exist, and that would change the version if it did.
  void AddAbsent(std::filesystem::path path) { absent_.push_back(std::move(path)); }

  // The id that the manifest gives, or 0 if there is none.
  uint64_t claimed_id() const { return manifest_ ? manifest_->ModelId() : 0; }

  // Fails with Incomplete() if a file is not as the manifest lists it.
  absl::Status CheckManifest(const DigestOptions& options) const;

  // Returns the model's id, after reading whatever has not been read yet. It fails unless all that
  // has been read belongs to that id. If `skip_base`, the tables' files are left out where the
  // manifest lists them.
  absl::StatusOr<uint64_t> Verify(const DigestOptions& options, bool skip_base = false) const;

  // Returns the id that clients see. It is the one from Verify(), unless files of ids or of the
  // dense half are no part of what the deltas build on. Those change its answers too.
  uint64_t PublicId(uint64_t verified) const;

  // Call this after Verify(). `in_use` are the files that lookups will go on reading.
  std::unique_ptr<FileWatch> Watch(const InputFiles& in_use) const;

 private:
  VersionFolder version_;
  std::optional<Manifest> manifest_;
  std::shared_ptr<const InputFile> ready_;
  std::map<std::string, std::shared_ptr<const InputFile>> weights_;  // By name. They make the id.
  InputFiles others_;  // Files that are no part of the version, or were opened twice.
  InputFiles dense_;   // The dense half's. Each is in `weights_` or `others_` too.
  std::vector<std::filesystem::path> absent_;
  std::vector<std::filesystem::path> arrays_;  // As VersionFolder::Arrays() listed them.
};

}  // namespace hotrow
