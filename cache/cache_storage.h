// The state that a model's cache has on every kind of device: the address and layout of its memory,
// its epoch counter, and its lookup counters. Thread-safe.
//
// It computes addresses and never dereferences them, so the memory may belong to a GPU. It does not
// own the memory.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cache/directory.h"
#include "cache/hot_rows.h"
#include "cache/layout.h"

namespace hotrow::cache {

class CacheStorage {
 public:
  // `base` is the address of `layout.bytes` bytes, of which the first `metadata_bytes` must be
  // zero.
  CacheStorage(Layout layout, uintptr_t base);

  const Layout& layout() const { return layout_; }

  // Whether the table at this position in the model is cached.
  bool Holds(uint32_t table) const { return layout_.tables[table].has_value(); }

  // Increments the epoch for a batch that is beginning, and returns the new value. directory.h
  // explains epochs.
  uint64_t AdvanceEpoch() { return ++epoch_; }
  const std::atomic<uint64_t>& epoch() const { return epoch_; }

  // Returns what a batch needs to look up rows of a cached table. `lookups` is the number of
  // lookups that it will make, which count towards the sketch's window (sketch.h).
  TableCache ViewOf(uint32_t table, uint64_t lookups);

  // Returns the address of the first way of the set that a cached table's row maps to, and the
  // number of ways in the set.
  std::pair<uintptr_t, size_t> SetOf(uint32_t table, int64_t row);

  // Calls `visit` with the address of each cached copy of the row. `set` holds the ways that
  // SetOf() points to, in host memory. No batch may be running.
  void ForEachCopy(uint32_t table, int64_t row, std::span<const uint64_t> set,
                   absl::FunctionRef<void(uintptr_t)> visit);

  // A function that copies words from the device's memory, while batches may be changing them.
  using ReadWords = absl::FunctionRef<absl::Status(uintptr_t address, std::span<uint64_t> out)>;

  // Lists the rows that the cache holds. Batches may be running.
  absl::StatusOr<HotRows> ListHotRows(ReadWords read) const;

 private:
  uint8_t WindowOf(uint32_t size_class, uint64_t lookups) const;
  absl::Status ListSizeClass(uint32_t size_class, ReadWords read, HotRows& hot) const;

  const Layout layout_;
  const uintptr_t base_;
  std::atomic<uint64_t> epoch_ = 0;
  std::vector<std::atomic<uint64_t>> lookups_;  // The number of lookups in each size class.
};

}  // namespace hotrow::cache
