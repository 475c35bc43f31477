// The cache on a CPU: rows stay in their files, and the hot ones are also in RAM. Thread-safe.
//
// Several batches use it at once, each through a Visit (visit.h). Hits take no lock. A batch
// holds a *seat* that says when it began, which is what keeps its rows from being evicted.
//
// While everything hits, the cache is *quiet*: stamps and frequencies decide nothing, and keeping
// them would cost as much as the lookups. Most batches then share the time of the one before, so
// that they find their ways stamped already, and leave the sketch alone.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/bits.h"
#include "base/system/pages.h"
#include "base/threads/mutex.h"
#include "cache/cache_storage.h"
#include "cache/cpu/overlay.h"
#include "cache/cpu/row_reader.h"
#include "kernels/work_item.h"

namespace hotrow::cache {

struct FileCacheResources {
  size_t batches = 1;  // At once. A further one waits.

  // For each batch's misses that get no slot. Any more are read through the table's mapping.
  size_t spill_bytes = 0;

  // The threads that help to read misses if the cache uses pread. It must not be null.
  std::shared_ptr<LazyThreadPool> pread_threads;
};

class FileCache {
 public:
  // The cached ones among `tables` must be stored as they are served. For each of those, `mapped`
  // says where its file is mapped, and `overlays`, which must outlive the cache, what has changed.
  static absl::StatusOr<std::unique_ptr<FileCache>> Create(std::span<const TableSource> tables,
                                                           std::span<const TableView> mapped,
                                                           std::span<const Overlay> overlays,
                                                           const Options& options,
                                                           const FileCacheResources& resources);

  HotRows ListHotRows() const;

  // Overwrites the row, if it is cached. No batch may be running.
  void Refresh(uint32_t table, int64_t row, std::span<const std::byte> data);

 private:
  friend class BatchPin;

  // Where a cached table's rows are when they are not here.
  struct BackingFile {
    std::shared_ptr<const InputFile> file;
    uint64_t offset = 0;
    TableView mapped;  // Its stride is the file's.
    const Overlay* overlay = nullptr;
  };

  struct alignas(kCacheLine) EpochSlot {
    static constexpr uint64_t kFree = UINT64_MAX;

    std::atomic<uint64_t> epoch = kFree;  // No later than its batch began.
  };

  FileCache(const Layout& layout, Pages pages, const FileCacheResources& resources);

  struct Registration {
    EpochSlot& epoch_slot;
    uint64_t epoch;
    bool untracked;
  };

  Registration BeginBatch();
  EpochSlot& TakeEpochSlot();
  void RecordMiss() { batches_since_miss_.store(0, std::memory_order_relaxed); }

  // No running batch began before this, and no later one will. The caller holds a seat.
  uint64_t OldestEpoch() const;

  const Pages pages_;
  const size_t spill_bytes_;
  CacheStorage storage_;
  std::vector<BackingFile> backing_files_;  // Per table.
  std::unique_ptr<RowReader> reader_;
  std::vector<EpochSlot> epoch_slots_;
  std::atomic<uint64_t> batches_since_miss_ = 0;

  // For a batch that needs a row which another is reading.
  Mutex loading_mutex_;
  CondVar loaded_;
};

}  // namespace hotrow::cache
