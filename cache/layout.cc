#include "cache/layout.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/bits.h"
#include "tables/keys/key_map.h"

namespace hotrow::cache {
namespace {

// Gives each size class slots for that fraction of its rows.
std::vector<uint64_t> SlotsByShare(const Layout& layout, double share) {
  std::vector<uint64_t> slots(layout.size_classes.size());
  for (const auto& table : layout.tables) {
    if (table) slots[table->size_class] += table->rows;
  }
  for (uint64_t& rows : slots)
    rows = RoundUp(std::llround(share * static_cast<double>(rows)), kWays);
  return slots;
}

// Divides the bytes equally among the tables, and adds each table's part to its size class. What a
// small table cannot use goes to the larger ones. That gives the most hits if the tables are
// equally busy and their ids follow Zipf's law.
std::vector<uint64_t> SlotsByBytes(const Layout& layout, size_t bytes) {
  std::vector<std::pair<size_t, uint32_t>> tables;  // Each table's bytes and size class.
  for (const auto& table : layout.tables) {
    if (!table) continue;
    const size_t stride = layout.size_classes[table->size_class].stride;
    tables.emplace_back(table->most_rows * stride, table->size_class);
  }
  std::ranges::sort(tables);
  std::vector<uint64_t> slots(layout.size_classes.size());
  size_t left = tables.size();
  for (const auto& [table_bytes, size_class] : tables) {
    const size_t stride = layout.size_classes[size_class].stride;
    const uint64_t part = std::min(table_bytes, bytes / left--) / stride;
    slots[size_class] += part;
    bytes -= part * stride;
  }
  return slots;
}

}  // namespace

Layout Layout::For(std::span<const TableSource> tables, const Options& options) {
  Layout layout;
  std::vector<SizeClass>& size_classes = layout.size_classes;
  std::map<uint32_t, uint32_t> by_stride;  // Positions in `size_classes`.
  for (const TableSource& table : tables) {
    std::optional<Table>& entry = layout.tables.emplace_back();
    if (table.placement() != Placement::kCached) continue;
    const auto stride = static_cast<uint32_t>(table.format().stride());
    const auto [position, is_new] = by_stride.try_emplace(stride, size_classes.size());
    if (is_new) size_classes.push_back({.stride = stride});
    SizeClass& size_class = size_classes[position->second];
    const uint64_t most_rows = table.slice().by_key ? KeyMap::kMaxRows : table.rows();
    entry = {position->second, size_class.keys, table.used_rows(), most_rows};
    size_class.keys += most_rows;
  }
  const Size& size = options.size;
  const auto slots =
      size.bytes > 0 ? SlotsByBytes(layout, size.bytes) : SlotsByShare(layout, size.share);
  for (size_t i = 0; i < size_classes.size(); ++i) {
    size_classes[i].geometry = {size_classes[i].keys, slots[i]};
  }
  layout.Arrange(options.policy);
  return layout;
}

void Layout::Arrange(Policy policy) {
  bytes = 0;
  const auto take = [this](size_t more) {
    return std::exchange(bytes, bytes + RoundUp(more, kWays * sizeof(uint64_t)));
  };
  for (SizeClass& size_class : size_classes) {
    size_class.ways = take(size_class.geometry.slots() * sizeof(uint64_t));
    if (policy == Policy::kTinyLfu && !size_class.geometry.fits_every_key()) {
      size_class.sketch = take(size_class.geometry.slots() * sizeof(uint64_t));
    }
  }
  metadata_bytes = bytes;
  for (SizeClass& size_class : size_classes) {
    size_class.rows = take(size_class.geometry.slots() * size_class.stride);
  }
  if (!empty()) bytes += kRowOverread;
}

uint64_t Layout::slots() const {
  uint64_t slots = 0;
  for (const SizeClass& size_class : size_classes) slots += size_class.geometry.slots();
  return slots;
}

}  // namespace hotrow::cache
