// Reading and writing files. Every error names the file.

#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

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

// Identifies the state of the file at a path. It changes whenever the file is written to or
// replaced.
struct FileStamp {
  // Returns a stamp of zeros if there is no such file.
  static FileStamp Of(const std::filesystem::path& path);

  auto operator<=>(const FileStamp&) const = default;

  uint64_t inode = 0;
  uint64_t size = 0;
  WallTime modified;
};

// A regular file, open for reading. Thread-safe.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);

  // Opens the same file again, even if it has been renamed, with read-ahead off. If `direct`,
  // reads bypass the page cache.
  absl::StatusOr<InputFile> ForRandomReads(bool direct) const;

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }
  int descriptor() const { return fd_.get(); }
  bool direct() const { return block_bytes_ > 1; }

  // The range to read in order to get `range`. For direct I/O, that is the whole blocks around it.
  ByteRange BlocksOf(ByteRange range) const;

  // Fails, now and from then on, if the file has been written to since it was opened. Renaming or
  // removing it does no harm.
  absl::Status CheckUnchanged() const;

  // Fills all of `out`, or fails.
  absl::Status Read(uint64_t offset, std::span<std::byte> out) const;

 private:
  InputFile(Descriptor fd, std::string path, uint64_t size, WallTime modified)
      : fd_(std::move(fd)), path_(std::move(path)), size_(size), modified_(modified) {}

  // Fills at least the first `needed` bytes of `out`.
  absl::Status ReadAtLeast(uint64_t offset, std::span<std::byte> out, size_t needed) const;

  Descriptor fd_;
  std::string path_;
  uint64_t size_;
  WallTime modified_;
  size_t block_bytes_ = 1;
  std::unique_ptr<std::atomic<bool>> changed_ = std::make_unique<std::atomic<bool>>();
};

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

// Fails, giving the sizes, if the disk that would hold `path` is known to have no room for it.
absl::Status CheckDiskSpace(const std::filesystem::path& path, uint64_t bytes);

}  // namespace hotrow
