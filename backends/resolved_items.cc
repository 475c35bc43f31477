#include "backends/resolved_items.h"

#include <algorithm>

namespace hotrow {
namespace {

static_assert(KeyMap::kAbsent == kPadding, "padding is no key, so it stays as it is");

// With so few keys, each table's would be too few to keep memory busy.
constexpr size_t kFewKeys = 256;

}  // namespace

ResolvedItems::ResolvedItems(std::span<const WorkItem> items, KeysOfSlices keys)
    : items_(items.begin(), items.end()) {
  size_t count = 0;
  for (const WorkItem& item : items) {
    if (!keys[item.table]) continue;
    count += item.rows.size();
    if (count > kFewKeys) continue;
    for (const int64_t key : item.rows) keys[item.table]->map().Prefetch(key);
  }
  rows_ = std::make_unique_for_overwrite<int64_t[]>(count);

  // The items of one table are looked up together, since most are small.
  int64_t* next = rows_.get();
  for (size_t first = 0, end = 0; first < items.size(); first = end) {
    const uint32_t table = items[first].table;
    while (end < items.size() && items[end].table == table) ++end;
    if (!keys[table]) continue;
    int64_t* run_end = next;
    for (size_t i = first; i < end; ++i) run_end = std::ranges::copy(items[i].rows, run_end).out;
    keys[table]->map().FindAll({next, run_end});
    for (size_t i = first; i < end; next += items[i++].rows.size()) {
      const std::span rows(next, items[i].rows.size());
      ReplaceUnknown(items[i], *keys[table], rows);
      items_[i].rows = rows;
    }
  }
}

void ResolvedItems::ReplaceUnknown(const WorkItem& item, const SliceKeys& keys,
                                   std::span<int64_t> rows) {
  int64_t all = 0;  // It is negative if any row is. Unlike a search, this vectorises.
  for (const int64_t row : rows) all |= row;
  if (all >= 0) return;
  UnknownKeys unknown{item.tag};
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] != KeyMap::kAbsent || item.rows[i] == kPadding) continue;
    if (unknown.count++ == 0) unknown.first = item.rows[i];
    if (keys.fallback()) rows[i] = keys.fallback()->row;
  }
  if (unknown.count > 0) unknown_keys_.push_back(unknown);
}

}  // namespace hotrow
