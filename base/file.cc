#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/status.h"
#include "base/units.h"

namespace hotrow {

Descriptor::~Descriptor() {
  if (valid()) close(fd_);
}

absl::Status ErrnoStatus(std::string_view what) {
  const int error = errno;
  return ErrorMaker{absl::ErrnoToStatusCode(error)}("{}: {}", what,
                                                    std::generic_category().message(error));
}

absl::StatusOr<InputFile> InputFile::Open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (!fd.valid() || fstat(fd.get(), &info) != 0) return ErrnoStatus(path.native());
  if (!S_ISREG(info.st_mode)) return InvalidArgument("{}: not a regular file", path.native());
  return InputFile(std::move(fd), path, info.st_size);
}

absl::Status InputFile::Read(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset)));
    if (got < 0) return ErrnoStatus(path_);
    if (got == 0) return DataLoss("{}: truncated while in use: byte {} is gone", path_, offset);
    offset += got;
    out = out.subspan(got);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t max_bytes) {
  const Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return ErrnoStatus(path.native());
  std::string text;
  std::array<char, 16 * kKiB> buffer;
  while (text.size() <= max_bytes) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(fd.get(), buffer.data(), buffer.size()));
    if (got < 0) return ErrnoStatus(path.native());
    if (got == 0) return text;
    text.append(buffer.data(), got);
  }
  return InvalidArgument("{}: larger than the limit of {}", path.native(), FormatSize(max_bytes));
}

absl::StatusOr<OutputFile> OutputFile::Create(const std::filesystem::path& path) {
  std::string temporary = fmt::format("{}.{}.partial", path.native(), getpid());
  Descriptor fd(open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!fd.valid()) return ErrnoStatus(path.native());
  return OutputFile(std::move(fd), path, std::move(temporary));
}

OutputFile::~OutputFile() {
  if (fd_.valid() && !temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status OutputFile::Append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t wrote = TEMP_FAILURE_RETRY(write(fd_.get(), bytes.data(), bytes.size()));
    if (wrote < 0) return ErrnoStatus(path_);
    bytes = bytes.subspan(wrote);
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  if (fsync(fd_.get()) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    return ErrnoStatus(path_);
  }
  temporary_.clear();
  return absl::OkStatus();
}

}  // namespace hotrow
