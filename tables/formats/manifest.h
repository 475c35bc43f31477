// A manifest is what the READY file of a version or a snapshot holds: the size and digest of each
// of its files. docs/formats.md describes it. A plain value.

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/system/file.h"
#include "base/system/file_digest.h"

namespace hotrow {

inline constexpr const char* kReadyFile = "READY";

// A state of a version: its base, with the deltas up to number `delta`. `history` is a digest of
// all of those, and so is the model's id at delta 0. It is 0 if it is not known.
struct LogPosition {
  bool operator==(const LogPosition&) const = default;

  uint64_t delta = 0;
  uint64_t history = 0;
};

struct Manifest {
  struct File {
    uint64_t size = 0;
    uint64_t digest = 0;
  };

  // What a snapshot stands for.
  struct Folded {
    bool HasSettingsOf(const Folded& other) const {
      return origins == other.origins && precisions == other.precisions;
    }

    uint64_t model_id = 0;
    LogPosition position;
    uint64_t left_out_rows = 0;
    uint64_t unmatched_rows = 0;    // Those left out because their table or id was unknown.
    std::set<std::string> changed;  // The tables that its deltas name.
    std::map<std::string, std::string> origins;     // By table; see snapshot.h.
    std::map<std::string, std::string> precisions;  // By table.
  };

  // Returns nothing if `ready` is only a marker, as in a version that was published by hand.
  static absl::StatusOr<std::optional<Manifest>> Read(const InputFile& ready);

  // Describes these files of a folder.
  static absl::StatusOr<Manifest> Of(const std::filesystem::path& folder,
                                     const std::vector<std::string>& names,
                                     const DigestOptions& options);

  // Writes the folder's READY file.
  absl::Status Write(const std::filesystem::path& folder) const;

  // The id of the model that consists of these files.
  uint64_t ModelId() const;

  // These fail with Incomplete() unless the files are as listed.
  absl::Status CheckSizes(const std::filesystem::path& folder) const;
  absl::Status CheckDigest(const std::string& name, const InputFile& file,
                           const DigestOptions& options) const;

  std::map<std::string, File> files;  // By their paths within the folder.
  std::optional<Folded> folded;       // Set for a snapshot.
};

}  // namespace hotrow
