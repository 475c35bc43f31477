// Reading and writing files. Every error names the file.

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "base/system/block_digests.h"
#include "base/threads/mutex.h"

namespace hotrow {

// Owns a file descriptor; a negative one means none.
class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Descriptor();

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_;
};

// Makes a status from errno, such as "<what>: No such file or directory".
absl::Status ErrnoStatus(std::string_view what);

struct ByteRange {
  uint64_t offset = 0;
  size_t bytes = 0;
};

// Memory that is aligned for direct I/O on any disk.
struct alignas(4096) Block {
  static constexpr size_t kBytes = 4096;

  std::byte bytes[kBytes];
};

using WallTime = std::chrono::system_clock::time_point;

// Changes whenever a file is written to or replaced, and at other times too, so it only tells when
// to look at the contents again. It leaves out the inode number, which FUSE does not keep.
struct FileStamp {
  // Returns a stamp of zeros if there is no such file.
  static FileStamp Of(const std::filesystem::path& path);

  auto operator<=>(const FileStamp&) const = default;

  uint64_t size = 0;
  WallTime modified;
  WallTime changed;  // Unlike `modified`, no program can set this back.
};

// A file's stamp at the time when its contents were checked. A write that was under way, or that
// came within one tick of the file system's clock, may not change the stamp. So a check of a file
// that had only just changed expires, once.
struct CheckedStamp {
  static CheckedStamp Now(const FileStamp& stamp) {
    return {stamp, std::chrono::system_clock::now()};
  }

  // For contents that matched a known digest, and so were whole. It never expires.
  static CheckedStamp ForGood(const FileStamp& stamp) { return {stamp, WallTime::max()}; }

  // Whether the file had been still for long enough that this never expires.
  bool is_final() const { return checked >= stamp.changed + kSettlingTime; }

  // Whether the check still stands for a file that now has the stamp `current`.
  bool Holds(const FileStamp& current) const {
    return current == stamp && (is_final() || !Now(stamp).is_final());
  }

  static constexpr Duration kSettlingTime = std::chrono::seconds(2);  // The coarsest clock's tick.

  FileStamp stamp;
  WallTime checked;
};

// A regular file, open for reading. It remembers what it has read (block_digests.h), so it can tell
// a file that was only touched from one that was written to. Thread-safe.
class InputFile {
 public:
  static absl::StatusOr<std::shared_ptr<const InputFile>> Open(const std::filesystem::path& path);

  // Opens the same file again, even if it has been renamed, with read-ahead off. If `direct`,
  // reads bypass the page cache. The result does not remember what it reads.
  absl::StatusOr<std::shared_ptr<const InputFile>> ForRandomReads(bool direct) const;

  const std::string& path() const { return path_; }
  uint64_t size() const { return opened_.stamp.size; }
  const CheckedStamp& opened() const { return opened_; }
  int descriptor() const { return fd_.get(); }
  bool direct() const { return block_bytes_ > 1; }
  const BlockDigests& digests() const { return *digests_; }

  // The stamp that the file has now, even if it has been renamed or removed.
  FileStamp Stamp() const;

  // The range to read in order to get `range`. For direct I/O, that is the whole blocks around it.
  ByteRange BlocksOf(ByteRange range) const;

  // Fails if the file's size or modification time has changed since it was opened.
  absl::Status CheckUnchanged() const;

  // Fills all of `out`, or fails.
  absl::Status Read(uint64_t offset, std::span<std::byte> out) const;
  absl::StatusOr<std::string> ReadAll(size_t max_bytes) const;

  // Fills `out` with what an earlier Read() found there, or fails with DATA_LOSS.
  absl::Status ReadVerified(uint64_t offset, std::span<std::byte> out) const;

  // Whether every read since `start`, by any means, has got the file's original bytes. That is not
  // known from when the stamp changes until Trust() is called with the new one, unless all that
  // has happened is that the file was removed.
  bool IsTrustedSince(TimePoint start) const;
  bool IsTrusted() const { return IsTrustedSince(TimePoint::max()); }

  // Records that the file had all of its original bytes while it had this stamp.
  void Trust(const FileStamp& stamp) const;

 private:
  InputFile(Descriptor fd, std::string path, const CheckedStamp& opened)
      : fd_(std::move(fd)), path_(std::move(path)), opened_(opened), trusted_(opened.stamp) {}

  // Fills at least the first `needed` bytes of `out`.
  absl::Status ReadAtLeast(uint64_t offset, std::span<std::byte> out, size_t needed) const;
  absl::Status ReadDirect(uint64_t offset, std::span<std::byte> out) const;

  // Records the blocks that `bytes`, which were read from `offset`, have any part of.
  absl::Status Remember(uint64_t offset, std::span<const std::byte> bytes) const;

  const Descriptor fd_;
  const std::string path_;
  const CheckedStamp opened_;
  size_t block_bytes_ = 1;
  std::unique_ptr<BlockDigests> digests_;

  mutable Mutex mutex_;
  mutable FileStamp trusted_ ABSL_GUARDED_BY(mutex_);
  mutable TimePoint trusted_since_ ABSL_GUARDED_BY(mutex_) = TimePoint::min();
  mutable bool was_doubted_ ABSL_GUARDED_BY(mutex_) = false;  // Since `trusted_since_`.
};

using InputFiles = std::vector<std::shared_ptr<const InputFile>>;

// Reads all of a small file, which may be a pipe or in /proc.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t max_bytes);

// Writes a file that appears whole or not at all: the bytes go to a temporary file beside it, which
// Commit() renames and the destructor otherwise removes.
class OutputFile {
 public:
  static absl::StatusOr<OutputFile> Create(const std::filesystem::path& path);

  OutputFile(OutputFile&&) = default;
  ~OutputFile();

  // Thread-safe.
  absl::Status WriteAt(uint64_t offset, std::span<const std::byte> bytes) const;

  // Writes after the last bytes that were appended.
  absl::Status Append(std::span<const std::byte> bytes);
  absl::Status Append(std::string_view text) { return Append(std::as_bytes(std::span(text))); }

  enum class IfPresent : uint8_t { kReplace, kFail };
  absl::Status Commit(IfPresent if_present = IfPresent::kReplace);

 private:
  OutputFile(Descriptor fd, std::string path, std::string temporary)
      : fd_(std::move(fd)), path_(std::move(path)), temporary_(std::move(temporary)) {}

  Descriptor fd_;
  std::string path_;
  std::string temporary_;
  uint64_t appended_ = 0;
};

// Flushes a folder's entries to disk, so that after a power cut nothing that was made later is
// there without them.
void SyncFolder(const std::filesystem::path& folder);

// Whether a name that a file gives for another is a relative path that stays within its folder.
bool IsNameWithinFolder(const std::string& name);

// The folder of the running program, where its plug-ins are, or an empty path if /proc is missing.
std::filesystem::path ProgramFolder();

// Whether two paths lead to one file or folder.
bool AreSameFile(const std::filesystem::path& a, const std::filesystem::path& b);

// Fails, giving the sizes, if the disk that would hold `path` is known to have no room for it.
absl::Status CheckDiskSpace(const std::filesystem::path& path, uint64_t bytes);

}  // namespace hotrow
