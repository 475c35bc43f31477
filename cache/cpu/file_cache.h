// The CPU backend's row cache. A cached table stays in its file, and its hot rows are also held in
// RAM. Thread-safe, except for Refresh().
//
// Several batches use the cache at once, each through a BatchPin (batch_pin.h). A hit takes no lock
// and no reference count. Instead, epochs keep a row from being evicted while a batch uses it.
//
// Epochs
//
// The cache has an epoch counter, which never decreases. A batch begins by incrementing it, and the
// new value is the batch's epoch. Each cached row is in a row slot, which has a 64-bit word of
// metadata called its way (directory.h). The way holds a tag that identifies the row, and a stamp.
//
// 1. A running batch holds one EpochSlot, whose value is no greater than the batch's epoch. The
//    batch takes the epoch slot, with the counter's current value, before it gets its epoch, and
//    frees it when its BatchPin is destroyed.
// 2. So OldestEpoch(), the smallest value in the epoch slots, is no greater than the epoch of any
//    batch that is running or that begins later.
// 3. Before a batch uses a cached row, it makes sure that the row's stamp is at least its own
//    epoch. (A size class that fits every key never evicts, so its hits skip this step.)
// 4. A way is replaced only if its stamp is less than OldestEpoch(). Stamping and replacing are
//    each a compare-and-swap of the whole way. So a row stays in its row slot until every batch
//    that has used it has ended.
// 5. A batch that claims a row slot marks the way as loading, and only that batch fills the slot.
//    It then clears the mark with release ordering, and also clears the tag if the read failed. A
//    way that is loading is not a hit.
// 6. A batch clears all of its own loading marks before it waits for another batch's, so batches
//    cannot deadlock.
// 7. A row that was read after its file's stamp changed is read again, and checked against what the
//    file held at the load. So a cached row is right, whatever happens to the file.
//
// While every lookup hits, nothing is evicted, and updating stamps and frequencies would cost as
// much as the lookups. So after 64 batches with no miss, and until the next miss, only one batch in
// 64 counts its lookups in the frequency sketch, and only one in 1,024 increments the counter. The
// others take the counter's value as their epoch, and so find most of their rows stamped already.
// The invariants hold for them too.
//
// Threads
//
// The cache starts no thread when it is created.
// - A BatchPin is constructed on the thread that called Backend::Run(), or on a backend worker.
// - BatchPin::Fetch() runs on a backend worker. Only it claims slots, reads files and waits for
//   other batches. With pread, the `pread_threads` help it to read rows, and touch no metadata.
// - A BatchPin is destroyed on whichever thread finishes pooling its batch.
// - ListHotRows() only reads the metadata, and may run on any thread at any time.
// - Refresh() may run on any thread, but only while no batch is running.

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

// What the backend allows a cache to use.
struct FileCacheResources {
  size_t batches = 1;  // The most batches that may run at once. A further one spins until one ends.

  // The most memory that one batch may allocate for missed rows that get no slot. Further such rows
  // are read through the table's memory mapping.
  size_t spill_bytes = 0;

  // The threads that help to read misses if the cache uses pread. It must not be null.
  std::shared_ptr<ThreadPool> pread_threads;
};

class FileCache {
 public:
  // Creates an empty cache for the tables whose placement is kCached. Their files must hold the
  // rows in the format in which they are served. `mapped` and `overlays` have an entry for each
  // table, and give its memory mapping and its updated rows. The overlays must outlive the cache.
  static absl::StatusOr<std::unique_ptr<FileCache>> Create(std::span<const TableSource> tables,
                                                           std::span<const TableView> mapped,
                                                           std::span<const Overlay> overlays,
                                                           const Options& options,
                                                           const FileCacheResources& resources);

  HotRows ListHotRows() const;

  // Overwrites the cached copies of a row, if there are any. No batch may be running.
  void Refresh(uint32_t table, int64_t row, std::span<const std::byte> data);

 private:
  friend class BatchPin;

  // Where a cached table's rows are read from on a miss.
  struct BackingFile {
    std::shared_ptr<const InputFile> loaded;  // It knows what the file held when it was loaded.
    std::shared_ptr<const InputFile> file;    // The same file, opened for random reads.
    uint64_t offset = 0;
    TableView mapped;  // The table's memory mapping, whose stride is that of the file.
    const Overlay* overlay = nullptr;
  };

  // Announces a running batch's epoch to the other batches.
  struct alignas(kCacheLine) EpochSlot {
    static constexpr uint64_t kFree = UINT64_MAX;

    std::atomic<uint64_t> epoch = kFree;
  };

  FileCache(const Layout& layout, Pages pages, const FileCacheResources& resources);

  // A running batch's slot and epoch.
  struct Registration {
    EpochSlot& epoch_slot;
    uint64_t epoch;
    bool untracked;
  };

  Registration BeginBatch();
  EpochSlot& TakeEpochSlot();
  void RecordMiss() { batches_since_miss_.store(0, std::memory_order_relaxed); }

  // Returns a lower bound on the epochs of all running and future batches. The caller must hold an
  // EpochSlot.
  uint64_t OldestEpoch() const;

  const Pages pages_;
  const size_t spill_bytes_;
  CacheStorage storage_;
  std::vector<BackingFile> backing_files_;  // One for each table of the model.
  std::unique_ptr<RowReader> reader_;
  std::vector<EpochSlot> epoch_slots_;
  std::atomic<uint64_t> batches_since_miss_ = 0;

  // A batch waits on `loaded_` for a row that another batch is loading. The ways are atomic, so the
  // mutex guards no field; it only keeps a notification from being lost.
  Mutex loading_mutex_;
  CondVar loaded_;
};

}  // namespace hotrow::cache
