#include "tables/updates/version_folder.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <system_error>

#include "base/status.h"
#include "base/units.h"
#include "tables/formats/checkpoint.h"
#include "tables/formats/manifest.h"
#include "tables/formats/other_formats.h"

namespace hotrow {
namespace {

namespace fs = std::filesystem;

// Returns the number in a name that is a positive number between `prefix` and `suffix`, or else 0.
uint64_t NumberOf(std::string_view path, std::string_view prefix, std::string_view suffix) {
  std::string_view name = FileNameOf(path);
  if (!name.starts_with(prefix) || !name.ends_with(suffix)) return 0;
  name = name.substr(prefix.size(), name.size() - prefix.size() - suffix.size());
  return ParseNumber<uint64_t>(name).value_or(0);
}

NumberedPaths Numbered(std::span<const std::string> entries, std::string_view prefix = "",
                       std::string_view suffix = "") {
  NumberedPaths numbered;
  for (const std::string& entry : entries) {
    if (const uint64_t number = NumberOf(entry, prefix, suffix); number > 0)
      numbered[number] = entry;
  }
  return numbered;
}

uint64_t Highest(const NumberedPaths& numbered) {
  return numbered.empty() ? 0 : numbered.rbegin()->first;
}

bool HoldsWeights(std::string_view file) {
  constexpr std::array kSuffixes = {".safetensors", ".npy",   ".npz",  ".pt",
                                    ".pth",         ".bin",   ".ckpt", ".distcp",
                                    ".metadata",    ".keras", ".h5"};
  return std::ranges::any_of(kSuffixes, [&](const char* suffix) { return file.ends_with(suffix); });
}

bool IsHidden(std::string_view path) { return FileNameOf(path).starts_with('.'); }

}  // namespace

absl::StatusOr<std::vector<std::string>> EntriesOf(const fs::path& folder) {
  std::vector<std::string> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; !error && next != end;
       next.increment(error)) {
    entries.push_back(next->path());
  }
  if (errno = error.value(); error && errno != ENOENT) return ErrnoStatus(folder.native());
  std::ranges::sort(entries);
  return entries;
}

fs::path VersionFolder::Checkpoint() const {
  for (const char* name : {kCheckpointFile, "model.safetensors.index.json", "model.npy"}) {
    if (std::error_code ignored; exists(path / name, ignored)) return path / name;
  }
  return path / kCheckpointFile;
}

bool VersionFolder::IsPublished() const {
  std::error_code error;
  return exists(path / kReadyFile, error) || error;
}

std::vector<fs::path> VersionFolder::Arrays() const {
  std::vector<fs::path> arrays;
  for (const std::string& entry : EntriesOf(path).value_or(std::vector<std::string>())) {
    if (entry.ends_with(".npy") && !IsHidden(entry)) arrays.emplace_back(entry);
  }
  return arrays;
}

std::vector<FileStamp> VersionFolder::Stamps() const {
  std::vector<FileStamp> stamps;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const bool is_mark = entry->path().filename().native().starts_with(kLastDeltaMark);
    if (is_mark || IsHidden(entry->path().native()) || entry->path() == deltas()) {
      entry.disable_recursion_pending();
    } else if (std::error_code ignored; !entry->is_directory(ignored)) {
      stamps.push_back(FileStamp::Of(entry->path()));
    }
  }
  return stamps;
}

// A writer adds a delta before its mark, and a fold adds a snapshot before it removes any delta. So
// in this order, neither can make a delta seem to be missing.
absl::StatusOr<LogListing> VersionFolder::ListLog() const {
  if (path.empty()) return LogListing();
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> in_version, EntriesOf(path));
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> in_deltas, EntriesOf(deltas()));
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> in_snapshots, EntriesOf(snapshots()));
  LogListing log{Numbered(in_deltas, "", ".safetensors"), Numbered(in_snapshots)};
  for (const std::string& entry : in_deltas) {
    const uint64_t delta = NumberOf(entry, "", ".safetensors");
    const bool is_unfinished = IsHidden(entry) || entry.ends_with(".partial");  // As rclone's are.
    if (delta == 0 ? !is_unfinished : log.deltas.at(delta) != entry)
      log.strays.emplace_back(FileNameOf(entry));
  }
  // A listing can miss a file that is added meanwhile, and yet have a later one.
  for (auto delta = log.deltas.begin(); delta != log.deltas.end(); ++delta) {
    const uint64_t next = delta->first + 1;
    if (next >= Highest(log.deltas) || log.deltas.contains(next)) continue;
    const fs::path file = deltas() / fmt::format("{}.safetensors", next);
    if (std::error_code ignored; exists(file, ignored)) log.deltas[next] = file;
  }
  log.last = std::max(
      {Highest(Numbered(in_version, kLastDeltaMark)), Highest(log.deltas), Highest(log.snapshots)});
  return log;
}

bool IsPermanent(const absl::Status& refusal) {
  return absl::IsDataLoss(refusal) || absl::IsInvalidArgument(refusal) ||
         absl::IsNotFound(refusal) || absl::IsFailedPrecondition(refusal);
}

absl::StatusOr<std::vector<VersionFolder>> ListVersions(const fs::path& folder) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> entries, EntriesOf(folder));
  std::vector<VersionFolder> versions;
  for (const auto& [number, path] : Numbered(entries)) {
    if (const VersionFolder version{number, path}; version.IsPublished())
      versions.push_back(version);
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
  std::error_code ignored;
  return is_directory(folder, ignored) && entries.ok() &&
         std::ranges::none_of(*entries, HoldsWeights) && CheckNotOtherFolder(folder).ok() &&
         std::ranges::none_of(Numbered(*entries), [](const auto& entry) {
           return VersionFolder{entry.first, entry.second}.IsPublished();
         });
}

absl::StatusOr<uint64_t> LastVersion(const fs::path& folder) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> entries, EntriesOf(folder));
  return std::max(Highest(Numbered(entries)), Highest(Numbered(entries, kLastVersionMark)));
}

absl::Status RaiseMark(const fs::path& folder, std::string_view mark, uint64_t number) {
  const fs::path file = folder / fmt::format("{}{}", mark, number);
  if (!Descriptor(open(file.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0666)).valid())
    return ErrnoStatus(file.native());
  SyncFolder(folder);
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> entries, EntriesOf(folder));
  const NumberedPaths marks = Numbered(entries, mark);
  for (const auto& [marked, path] : marks) {
    if (std::error_code ignored; marked < Highest(marks)) fs::remove(path, ignored);
  }
  return absl::OkStatus();
}

}  // namespace hotrow
