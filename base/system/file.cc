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
#include "base/text.h"
#include "base/units.h"

namespace hotrow {

namespace {

constexpr size_t kDigestBlock = BlockDigests::kBlockBytes;

WallTime TimeOf(const timespec& time) {
  return WallTime(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

absl::Status TooLarge(std::string_view path, size_t max_bytes) {
  return InvalidArgument("{}: larger than the limit of {}", path, FormatSize(max_bytes));
}

FileStamp StampOf(const struct stat& info) {
  return {static_cast<uint64_t>(info.st_size), TimeOf(info.st_mtim), TimeOf(info.st_ctim)};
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
  return stat(path.c_str(), &info) == 0 ? StampOf(info) : FileStamp();
}

absl::StatusOr<std::shared_ptr<const InputFile>> InputFile::Open(
    const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (!fd.valid() || fstat(fd.get(), &info) != 0) return ErrnoStatus(path.native());
  if (!S_ISREG(info.st_mode)) return InvalidArgument("{}: not a regular file", path.native());
  std::shared_ptr<InputFile> file(
      new InputFile(std::move(fd), path, CheckedStamp::Now(StampOf(info))));
  file->digests_ = std::make_unique<BlockDigests>(file->size());
  return file;
}

absl::StatusOr<std::shared_ptr<const InputFile>> InputFile::ForRandomReads(bool direct) const {
  Descriptor fd(open(fmt::format("/proc/self/fd/{}", fd_.get()).c_str(),
                     O_RDONLY | O_CLOEXEC | (direct ? O_DIRECT : 0)));
  if (!fd.valid()) return ErrnoStatus(path_ + (direct ? ": direct I/O" : ""));
  posix_fadvise(fd.get(), 0, 0, POSIX_FADV_RANDOM);
  std::shared_ptr<InputFile> file(new InputFile(std::move(fd), path_, opened_));
  if (!direct) return file;

  // Only a recent kernel would say what size of block a file needs, but any refuses a wrong one.
  const auto block = std::make_unique<Block>();
  for (file->block_bytes_ = 512; file->block_bytes_ <= Block::kBytes; file->block_bytes_ *= 2) {
    if (pread(file->descriptor(), block.get(), file->block_bytes_, 0) >= 0) return file;
  }
  return ErrnoStatus(path_ + ": direct I/O");
}

FileStamp InputFile::Stamp() const {
  struct stat info{};
  return fstat(fd_.get(), &info) == 0 ? StampOf(info) : FileStamp();
}

absl::Status InputFile::CheckUnchanged() const {
  const FileStamp now = Stamp();
  if (now.size == size() && now.modified == opened_.stamp.modified) return absl::OkStatus();
  return DataLoss("{}: {} while in use", path_, now.size < size() ? "truncated" : "changed");
}

bool InputFile::IsTrustedSince(TimePoint start) const {
  struct stat info{};
  const FileStamp now = fstat(fd_.get(), &info) == 0 ? StampOf(info) : FileStamp();
  const MutexLock lock(mutex_);
  const bool is_only_removed = !was_doubted_ && info.st_nlink == 0 && now.size == trusted_.size &&
                               now.modified == trusted_.modified;
  was_doubted_ |= now != trusted_ && !is_only_removed;
  return !was_doubted_ && trusted_since_ <= start;
}

void InputFile::Trust(const FileStamp& stamp) const {
  const MutexLock lock(mutex_);
  trusted_ = stamp;
  was_doubted_ = false;
  trusted_since_ = SystemClock().Now();
}

ByteRange InputFile::BlocksOf(ByteRange range) const {
  const size_t skipped = range.offset % block_bytes_;
  return {range.offset - skipped, RoundUp(skipped + range.bytes, block_bytes_)};
}

absl::Status InputFile::Read(uint64_t offset, std::span<std::byte> out) const {
  if (direct()) return ReadDirect(offset, out);
  HOTROW_RETURN_IF_ERROR(ReadAtLeast(offset, out, out.size()));
  return digests_ && !out.empty() ? Remember(offset, out) : absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::ReadAll(size_t max_bytes) const {
  if (size() > max_bytes) return TooLarge(path_, max_bytes);
  std::string text(size(), '\0');
  HOTROW_RETURN_IF_ERROR(Read(0, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::Status InputFile::Remember(uint64_t offset, std::span<const std::byte> bytes) const {
  const uint64_t end = offset + bytes.size();
  if (end > size()) return DataLoss("{}: changed while in use", path_);
  const uint64_t whole_from = RoundUp(offset, kDigestBlock);
  const uint64_t whole_to = end == size() ? end : end - end % kDigestBlock;
  if (whole_from < whole_to) {
    digests_->Add(whole_from / kDigestBlock,
                  bytes.subspan(whole_from - offset, whole_to - whole_from));
  }
  // The blocks at the two ends are read now, while they are in the page cache.
  for (const uint64_t block : {offset / kDigestBlock, (end - 1) / kDigestBlock}) {
    if (digests_->Has(block)) continue;
    alignas(kCacheLine) std::array<std::byte, kDigestBlock> buffer;
    const uint64_t start = block * kDigestBlock;
    const std::span contents(buffer.data(), std::min(kDigestBlock, size() - start));
    HOTROW_RETURN_IF_ERROR(ReadAtLeast(start, contents, contents.size()));
    digests_->Add(block, contents);
  }
  return absl::OkStatus();
}

absl::Status InputFile::ReadVerified(uint64_t offset, std::span<std::byte> out) const {
  const uint64_t start = offset - offset % kDigestBlock;
  const size_t bytes = std::min(RoundUp(offset + out.size(), kDigestBlock), size()) - start;
  const auto blocks = std::make_unique_for_overwrite<std::byte[]>(bytes);
  HOTROW_RETURN_IF_ERROR(ReadAtLeast(start, {blocks.get(), bytes}, bytes));
  if (!digests_->Match(start / kDigestBlock, {blocks.get(), bytes}))
    return DataLoss("{}: changed while in use", path_);
  std::copy_n(&blocks[offset - start], out.size(), out.begin());
  return absl::OkStatus();
}

absl::Status InputFile::ReadDirect(uint64_t offset, std::span<std::byte> out) const {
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
  if (struct stat info{}; fstat(fd.get(), &info) == 0 && std::cmp_greater(info.st_size, max_bytes))
    return TooLarge(path.native(), max_bytes);
  std::string text;
  std::array<char, 16 * kKiB> buffer;
  while (text.size() <= max_bytes) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(fd.get(), buffer.data(), buffer.size()));
    if (got < 0) return ErrnoStatus(path.native());
    if (got == 0) return text;
    text.append(buffer.data(), got);
  }
  return TooLarge(path.native(), max_bytes);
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
  SyncFolder(std::filesystem::path(path_).replace_filename("."));
  return absl::OkStatus();
}

void SyncFolder(const std::filesystem::path& folder) {
  if (const Descriptor fd(open(folder.c_str(), O_RDONLY | O_CLOEXEC)); fd.valid()) fsync(fd.get());
}

// Unprintable names are refused, because messages show paths unescaped and a NUL would end the path
// early.
bool IsNameWithinFolder(const std::string& name) {
  const std::filesystem::path path = std::filesystem::path(name).lexically_normal();
  return !path.empty() && path.is_relative() && *path.begin() != ".." && Printable(name) == name;
}

std::filesystem::path ProgramFolder() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
}

// The paths are compared too, since on FUSE a file's inode number may change between two calls.
bool AreSameFile(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code error;
  const std::filesystem::path resolved = canonical(a, error);
  return !error && (resolved == canonical(b, error) || equivalent(a, b, error));
}

absl::Status CheckDiskSpace(const std::filesystem::path& path, uint64_t bytes) {
  std::error_code error;
  const uint64_t room = space(absolute(path, error).parent_path(), error).available;
  if (error || bytes <= room) return absl::OkStatus();
  return ResourceExhausted("{} would take {}, but its disk has {} free", path.native(),
                           FormatSize(bytes), FormatSize(room));
}

}  // namespace hotrow
