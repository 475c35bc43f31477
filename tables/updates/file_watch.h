// Notices when the files that a version was loaded from no longer hold what they did. A file whose
// stamp has changed is read again, so one that was only touched, or copied anew, changes nothing.
// One thread at a time may call Check(), and any may call the rest.

#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "base/system/file_digest.h"
#include "base/threads/mutex.h"
#include "tables/formats/manifest.h"
#include "tables/updates/version_folder.h"

namespace hotrow {

class FileWatch {
 public:
  struct File {
    std::filesystem::path path;
    Manifest::File loaded;
    CheckedStamp checked;
    bool differs = false;  // As of that check.
    FileStamp last_seen = checked.stamp;
  };

  // If `arrays` is given, a change to the version's list of them counts too.
  FileWatch(VersionFolder version, std::vector<File> files,
            std::optional<std::vector<std::filesystem::path>> arrays, const InputFiles& in_use);

  void Check(const DigestOptions& options);

  // The same for a version that has just been loaded. It does not wait for any file to be still.
  bool IsStillAsLoaded(const DigestOptions& options);

  // Whether the last Check() found that loading the version now would give another result.
  bool differs() const { return differs_; }

  // Whether it found that a file which lookups read has been overwritten. Lookups of its changed
  // rows then fail.
  bool is_damaged() const { return damaged_; }

  // Whether the files are known, at this moment, to be as they were loaded.
  bool IsCurrent() const;

 private:
  struct FileInUse {
    std::shared_ptr<const InputFile> file;
    std::optional<CheckedStamp> checked;  // Unset until its stamp changes.
    bool is_damaged = false;
  };

  static void CheckInUse(FileInUse& in_use, const DigestOptions& options);
  void CheckFile(File& file, const DigestOptions& options) const;

  const VersionFolder version_;
  const std::optional<std::vector<std::filesystem::path>> arrays_;
  std::vector<FileInUse> in_use_;
  mutable Mutex mutex_;
  std::vector<File> files_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> differs_ = false;
  std::atomic<bool> damaged_ = false;
};

}  // namespace hotrow
