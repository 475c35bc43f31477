#include "cache/stats/shadow_caches.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/bits.h"
#include "cache/host_batch.h"

namespace hotrow::cache {
namespace {

// At size factor 1, a size class is scaled down to between this many slots and twice as many. One
// that is already smaller is not scaled.
constexpr uint64_t kFewestSlots = 2048;

// No row is ever loaded, so a claim is complete at once.
struct ShadowBatch : HostBatch {
  static constexpr uint64_t kClaimFlags = 0;
};

// One key is sampled from each group of 2^shift consecutive keys, and the group's number is its key
// in the shadow caches. So ids that are sorted by popularity are sampled evenly, and a shadow cache
// fits every key whenever the real cache would.
bool IsSampled(uint64_t key, uint32_t shift) {
  const uint64_t choice = ((key >> shift) + 1) * 0xD1342543DE82EF95 >> 32;
  return ((key ^ choice) & ((uint64_t{1} << shift) - 1)) == 0;
}

}  // namespace

void Sample::Append(const Sample& other) {
  for (const size_t end : other.batch_ends) batch_ends.push_back(runs.size() + end);
  for (const Run& run : other.runs)
    runs.push_back({run.size_class, run.lookups, keys.size() + run.end});
  keys.insert(keys.end(), other.keys.begin(), other.keys.end());
}

ShadowCaches::ShadowCache::ShadowCache(const Layout& layout)
    : memory(layout.metadata_bytes / sizeof(Line)),
      storage(layout, reinterpret_cast<uintptr_t>(memory.data())),
      carried_lookups(layout.size_classes.size()) {}

ShadowCaches::ShadowCaches(Layout layout, Policy policy) : layout_(std::move(layout)) {
  for (const Layout::SizeClass& size_class : layout_.size_classes) {
    shifts_.push_back(
        static_cast<uint32_t>(std::bit_width(size_class.geometry.slots() / (2 * kFewestSlots))));
  }
  for (const double factor : kSizeFactors) {
    Layout small;
    for (uint32_t i = 0; i < layout_.size_classes.size(); ++i) {
      const Layout::SizeClass& size_class = layout_.size_classes[i];
      const uint64_t scale = uint64_t{1} << shifts_[i];
      const uint64_t keys = CeilDiv(size_class.keys, scale);
      const uint64_t slots =
          std::llround(factor * static_cast<double>(size_class.geometry.slots()));
      small.size_classes.push_back({.keys = keys, .geometry = {keys, CeilDiv(slots, scale)}});
      small.tables.emplace_back(Layout::Table{i, 0, keys});
    }
    small.Arrange(policy);
    shadow_caches_.emplace_back(small);
  }
}

Sample ShadowCaches::SampleOf(std::span<const WorkItem> batch) const {
  Sample sample;
  for (const WorkItem& item : batch) {
    if (!layout_.tables[item.table]) continue;
    const auto [size_class, first_key, rows, most_rows] = *layout_.tables[item.table];
    const uint32_t shift = shifts_[size_class];
    for (const int64_t row : item.rows) {
      if (const uint64_t key = first_key + row; IsSampled(key, shift) && row != kPadding) {
        sample.keys.push_back(key >> shift);
      }
    }
    sample.runs.push_back(
        {size_class, static_cast<uint32_t>(item.rows.size()), sample.keys.size()});
  }
  sample.batch_ends.push_back(sample.runs.size());
  return sample;
}

ShadowCaches::Misses ShadowCaches::Replay(const Sample& sample) {
  Misses misses{};
  for (size_t i = 0; i < misses.size(); ++i) {
    size_t first = 0;
    for (const size_t end : sample.batch_ends) {
      misses[i] += ReplayBatch(shadow_caches_[i], sample, std::exchange(first, end), end);
    }
  }
  return misses;
}

uint64_t ShadowCaches::ReplayBatch(ShadowCache& shadow, const Sample& sample, size_t first_run,
                                   size_t end_run) {
  const ShadowBatch batch{{&shadow.storage.epoch(), shadow.storage.AdvanceEpoch()}};
  std::vector<std::pair<Directory<ShadowBatch>, std::vector<KeyLocation>>> missed;
  for (size_t i = first_run; i < end_run; ++i) {
    const Sample::Run& run = sample.runs[i];
    uint64_t& lookups = shadow.carried_lookups[run.size_class] += run.lookups;
    const uint32_t shift = shifts_[run.size_class];
    auto& [directory, locations] = missed.emplace_back(
        Directory(shadow.storage.ViewOf(run.size_class, lookups >> shift), batch),
        std::vector<KeyLocation>());
    lookups %= uint64_t{1} << shift;
    for (size_t k = i == 0 ? 0 : sample.runs[i - 1].end; k < run.end; ++k) {
      const KeyLocation location = directory.Locate(sample.keys[k]);
      if (directory.Probe(location) == kNoSlot) locations.push_back(location);
    }
  }

  uint64_t misses = 0;
  for (size_t i = first_run; i < end_run; ++i) {
    const auto& [directory, locations] = missed[i - first_run];
    for (const KeyLocation location : locations) directory.Admit(location, batch.epoch);
    misses += locations.size() << shifts_[sample.runs[i].size_class];
  }
  return misses;
}

}  // namespace hotrow::cache
