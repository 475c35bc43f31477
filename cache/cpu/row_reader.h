// Reads many rows from files concurrently, with io_uring or pread, so that the disk has many
// requests to work on. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "base/system/file.h"
#include "base/threads/thread_pool.h"
#include "cache/options.h"

namespace hotrow::cache {

struct RowRead {
  const InputFile* file;  // It must come from InputFile::ForRandomReads().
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
      Reader kind, std::shared_ptr<ThreadPool> pread_threads);

  virtual ~RowReader() = default;

  // Blocks until each read has filled its `out` or has set its status to an error. It may start the
  // pread threads, which inherit the caller's priority.
  virtual void Read(std::span<RowRead> reads) = 0;
};

}  // namespace hotrow::cache
