#include "base/system/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "base/bits.h"
#include "base/status.h"
#include "base/units.h"

namespace hotrow {

namespace {

WallTime ModifiedAt(const struct stat& info) {
  return WallTime(std::chrono::seconds(info.st_mtim.tv_sec) +
                  std::chrono::nanoseconds(info.st_mtim.tv_nsec));
}

}  // namespace

Descriptor::~Descriptor() {
  if (valid()) close(fd_);
}

absl::Status ErrnoStatus(std::string_view what) {
  const int error = errno;
  // These pass, unlike the lack of room that kResourceExhausted stands for elsewhere.
  const bool passing = error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
  const ErrorMaker make{passing ? absl::StatusCode::kUnavailable : absl::ErrnoToStatusCode(error)};
  return make("{}: {}", what, std::generic_category().message(error));
}

FileStamp FileStamp::Of(const std::filesystem::path& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return {};
  return {info.st_ino, static_cast<uint64_t>(info.st_size), ModifiedAt(info)};
}

absl::StatusOr<InputFile> InputFile::Open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (!fd.valid() || fstat(fd.get(), &info) != 0) return ErrnoStatus(path.native());
  if (!S_ISREG(info.st_mode)) return InvalidArgument("{}: not a regular file", path.native());
  return InputFile(std::move(fd), path, info.st_size, ModifiedAt(info));
}

absl::StatusOr<InputFile> InputFile::ForRandomReads(bool direct) const {
  Descriptor fd(open(fmt::format("/proc/self/fd/{}", fd_.get()).c_str(),
                     O_RDONLY | O_CLOEXEC | (direct ? O_DIRECT : 0)));
  if (!fd.valid()) return ErrnoStatus(path_ + (direct ? ": direct I/O" : ""));
  posix_fadvise(fd.get(), 0, 0, POSIX_FADV_RANDOM);
  InputFile file(std::move(fd), path_, size_, modified_);
  if (!direct) return file;

  // Only a recent kernel would say what size of block a file needs, but any refuses a wrong one.
  const auto block = std::make_unique<Block>();
  for (file.block_bytes_ = 512; file.block_bytes_ <= Block::kBytes; file.block_bytes_ *= 2) {
    if (pread(file.descriptor(), block.get(), file.block_bytes_, 0) >= 0) return file;
  }
  return ErrnoStatus(path_ + ": direct I/O");
}

absl::Status InputFile::CheckUnchanged() const {
  struct stat info{};
  if (fstat(fd_.get(), &info) != 0) return ErrnoStatus(path_);
  if (!*changed_ && std::cmp_equal(info.st_size, size_) && ModifiedAt(info) == modified_)
    return absl::OkStatus();
  *changed_ = true;
  return DataLoss("{}: {} while in use", path_,
                  std::cmp_less(info.st_size, size_) ? "truncated" : "changed");
}

ByteRange InputFile::BlocksOf(ByteRange range) const {
  const size_t skipped = range.offset % block_bytes_;
  return {range.offset - skipped, RoundUp(skipped + range.bytes, block_bytes_)};
}

absl::Status InputFile::Read(uint64_t offset, std::span<std::byte> out) const {
  if (!direct()) return ReadAtLeast(offset, out, out.size());
  const ByteRange range = BlocksOf({offset, out.size()});
  const size_t skipped = offset - range.offset;
  const auto blocks = std::make_unique_for_overwrite<Block[]>(CeilDiv(range.bytes, Block::kBytes));
  const std::span bytes(reinterpret_cast<std::byte*>(blocks.get()), range.bytes);
  HOTROW_RETURN_IF_ERROR(ReadAtLeast(range.offset, bytes, skipped + out.size()));
  std::ranges::copy(bytes.subspan(skipped, out.size()), out.begin());
  return absl::OkStatus();
}

absl::Status InputFile::ReadAtLeast(uint64_t offset, std::span<std::byte> out,
                                    size_t needed) const {
  for (size_t done = 0; done < needed;) {
    const ssize_t got = TEMP_FAILURE_RETRY(
        pread(fd_.get(), &out[done], out.size() - done, static_cast<off_t>(offset + done)));
    if (got < 0) return ErrnoStatus(path_);
    done += got;
    // Direct I/O stops within a block only at the file's end.
    if (done < needed && (got == 0 || done % block_bytes_ != 0)) {
      return DataLoss("{}: truncated while in use: byte {} is gone", path_, offset + done);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t max_bytes) {
  const Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return ErrnoStatus(path.native());
  absl::Status too_large =
      InvalidArgument("{}: larger than the limit of {}", path.native(), FormatSize(max_bytes));
  if (struct stat info{}; fstat(fd.get(), &info) == 0 && std::cmp_greater(info.st_size, max_bytes))
    return too_large;
  std::string text;
  std::array<char, 16 * kKiB> buffer;
  while (text.size() <= max_bytes) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(fd.get(), buffer.data(), buffer.size()));
    if (got < 0) return ErrnoStatus(path.native());
    if (got == 0) return text;
    text.append(buffer.data(), got);
  }
  return too_large;
}

absl::StatusOr<OutputFile> OutputFile::Create(const std::filesystem::path& path) {
  // Not the process id, which containers that share a volume have in common.
  std::string temporary = fmt::format("{}.{:08x}.partial", path.native(), std::random_device()());
  Descriptor fd(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!fd.valid()) return ErrnoStatus(path.native());
  return OutputFile(std::move(fd), path, std::move(temporary));
}

OutputFile::~OutputFile() {
  if (fd_.valid() && !temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status OutputFile::WriteAt(uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t wrote = TEMP_FAILURE_RETRY(
        pwrite(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (wrote < 0) return ErrnoStatus(path_);
    offset += wrote;
    bytes = bytes.subspan(wrote);
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Append(std::span<const std::byte> bytes) {
  return WriteAt(std::exchange(appended_, appended_ + bytes.size()), bytes);
}

absl::Status OutputFile::Commit(IfPresent if_present) {
  if (fsync(fd_.get()) != 0) return ErrnoStatus(path_);
  const char* from = temporary_.c_str();
  const unsigned flags = if_present == IfPresent::kFail ? RENAME_NOREPLACE : 0;
  int result = renameat2(AT_FDCWD, from, AT_FDCWD, path_.c_str(), flags);
  // Some network file systems take no flags.
  if (result != 0 && errno == EINVAL && access(path_.c_str(), F_OK) != 0) {
    result = std::rename(from, path_.c_str());
  }
  if (result != 0) return ErrnoStatus(path_);
  temporary_.clear();
  // So that after a power cut no file that was committed later is there without this one.
  const std::filesystem::path folder = std::filesystem::path(path_).replace_filename(".");
  if (const Descriptor fd(open(folder.c_str(), O_RDONLY | O_CLOEXEC)); fd.valid()) fsync(fd.get());
  return absl::OkStatus();
}

absl::Status CheckDiskSpace(const std::filesystem::path& path, uint64_t bytes) {
  std::error_code error;
  const uint64_t room = space(absolute(path, error).parent_path(), error).available;
  if (error || bytes <= room) return absl::OkStatus();
  return ResourceExhausted("{} would take {}, but its disk has {} free", path.native(),
                           FormatSize(bytes), FormatSize(room));
}

}  // namespace hotrow
