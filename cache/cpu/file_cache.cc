#include "cache/cpu/file_cache.h"

#include <algorithm>
#include <bit>
#include <map>
#include <thread>
#include <utility>

#include "base/status.h"
#include "cache/host_batch.h"

namespace hotrow::cache {
namespace {

// After this many batches with no miss, only one batch in this many counts its lookups.
constexpr uint64_t kTrackingInterval = 64;

// And only one in this many begins a new epoch, in which each row that is used is stamped again.
constexpr uint64_t kEpochInterval = 1024;

}  // namespace

FileCache::FileCache(const Layout& layout, Pages pages, const FileCacheResources& resources)
    : pages_(std::move(pages)),
      spill_bytes_(resources.spill_bytes),
      storage_(layout, reinterpret_cast<uintptr_t>(pages_.get())),
      backing_files_(layout.tables.size()),
      epoch_slots_(resources.batches) {}

absl::StatusOr<std::unique_ptr<FileCache>> FileCache::Create(std::span<const TableSource> tables,
                                                             std::span<const TableView> mapped,
                                                             std::span<const Overlay> overlays,
                                                             const Options& options,
                                                             const FileCacheResources& resources) {
  const Layout layout = Layout::For(tables, options);
  HOTROW_ASSIGN_OR_RETURN(Pages pages, AllocatePages(layout.bytes));
  std::unique_ptr<FileCache> cache(new FileCache(layout, std::move(pages), resources));
  HOTROW_ASSIGN_OR_RETURN(cache->reader_,
                          RowReader::Create(options.reader, resources.pread_threads));

  std::map<const InputFile*, std::shared_ptr<const InputFile>> reopened;
  for (uint32_t i = 0; i < tables.size(); ++i) {
    if (!cache->storage_.Holds(i)) continue;
    const StoredTensor& tensor = tables[i].tensor();
    std::shared_ptr<const InputFile>& file = reopened[tensor.file.get()];
    if (!file) {
      HOTROW_ASSIGN_OR_RETURN(file, tensor.file->ForRandomReads(options.direct_io));
    }
    cache->backing_files_[i] = {tensor.file, file, tables[i].FileRange()->offset, mapped[i],
                                &overlays[i]};
  }
  return cache;
}

HotRows FileCache::ListHotRows() const {
  return *storage_.ListHotRows([](uintptr_t address, std::span<uint64_t> out) {
    const auto* words = std::bit_cast<const uint64_t*>(address);
    for (uint64_t& word : out) word = HostBatch::Load(words++);
    return absl::OkStatus();
  });
}

void FileCache::Refresh(uint32_t table, int64_t row, std::span<const std::byte> data) {
  const auto [set, ways] = storage_.SetOf(table, row);
  storage_.ForEachCopy(
      table, row, {std::bit_cast<const uint64_t*>(set), ways},
      [&](uintptr_t copy) { std::ranges::copy(data, std::bit_cast<std::byte*>(copy)); });
}

// The slot is taken before the epoch is read. So if another batch's OldestEpoch() does not see the
// slot, this batch's epoch is at least that batch's.
FileCache::Registration FileCache::BeginBatch() {
  const uint64_t streak = batches_since_miss_.fetch_add(1, std::memory_order_relaxed);
  const bool untracked = streak > kTrackingInterval && streak % kTrackingInterval != 0;
  EpochSlot& epoch_slot = TakeEpochSlot();
  const bool shares_epoch = streak > kTrackingInterval && streak % kEpochInterval != 0;
  const uint64_t epoch = shares_epoch ? storage_.epoch().load() : storage_.AdvanceEpoch();
  epoch_slot.epoch = epoch;
  return {epoch_slot, epoch, untracked};
}

FileCache::EpochSlot& FileCache::TakeEpochSlot() {
  while (true) {
    for (EpochSlot& epoch_slot : epoch_slots_) {
      uint64_t free = EpochSlot::kFree;
      if (epoch_slot.epoch == free &&
          epoch_slot.epoch.compare_exchange_strong(free, storage_.epoch())) {
        return epoch_slot;
      }
    }
    std::this_thread::yield();
  }
}

uint64_t FileCache::OldestEpoch() const {
  uint64_t oldest = EpochSlot::kFree;
  for (const EpochSlot& epoch_slot : epoch_slots_)
    oldest = std::min(oldest, epoch_slot.epoch.load());
  return oldest;
}

}  // namespace hotrow::cache
