#include "cache/cpu/batch_pin.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "cache/runs.h"

namespace hotrow::cache {
namespace {

// How many rows ahead a set is prefetched.
constexpr size_t kAhead = 24;

// Places are worked out this many at a time, in a loop that waits for nothing.
constexpr size_t kBlock = 256;

constexpr size_t kSpillChunkBytes = 64 * kKiB;

// GCC deletes a call that only prefetches, unless it is inlined first.
[[gnu::always_inline]] inline void Prefetch(const TableCache& table,
                                            const Directory<HostBatch>& directory, Place place) {
  __builtin_prefetch(table.ways + place.first_slot);
  if (!table.geometry.fits_every_key()) {
    __builtin_prefetch(table.ways + place.first_slot + kWays / 2);
  }
  if (table.sketch != nullptr) __builtin_prefetch(directory.SketchWordOf(place));
}

}  // namespace

BatchPin::BatchPin(FileCache& cache, std::span<const WorkItem> items)
    : cache_(cache),
      ticket_(cache.BeginBatch()),
      batch_{&cache.banks_.clock(), ticket_.began},
      items_(items.begin(), items.end()) {
  size_t rows = 0;
  ForEachRun(cache.banks_, items, [&](const Run& run) { rows += run.rows; });
  addresses_ = std::make_unique_for_overwrite<int64_t[]>(rows);

  int64_t* next = addresses_.get();
  ForEachRun(cache.banks_, items, [&](const Run& run) {
    const std::span entries(next, run.rows);
    for (size_t i = run.first_item; i < run.end_item; ++i) {
      items_[i].rows = {next, items[i].rows.size()};
      next = std::ranges::copy(items[i].rows, next).out;
    }
    Probe(run, entries);
  });
}

BatchPin::~BatchPin() { ticket_.epoch_slot.since = FileCache::EpochSlot::kFree; }

void BatchPin::Probe(const Run& run, std::span<int64_t> entries) {
  TableCache table = cache_.banks_.Open(run.table, ticket_.quiet ? 0 : entries.size());
  runs_.push_back(table);
  if (ticket_.quiet) table.sketch = nullptr;
  const Directory directory(table, batch_);
  Counts counts{.table = run.table};
  size_t item = run.first_item;
  std::array<Place, kBlock + kAhead> places;
  for (size_t first = 0; first < entries.size(); first += kBlock) {
    const std::span block = entries.subspan(first, std::min(kBlock, entries.size() - first));
    const size_t known = std::min(places.size(), entries.size() - first);
    for (size_t i = 0; i < known; ++i) {
      places[i] = directory.PlaceOf(std::max<int64_t>(entries[first + i], 0));
    }
    for (size_t i = 0; first == 0 && i < std::min(kAhead, known); ++i)
      Prefetch(table, directory, places[i]);

    for (size_t i = 0; i < block.size(); ++i) {
      if (i + kAhead < known) Prefetch(table, directory, places[i + kAhead]);
      if (block[i] == kPadding) continue;
      if (const uint64_t slot = directory.Probe(places[i]); slot != kNoSlot) [[likely]] {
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
  cache_.EndQuiet();
  std::vector<Wanted> wanted;
  absl::flat_hash_map<std::pair<uint32_t, int64_t>, size_t> positions;  // By table and row.
  positions.reserve(misses_.size());
  for (const Miss& miss : misses_) {
    const auto [position, is_new] =
        positions.try_emplace({counts_[miss.run].table, *miss.entry}, wanted.size());
    if (is_new) wanted.push_back({miss.run, static_cast<uint64_t>(*miss.entry)});
    *miss.entry = static_cast<int64_t>(position->second);
  }

  std::vector<Wanted*> mine;
  std::vector<Wanted*> theirs;
  const uint64_t oldest = cache_.Oldest();
  for (Wanted& row : wanted) {
    const Directory directory(runs_[row.run], batch_);
    row.claim = directory.Admit(directory.PlaceOf(row.row), oldest);
    if (row.claim.kind != Claim::kRefused) row.address = runs_[row.run].RowAt(row.claim.slot);
    if (row.claim.kind == Claim::kEviction) ++counts_[row.run].evictions;
    (row.claim.kind == Claim::kPresent ? theirs : mine).push_back(&row);
  }

  // A batch waits for others only once none waits for it, so there is no cycle.
  Read(mine);
  Publish(mine);
  std::erase_if(theirs, [&](const Wanted* row) { return AwaitLoaded(*row); });
  for (Wanted* row : theirs) row->claim.kind = Claim::kRefused;
  Read(theirs);

  std::vector<absl::Status> statuses;

  for (const Miss& miss : misses_) {
    const Wanted& row = wanted[*miss.entry];
    *miss.entry = row.status.ok() ? static_cast<int64_t>(row.address) : kPadding;
    if (row.status.ok()) continue;
    statuses.resize(items_.size());
    statuses[miss.item].Update(row.status);
  }
  return statuses;
}

void BatchPin::Read(std::span<Wanted* const> rows) {
  std::vector<RowRead> reads;
  std::vector<Wanted*> readers;
  for (Wanted* wanted : rows) {
    const FileCache::Home& home = cache_.homes_[counts_[wanted->run].table];
    const uint64_t offset = wanted->row * home.mapped.stride;
    ++counts_[wanted->run].fetched_rows;
    if (const std::byte* changed = home.overlay->Find(static_cast<int64_t>(wanted->row))) {
      if (wanted->claim.kind == Claim::kRefused) {
        wanted->address = reinterpret_cast<uintptr_t>(changed);
      } else {
        std::memcpy(std::bit_cast<std::byte*>(wanted->address), changed, home.mapped.format.size());
      }
      continue;
    }
    if (wanted->claim.kind == Claim::kRefused) {
      wanted->address = reinterpret_cast<uintptr_t>(Spill(runs_[wanted->run].stride));
    }
    if (wanted->address == 0) {
      wanted->address = home.mapped.base + offset;

      continue;
    }
    reads.push_back({home.file.get(),
                     home.offset + offset,
                     {std::bit_cast<std::byte*>(wanted->address), home.mapped.format.size()}});
    readers.push_back(wanted);
  }
  if (reads.empty()) return;
  cache_.reader_->Read(reads);
  for (size_t i = 0; i < reads.size(); ++i) {
    if (reads[i].status.ok()) continue;
    readers[i]->status = std::move(reads[i].status);
    --counts_[readers[i]->run].fetched_rows;
  }
}

// Null once the batch has had its share.
std::byte* BatchPin::Spill(size_t bytes) {
  if (spilled_ + bytes > cache_.spill_bytes_) return nullptr;
  if (spill_room_.size() < bytes) {
    const size_t size = std::max(bytes, kSpillChunkBytes);
    spills_.push_back(std::make_unique_for_overwrite<std::byte[]>(size + kRowOverread));
    spill_room_ = {spills_.back().get(), size};
  }
  spilled_ += bytes;
  return std::exchange(spill_room_, spill_room_.subspan(bytes)).data();
}

// A way whose row could not be read is emptied. It keeps its stamp, so that it stays empty for as
// long as anyone is waiting to hear of it.
void BatchPin::Publish(std::span<Wanted* const> rows) {
  for (const Wanted* row : rows) {
    if (!row->claim.must_write()) continue;
    const uint64_t cleared = row->status.ok() ? Way::kLoading : Way::kLoading | Way::kTag;
    Atomic(WayOf(*row)).fetch_and(~cleared, std::memory_order_release);
  }
  const std::lock_guard lock(cache_.loading_mutex_);
  cache_.loaded_.notify_all();
}

// False if the other batch failed to read it.
bool BatchPin::AwaitLoaded(const Wanted& wanted) {
  const auto way = [&] { return Way{HostBatch::Load(WayOf(wanted))}; };
  std::unique_lock lock(cache_.loading_mutex_);
  cache_.loaded_.wait(lock, [&] { return !way().loading(); });
  return way().tag() != 0;
}

}  // namespace hotrow::cache
