#include "tables/updates/staged_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <string>
#include <system_error>

#include "base/status.h"
#include "tables/updates/version_folder.h"

namespace hotrow {
namespace {

constexpr std::string_view kStagedPrefix = ".hotrow-";
constexpr std::string_view kStagedSuffix = ".tmp";

// A lock may not reach other machines, so their files are abandoned only once they are this old.
constexpr Duration kAbandonedAfter = std::chrono::hours(1);

// How the names of this kernel's staged files begin.
std::string LocalPrefix() {
  const std::string boot = ReadFile("/proc/sys/kernel/random/boot_id", kKiB).value_or("");
  return fmt::format("{}{}-", kStagedPrefix, boot.substr(0, 8));
}

WallTime LastWritten(const std::filesystem::path& staged) {
  WallTime last = FileStamp::Of(staged).modified;
  for (const auto& entry : EntriesOf(staged).value_or(std::vector<std::string>()))
    last = std::max(last, FileStamp::Of(entry).modified);
  return last;
}

}  // namespace

absl::StatusOr<StagedFolder> StagedFolder::Create(const std::filesystem::path& parent) {
  // Until it is locked, another writer may take it for abandoned and remove it.
  while (true) {
    const std::filesystem::path path =
        parent / fmt::format("{}{:08x}{}", LocalPrefix(), std::random_device()(), kStagedSuffix);
    if (mkdir(path.c_str(), 0777) != 0) return ErrnoStatus(parent.native());
    Descriptor lock(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!lock.valid() && errno != ENOENT) return ErrnoStatus(path.native());
    flock(lock.get(), LOCK_EX);
    if (std::error_code ignored; exists(path, ignored)) return StagedFolder(path, std::move(lock));
  }
}

StagedFolder::~StagedFolder() {
  if (std::error_code ignored; lock_.valid()) remove_all(path_, ignored);
}

absl::Status StagedFolder::RenameTo(const std::filesystem::path& target) const {
  if (std::rename(path_.c_str(), target.c_str()) != 0) {
    if (errno == ENOTEMPTY) errno = EEXIST;
    return ErrnoStatus(target.native());
  }
  SyncFolder(target.parent_path());
  return absl::OkStatus();
}

absl::Status StagedFolder::Replace(const std::filesystem::path& target) const {
  absl::Status status;
  while (absl::IsAlreadyExists(status = RenameTo(target))) {
    if (renameat2(AT_FDCWD, path_.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) == 0) {
      SyncFolder(target.parent_path());
      return absl::OkStatus();
    }
    HOTROW_RETURN_IF_ERROR(RemoveAtOnce(target));  // Network file systems cannot swap.
  }
  return status;
}

absl::Status RemoveAtOnce(const std::filesystem::path& path) {
  HOTROW_ASSIGN_OR_RETURN(const StagedFolder bin, StagedFolder::Create(path.parent_path()));
  if (std::rename(path.c_str(), (bin.path() / "removed").c_str()) == 0 || errno == ENOENT)
    return absl::OkStatus();
  return ErrnoStatus(path.native());
}

void RemoveAbandoned(const std::filesystem::path& folder) {
  const std::string local = LocalPrefix();
  for (const auto& entry : EntriesOf(folder).value_or(std::vector<std::string>())) {
    const std::string_view name = FileNameOf(entry);
    if (!name.starts_with(kStagedPrefix) || !name.ends_with(kStagedSuffix)) continue;
    const Descriptor lock(open(entry.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    const bool is_free = flock(lock.get(), LOCK_EX | LOCK_NB) == 0;
    if (!is_free && errno == EWOULDBLOCK) continue;
    const bool is_old = LastWritten(entry) + kAbandonedAfter < std::chrono::system_clock::now();
    if (std::error_code ignored; (is_free && name.starts_with(local)) || is_old)
      std::filesystem::remove_all(entry, ignored);
  }
}

}  // namespace hotrow
