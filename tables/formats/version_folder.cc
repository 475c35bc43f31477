#include "tables/formats/version_folder.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include "base/status.h"
#include "base/units.h"
#include "tables/formats/checkpoint.h"

namespace hotrow {
namespace {

namespace fs = std::filesystem;

// A folder that does not exist has no entries.
absl::StatusOr<std::vector<fs::path>> EntriesOf(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; !error && next != end;
       next.increment(error)) {
    entries.push_back(next->path());
  }
  if (errno = error.value(); error && errno != ENOENT) return ErrnoStatus(folder.native());
  std::ranges::sort(entries);
  return entries;
}

// Returns the entries whose names are a positive number followed by `suffix`.
absl::StatusOr<std::map<uint64_t, fs::path>> NumberedEntries(const fs::path& folder,
                                                             std::string_view suffix) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<fs::path> entries, EntriesOf(folder));
  std::map<uint64_t, fs::path> numbered;
  for (const fs::path& entry : entries) {
    const std::string name = entry.filename();
    if (!name.ends_with(suffix)) continue;
    const auto number =
        ParseNumber<uint64_t>(std::string_view(name).substr(0, name.size() - suffix.size()));
    if (number > 0U) numbered[*number] = entry;
  }
  return numbered;
}

// A version that cannot be looked into counts as published, so that it is refused with the cause.
bool IsPublished(const fs::path& version) {
  std::error_code error;
  return exists(version / kReadyFile, error) || error;
}

bool HoldsWeights(const fs::path& file) {
  constexpr std::array kSuffixes = {".safetensors", ".npy",  ".npz",    ".pt",      ".pth",
                                    ".bin",         ".ckpt", ".distcp", ".metadata"};
  return std::ranges::any_of(kSuffixes,
                             [&](const char* suffix) { return file.native().ends_with(suffix); });
}

}  // namespace

fs::path VersionFolder::Checkpoint() const {
  for (const char* name : {kCheckpointFile, "model.safetensors.index.json", "model.npy"}) {
    if (std::error_code ignored; exists(path / name, ignored)) return path / name;
  }
  return path / kCheckpointFile;
}

std::vector<FileStamp> VersionFolder::Signature() const {
  std::vector<FileStamp> stamps;
  for (const fs::path& entry : EntriesOf(path).value_or(std::vector<fs::path>())) {
    if (entry.filename() != "deltas") stamps.push_back(FileStamp::Of(entry));
  }
  return stamps;
}

absl::StatusOr<std::map<uint64_t, fs::path>> VersionFolder::ListDeltas() const {
  if (path.empty()) return std::map<uint64_t, fs::path>();
  return NumberedEntries(path / "deltas", ".safetensors");
}

bool IsPermanent(const absl::Status& refusal) {
  return absl::IsDataLoss(refusal) || absl::IsInvalidArgument(refusal) ||
         absl::IsNotFound(refusal) || absl::IsFailedPrecondition(refusal);
}

absl::StatusOr<std::vector<VersionFolder>> ListVersions(const fs::path& folder) {
  HOTROW_ASSIGN_OR_RETURN(const auto numbered, NumberedEntries(folder, ""));
  std::vector<VersionFolder> versions;
  for (const auto& [number, path] : numbered) {
    if (IsPublished(path)) versions.push_back({number, path, FileStamp::Of(path / kReadyFile)});
  }
  std::ranges::reverse(versions);
  if (!versions.empty()) return versions;
  // Opening it as a checkpoint gives an error that says what else the folder might be.
  const absl::Status why = hotrow::Checkpoint::Open(folder).status();
  return why.ok() ? InvalidArgument("{}: it is no longer a folder of versions", folder.native())
                  : why;
}

bool AwaitsFirstVersion(const fs::path& folder) {
  const auto entries = EntriesOf(folder);
  const auto numbered = NumberedEntries(folder, "");
  std::error_code ignored;
  return is_directory(folder, ignored) && entries.ok() && numbered.ok() &&
         std::ranges::none_of(*entries, HoldsWeights) &&
         std::ranges::none_of(*numbered,
                              [](const auto& entry) { return IsPublished(entry.second); });
}

absl::Status VersionFolder::MarkReady() const {
  HOTROW_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path / kReadyFile));
  return file.Commit();
}

absl::StatusOr<VersionFolder> CreateVersion(const fs::path& folder) {
  HOTROW_ASSIGN_OR_RETURN(const auto taken, NumberedEntries(folder, ""));
  std::error_code error;
  for (uint64_t number = taken.empty() ? 1 : taken.rbegin()->first + 1; !error; ++number) {
    const fs::path path = folder / std::to_string(number);
    if (fs::create_directory(path, error)) return VersionFolder{number, path};
  }
  return FailedPrecondition("{}: {}", folder.native(), error.message());
}

}  // namespace hotrow
