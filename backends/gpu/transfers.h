// Moves a GPU's tables to it, and changes their rows, through one pinned buffer and a stream that
// no batch uses. Thread-safe: callers take turns. Any error is a fault of the GPU.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/gpu/runtime.h"
#include "backends/gpu/table_slabs.h"
#include "backends/gpu/watchdog.h"
#include "base/threads/mutex.h"
#include "cache/gpu/launch.h"

namespace hotrow::gpu {

// New rows for a table. Only `cache` and `stride` of the item are set.
struct TableUpdate {
  ScatterItem item;
  RowUpdate rows;
  const TableSlabs* slabs;
};

class Transfers {
 public:
  // It allocates as much of the GPU's memory as `pinned` has, which must hold any one row.
  static absl::StatusOr<std::unique_ptr<Transfers>> Create(Runtime& runtime, Watchdog& watchdog,
                                                           Memory pinned);

  size_t buffer_bytes() const { return pinned_.bytes; }

  // These two return once the work is queued. Finish() waits for all that has been.
  absl::Status Upload(uintptr_t to, std::span<const std::byte> bytes);
  absl::Status Clear(uintptr_t address, size_t bytes);
  absl::Status Finish();

  absl::Status Download(uintptr_t from, std::span<std::byte> bytes);

  // Overwrites rows. Each buffer's worth of them takes one upload, and then one launch in a pause.
  absl::Status Scatter(std::span<TableUpdate> updates, Pause pause);

 private:
  Transfers(Watchdog& watchdog, Memory pinned) : watchdog_(watchdog), pinned_(std::move(pinned)) {}

  // Every call to the driver goes through this, and so is watched. See Watchdog::Run().
  template <typename Calls>
  absl::Status Watched(Calls calls) {
    return watchdog_.Check(watchdog_.Run("a copy of rows", std::move(calls)));
  }

  absl::Status AwaitStream();  // Only for Watched() to call.

  // Waits for the stream, after which the pinned buffer is free.
  absl::Status Drain() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Uploads the bytes that follow the used part of the pinned buffer.
  absl::Status UploadNext(uintptr_t to, size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Moves as many of the first rows as fit from `updates` to the pinned buffer, and uploads them.
  absl::StatusOr<ScatterLaunch> UploadFront(std::span<TableUpdate>& updates)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Watchdog& watchdog_;
  const Memory pinned_;
  Memory device_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Event> drained_;

  Mutex mutex_;
  size_t pinned_used_ ABSL_GUARDED_BY(mutex_) = 0;  // By uploads that may not have ended.
};

}  // namespace hotrow::gpu
