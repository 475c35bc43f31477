#include "cache/cache_storage.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "base/status.h"

namespace hotrow::cache {
namespace {

// The metadata is read in parts of this many slots, so that it is never all copied at once.
constexpr uint64_t kSlotsPerRead = uint64_t{kWays} * 8192;

// Counts the occupied ways of the set that were used more recently than `way`.
uint64_t RankIn(std::span<const uint64_t> set, Way way, uint64_t now) {
  return std::ranges::count_if(set, [&](uint64_t other) {
    return Way{other}.tag() != 0 && Way{other}.AgeAt(now) < way.AgeAt(now);
  });
}

}  // namespace

CacheStorage::CacheStorage(Layout layout, uintptr_t base)
    : layout_(std::move(layout)), base_(base), lookups_(layout_.size_classes.size()) {}

TableCache CacheStorage::ViewOf(uint32_t table, uint64_t lookups) {
  const Layout::Table& entry = *layout_.tables[table];
  const Layout::SizeClass& size_class = layout_.size_classes[entry.size_class];
  TableCache cache{.geometry = size_class.geometry,
                   .first_key = entry.first_key,
                   .ways = std::bit_cast<uint64_t*>(base_ + size_class.ways),
                   .rows = base_ + size_class.rows,
                   .stride = size_class.stride};
  if (size_class.sketch) {
    cache.sketch = std::bit_cast<uint64_t*>(base_ + *size_class.sketch);
    cache.window = WindowOf(
        entry.size_class, lookups_[entry.size_class].fetch_add(lookups, std::memory_order_relaxed));
  }
  return cache;
}

std::pair<uintptr_t, size_t> CacheStorage::SetOf(uint32_t table, int64_t row) {
  const TableCache cache = ViewOf(table, 0);
  const KeyLocation location = cache.geometry.Locate(cache.first_key + row);
  return {reinterpret_cast<uintptr_t>(cache.ways + location.first_slot), cache.geometry.ways()};
}

void CacheStorage::ForEachCopy(uint32_t table, int64_t row, std::span<const uint64_t> set,
                               absl::FunctionRef<void(uintptr_t)> visit) {
  const TableCache cache = ViewOf(table, 0);
  const KeyLocation location = cache.geometry.Locate(cache.first_key + row);
  for (size_t i = 0; i < set.size(); ++i) {
    if (Way{set[i]}.tag() == location.tag) visit(cache.RowAt(location.first_slot + i));
  }
}

absl::StatusOr<HotRows> CacheStorage::ListHotRows(ReadWords read) const {
  HotRows hot(layout_.tables.size());
  for (uint32_t size_class = 0; size_class < layout_.size_classes.size(); ++size_class) {
    HOTROW_RETURN_IF_ERROR(ListSizeClass(size_class, read, hot));
  }
  return hot;
}

uint8_t CacheStorage::WindowOf(uint32_t size_class, uint64_t lookups) const {
  return static_cast<uint8_t>(
      lookups / (kWindowLookupsPerSlot * layout_.size_classes[size_class].geometry.slots()));
}

absl::Status CacheStorage::ListSizeClass(uint32_t size_class, ReadWords read, HotRows& hot) const {
  const auto& [keys, stride, geometry, ways_at, sketch_at, rows_at] =
      layout_.size_classes[size_class];
  std::map<uint64_t, size_t> table_from;  // Maps a table's first key to its position.
  for (size_t i = 0; i < layout_.tables.size(); ++i) {
    if (const auto& table = layout_.tables[i]; table && table->size_class == size_class) {
      table_from[table->first_key] = i;
    }
  }

  for (uint64_t first = 0; first < geometry.slots(); first += kSlotsPerRead) {
    std::vector<uint64_t> ways(std::min(kSlotsPerRead, geometry.slots() - first));
    std::vector<uint64_t> sketch(sketch_at ? ways.size() : 0);
    const uintptr_t origin = base_ + first * sizeof(uint64_t);
    HOTROW_RETURN_IF_ERROR(read(origin + ways_at, ways));
    if (sketch_at) HOTROW_RETURN_IF_ERROR(read(origin + *sketch_at, sketch));
    const uint64_t now = epoch_;
    const uint8_t window = WindowOf(size_class, lookups_[size_class]);

    for (size_t slot = 0; slot < ways.size(); ++slot) {
      const Way way{ways[slot]};
      const size_t set = slot - slot % geometry.ways();
      const uint64_t key = geometry.KeyAt({first + set, way.tag()});
      // A copy that was made while the GPU ran kernels may be inconsistent, so the key is checked.
      if (way.tag() == 0 || key >= keys) continue;
      const auto& [first_key, table] = *std::prev(table_from.upper_bound(key));
      const KeyCounters counters(way.tag(), window);
      hot[table].push_back(HotRow::Of(
          key - first_key, RankIn(std::span(ways).subspan(set, geometry.ways()), way, now),
          sketch_at ? counters.Frequency(sketch[set + counters.word()]) : 0));
    }
  }
  return absl::OkStatus();
}

}  // namespace hotrow::cache
