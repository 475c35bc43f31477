#include "cache/cpu/batch_pin.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "cache/cpu/trusted_files.h"
#include "cache/runs.h"

namespace hotrow::cache {
namespace {

// A row's set is prefetched this many lookups before it is probed.
constexpr size_t kPrefetchDistance = 24;

// Locations are computed this many at a time, in a loop that never waits for a set to be loaded.
constexpr size_t kBlock = 256;

constexpr size_t kSpillChunkBytes = 64 * kKiB;

// GCC deletes a call that only prefetches, unless it is inlined first.
[[gnu::always_inline]] inline void Prefetch(const TableCache& table,
                                            const Directory<HostBatch>& directory,
                                            KeyLocation location) {
  __builtin_prefetch(table.ways + location.first_slot);
  if (!table.geometry.fits_every_key()) {
    __builtin_prefetch(table.ways + location.first_slot + kWays / 2);
  }
  if (table.sketch != nullptr) __builtin_prefetch(directory.SketchWordOf(location));
}

}  // namespace

BatchPin::BatchPin(FileCache& cache, std::span<const WorkItem> items)
    : cache_(cache),
      registration_(cache.BeginBatch()),
      batch_{&cache.storage_.epoch(), registration_.epoch},
      items_(items.begin(), items.end()) {
  size_t rows = 0;
  ForEachRun(cache.storage_, items, [&](const Run& run) { rows += run.rows; });
  addresses_ = std::make_unique_for_overwrite<int64_t[]>(rows);

  int64_t* next = addresses_.get();
  ForEachRun(cache.storage_, items, [&](const Run& run) {
    const std::span entries(next, run.rows);
    for (size_t i = run.first_item; i < run.end_item; ++i) {
      items_[i].rows = {next, items[i].rows.size()};
      next = std::ranges::copy(items[i].rows, next).out;
    }
    Probe(run, entries);
  });
}

BatchPin::~BatchPin() { registration_.epoch_slot.epoch = FileCache::EpochSlot::kFree; }

void BatchPin::Probe(const Run& run, std::span<int64_t> entries) {
  TableCache table =
      cache_.storage_.ViewOf(run.table, registration_.untracked ? 0 : entries.size());
  runs_.push_back(table);
  if (registration_.untracked) table.sketch = nullptr;
  const Directory directory(table, batch_);
  Counts counts{.table = run.table};
  size_t item = run.first_item;
  std::array<KeyLocation, kBlock + kPrefetchDistance> locations;
  for (size_t first = 0; first < entries.size(); first += kBlock) {
    const std::span block = entries.subspan(first, std::min(kBlock, entries.size() - first));
    const size_t known = std::min(locations.size(), entries.size() - first);
    for (size_t i = 0; i < known; ++i) {
      locations[i] = directory.Locate(std::max<int64_t>(entries[first + i], 0));
    }
    for (size_t i = 0; first == 0 && i < std::min(kPrefetchDistance, known); ++i)
      Prefetch(table, directory, locations[i]);

    for (size_t i = 0; i < block.size(); ++i) {
      if (i + kPrefetchDistance < known)
        Prefetch(table, directory, locations[i + kPrefetchDistance]);
      if (block[i] == kPadding) continue;
      if (const uint64_t slot = directory.Probe(locations[i]); slot != kNoSlot) [[likely]] {
        block[i] = static_cast<int64_t>(table.RowAt(slot));
        ++counts.hits;
        continue;
      }
      while (&block[i] >= std::to_address(items_[item].rows.end())) ++item;
      misses_.push_back(
          {&block[i], static_cast<uint32_t>(item), static_cast<uint32_t>(counts_.size())});
      ++counts.misses;
    }
  }
  counts_.push_back(counts);
}

std::vector<absl::Status> BatchPin::Fetch() {
  cache_.RecordMiss();
  std::vector<UniqueMiss> unique_misses;

  // Maps a table and a row to their position in `unique_misses`.
  absl::flat_hash_map<std::pair<uint32_t, int64_t>, size_t> positions;
  positions.reserve(misses_.size());
  for (const Miss& miss : misses_) {
    const auto [position, is_new] =
        positions.try_emplace({counts_[miss.run].table, *miss.entry}, unique_misses.size());
    if (is_new) unique_misses.push_back({miss.run, static_cast<uint64_t>(*miss.entry)});
    *miss.entry = static_cast<int64_t>(position->second);
  }

  std::vector<UniqueMiss*> to_read;
  std::vector<UniqueMiss*> read_by_others;
  const uint64_t oldest = cache_.OldestEpoch();
  for (UniqueMiss& row : unique_misses) {
    const Directory directory(runs_[row.run], batch_);
    row.claim = directory.Admit(directory.Locate(row.row), oldest);
    if (row.claim.kind != Claim::kRejected) row.address = runs_[row.run].RowAt(row.claim.slot);
    if (row.claim.kind == Claim::kEviction) ++counts_[row.run].evictions;
    (row.claim.kind == Claim::kPresent ? read_by_others : to_read).push_back(&row);
  }

  // This batch publishes its own rows before it waits for other batches, so there is no deadlock.
  // If another batch failed to read a row, this one reads it again without caching it.
  Read(to_read);
  Publish(to_read);
  std::erase_if(read_by_others, [&](const UniqueMiss* row) { return AwaitLoaded(*row); });
  for (UniqueMiss* row : read_by_others) row->claim.kind = Claim::kRejected;
  Read(read_by_others);

  std::vector<absl::Status> statuses;

  for (const Miss& miss : misses_) {
    const UniqueMiss& row = unique_misses[*miss.entry];
    *miss.entry = row.status.ok() ? static_cast<int64_t>(row.address) : kPadding;
    if (row.status.ok()) continue;
    statuses.resize(items_.size());
    statuses[miss.item].Update(row.status);
  }
  return statuses;
}

void BatchPin::Read(std::span<UniqueMiss* const> rows) {
  std::vector<RowRead> reads;
  std::vector<UniqueMiss*> misses_read;
  for (UniqueMiss* miss : rows) {
    const FileCache::BackingFile& backing = cache_.backing_files_[counts_[miss->run].table];
    const uint64_t offset = miss->row * backing.mapped.stride;
    ++counts_[miss->run].fetched_rows;
    if (const std::byte* changed = backing.overlay->Find(static_cast<int64_t>(miss->row))) {
      if (miss->claim.kind == Claim::kRejected) {
        miss->address = reinterpret_cast<uintptr_t>(changed);
      } else {
        std::memcpy(std::bit_cast<std::byte*>(miss->address), changed,
                    backing.mapped.format.size());
      }
      continue;
    }
    if (miss->claim.kind == Claim::kRejected) {
      miss->address = reinterpret_cast<uintptr_t>(Spill(runs_[miss->run].stride));
    }
    if (miss->address == 0) {
      miss->address = backing.mapped.base + offset;
      uses_mappings_ = true;
      continue;
    }
    reads.push_back({backing.file.get(),
                     backing.offset + offset,
                     {std::bit_cast<std::byte*>(miss->address), backing.mapped.format.size()}});
    misses_read.push_back(miss);
  }
  if (reads.empty()) return;
  const TimePoint began = SystemClock().Now();
  cache_.reader_->Read(reads);
  TrustedFiles trusted(began);
  for (size_t i = 0; i < reads.size(); ++i) {
    const InputFile& file = *cache_.backing_files_[counts_[misses_read[i]->run].table].loaded;
    if (!trusted.Contains(file)) reads[i].status = file.ReadVerified(reads[i].offset, reads[i].out);
    if (reads[i].status.ok()) continue;
    misses_read[i]->status = std::move(reads[i].status);
    --counts_[misses_read[i]->run].fetched_rows;
  }
}

// Allocates memory for a row that got no slot. Returns null once the batch has reached its limit.
std::byte* BatchPin::Spill(size_t bytes) {
  if (spilled_ + bytes > cache_.spill_bytes_) return nullptr;
  if (spill_free_.size() < bytes) {
    const size_t size = std::max(bytes, kSpillChunkBytes);
    spills_.push_back(std::make_unique_for_overwrite<std::byte[]>(size + kRowOverread));
    spill_free_ = {spills_.back().get(), size};
  }
  spilled_ += bytes;
  return std::exchange(spill_free_, spill_free_.subspan(bytes)).data();
}

// Marks the rows as loaded, and wakes the batches that wait for them. A way whose row could not be
// read is emptied. It keeps its stamp, so that it is not reused before the waiting batches have
// seen the failure.
void BatchPin::Publish(std::span<UniqueMiss* const> rows) {
  for (const UniqueMiss* row : rows) {
    if (!row->claim.must_write()) continue;
    const uint64_t cleared = row->status.ok() ? Way::kLoading : Way::kLoading | Way::kTag;
    Atomic(WayOf(*row)).fetch_and(~cleared, std::memory_order_release);
  }
  const MutexLock lock(cache_.loading_mutex_);
  cache_.loaded_.NotifyAll();
}

// Waits for another batch to load the row. Returns false if that batch failed to read it.
bool BatchPin::AwaitLoaded(const UniqueMiss& miss) {
  const auto way = [&] { return Way{HostBatch::Load(WayOf(miss))}; };
  const MutexLock lock(cache_.loading_mutex_);
  while (way().loading()) cache_.loaded_.Wait(cache_.loading_mutex_);
  return way().tag() != 0;
}

}  // namespace hotrow::cache
