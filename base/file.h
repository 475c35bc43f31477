// Reading and writing files. Every error names the file.

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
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

// The failure that errno holds now: "<what>: No such file or directory".
absl::Status ErrnoStatus(std::string_view what);

// A regular file, open for reading. Thread-safe.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  // Fills all of `out`, or fails.
  absl::Status Read(uint64_t offset, std::span<std::byte> out) const;

 private:
  InputFile(Descriptor fd, std::string path, uint64_t size)
      : fd_(std::move(fd)), path_(std::move(path)), size_(size) {}

  Descriptor fd_;
  std::string path_;
  uint64_t size_;
};

// The whole of a small file, which may be a pipe or in /proc.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t max_bytes);

// Writes a file that appears whole or not at all: the bytes go to a temporary file beside it, which
// Commit() renames and the destructor otherwise removes.
class OutputFile {
 public:
  static absl::StatusOr<OutputFile> Create(const std::filesystem::path& path);

  OutputFile(OutputFile&&) = default;
  ~OutputFile();

  absl::Status Append(std::span<const std::byte> bytes);
  absl::Status Append(std::string_view text) { return Append(std::as_bytes(std::span(text))); }
  absl::Status Commit();

 private:
  OutputFile(Descriptor fd, std::string path, std::string temporary)
      : fd_(std::move(fd)), path_(std::move(path)), temporary_(std::move(temporary)) {}

  Descriptor fd_;
  std::string path_;
  std::string temporary_;
};

}  // namespace hotrow
