// Reads many small pieces of files at once, so that a disk works on them together. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "base/system/file.h"
#include "cache/lazy_thread_pool.h"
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
  // The most threads that help one Read() with pread.
  static constexpr size_t kPreadThreads = 15;

  // A reader that uses pread keeps a reference to `pread_threads`; one that uses io_uring does not.
  // Fails only if `kind` is kIoUring and the system refuses io_uring.
  static absl::StatusOr<std::unique_ptr<RowReader>> Create(
      Reader kind, std::shared_ptr<LazyThreadPool> pread_threads);

  virtual ~RowReader() = default;

  // Returns once each read has filled its `out`, or has set its status.
  virtual void Read(std::span<RowRead> reads) = 0;
};

}  // namespace hotrow::cache
