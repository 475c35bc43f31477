#include "cache/state_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <string>
#include <utility>

#include "base/checksum.h"
#include "base/status.h"
#include "base/system/file.h"

namespace hotrow::cache {
namespace {

constexpr auto kMagic = std::bit_cast<uint64_t>(std::array{'h', 'o', 't', 'r', 'o', 'w', 'C', 'S'});

// Version 2 has keys. A cache with no keyed table is still saved as version 1.
constexpr uint64_t kVersion = 2;

struct Header {
  uint64_t magic;
  uint64_t version;
  uint64_t fingerprint;
};

// Reads a file sequentially, and keeps a CRC of the bytes that it has read.
class CheckedReader {
 public:
  explicit CheckedReader(const InputFile& file) : file_(file) {}

  uint64_t crc() const { return crc_; }
  uint64_t left() const { return file_.size() - offset_; }

  template <typename T>
  absl::StatusOr<std::vector<T>> Take(uint64_t count) {
    if (count > left() / sizeof(T)) return DataLoss("{}: it is cut short", file_.path());
    std::vector<T> values(count);
    const std::span bytes = std::as_writable_bytes(std::span(values));
    HOTROW_RETURN_IF_ERROR(file_.Read(std::exchange(offset_, offset_ + bytes.size()), bytes));
    crc_ = Crc(crc_, bytes);
    return values;
  }

  template <typename T>
  absl::StatusOr<T> Take() {
    HOTROW_ASSIGN_OR_RETURN(const std::vector<T> one, Take<T>(1));
    return one[0];
  }

 private:
  const InputFile& file_;
  uint64_t offset_ = 0;
  uint32_t crc_ = 0;
};

}  // namespace

StateFile::StateFile(std::filesystem::path path, std::span<const TableSource> tables)
    : path_(std::move(path)) {
  for (const TableSource& table : tables) {
    const bool cached = table.placement() == Placement::kCached;
    cached_rows_.push_back(cached ? table.rows() : 0);
    if (!cached) continue;
    if (table.slice().by_key) keyed_.insert(cached_rows_.size() - 1);
    const auto line = [&](const auto& rows) {
      return fmt::format("{} {} {}\n", table.name(), rows, table.format().dim);
    };
    fingerprints_[0] = Crc(fingerprints_[0], line(table.rows()));
    fingerprints_[1] =
        Crc(fingerprints_[1], table.slice().by_key ? line("keys") : line(table.rows()));
  }
}

absl::StatusOr<HotIds> StateFile::Read() const {
  HOTROW_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path_));
  CheckedReader reader(*file);
  HOTROW_ASSIGN_OR_RETURN(const auto header, reader.Take<Header>());
  if (header.magic != kMagic) return DataLoss("{}: it is not a cache's state", file->path());
  if (header.version == 0 || header.version > kVersion) {
    return FailedPrecondition("{}: it has version {}, and this release reads versions 1 to {}",
                              file->path(), header.version, kVersion);
  }
  if (header.fingerprint != fingerprints_[header.version - 1]) {
    return FailedPrecondition("{}: it is stale: it was saved for other tables", file->path());
  }

  HotIds hot{HotRows(cached_rows_.size())};
  bool in_range = true;
  for (size_t table = 0; table < hot.rows.size(); ++table) {
    if (cached_rows_[table] == 0) continue;
    HOTROW_ASSIGN_OR_RETURN(const auto count, reader.Take<uint64_t>());
    HOTROW_ASSIGN_OR_RETURN(hot.rows[table], reader.Take<HotRow>(count));
    const bool has_keys = header.version >= 2 && keyed_.contains(table);
    if (has_keys) {
      HOTROW_ASSIGN_OR_RETURN(hot.keys[table], reader.Take<int64_t>(count));
    }
    for (const HotRow entry : hot.rows[table])
      in_range &= entry.row() < (has_keys ? count : cached_rows_[table]);
  }
  const uint64_t crc = reader.crc();
  HOTROW_ASSIGN_OR_RETURN(const auto stored_crc, reader.Take<uint64_t>());
  if (stored_crc != crc || reader.left() > 0 || !in_range) {
    return DataLoss("{}: it is damaged", file->path());
  }
  return hot;
}

absl::StatusOr<OutputFile> StateFile::Open() const {
  const auto old = InputFile::Open(path_);
  if (!absl::IsNotFound(old.status())) {
    HOTROW_RETURN_IF_ERROR(old.status());
    uint64_t start = kMagic;
    const std::span bytes = std::as_writable_bytes(std::span(&start, 1));
    HOTROW_RETURN_IF_ERROR((*old)->Read(0, bytes.first(std::min(bytes.size(), (*old)->size()))));
    if (start != kMagic) {
      return FailedPrecondition(
          "{}: it is not a cache's state, so it is left alone; remove it, or name another file",
          (*old)->path());
    }
  }
  return OutputFile::Create(path_);
}

absl::Status StateFile::Write(const HotIds& hot) const {
  HOTROW_ASSIGN_OR_RETURN(OutputFile file, Open());
  uint32_t crc = 0;
  const auto append = [&](const auto& values) {
    const std::span bytes = std::as_bytes(std::span(values));
    crc = Crc(crc, bytes);
    return file.Append(bytes);
  };
  const uint64_t version = keyed_.empty() ? 1 : 2;
  HOTROW_RETURN_IF_ERROR(append(std::array{Header{kMagic, version, fingerprints_[version - 1]}}));
  for (size_t table = 0; table < hot.rows.size(); ++table) {
    if (cached_rows_[table] == 0) continue;
    HOTROW_RETURN_IF_ERROR(append(std::array{uint64_t{hot.rows[table].size()}}));
    HOTROW_RETURN_IF_ERROR(append(hot.rows[table]));
    if (keyed_.contains(table)) HOTROW_RETURN_IF_ERROR(append(hot.keys.at(table)));
  }
  HOTROW_RETURN_IF_ERROR(append(std::array{uint64_t{crc}}));
  return file.Commit();
}

}  // namespace hotrow::cache
