// Reads many small pieces of files at once, so that a disk works on them together. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "base/system/file.h"
#include "cache/options.h"

namespace hotrow::cache {

struct RowRead {
  const InputFile* file;  // From ForRandomReads().
  uint64_t offset;
  std::span<std::byte> out;
  absl::Status status;
};

class RowReader {
 public:
  // Fails only if io_uring is demanded, and the system refuses it.
  static absl::StatusOr<std::unique_ptr<RowReader>> Create(Reader kind);

  virtual ~RowReader() = default;

  // Returns once each read has filled its `out`, or has set its status.
  virtual void Read(std::span<RowRead> reads) = 0;
};

}  // namespace hotrow::cache
