// A layout in some device's memory, and the counts of batches and lookups that are its time.
// Thread-safe.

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
  // `base` is the address of the allocation, whose metadata is zero.
  CacheStorage(Layout layout, uintptr_t base);

  const Layout& layout() const { return layout_; }
  bool Holds(uint32_t table) const { return layout_.tables[table].has_value(); }

  // Returns the new time.
  uint64_t AdvanceEpoch() { return ++epoch_; }
  const std::atomic<uint64_t>& epoch() const { return epoch_; }

  // For a batch that is about to make this many lookups in a table that is held.
  TableCache ViewOf(uint32_t table, uint64_t lookups);

  // The address of the ways that say where a row of a held table is cached, and their number.
  std::pair<uintptr_t, size_t> SetOf(uint32_t table, int64_t row);

  // Given those ways, visits the address of each copy of the row. No batch may be running.
  void ForEachCopy(uint32_t table, int64_t row, std::span<const uint64_t> set,
                   absl::FunctionRef<void(uintptr_t)> visit);

  // Copies the words at an address in the device's memory. Batches may be changing them.
  using ReadWords = absl::FunctionRef<absl::Status(uintptr_t address, std::span<uint64_t> out)>;

  absl::StatusOr<HotRows> ListHotRows(ReadWords read) const;

 private:
  uint8_t WindowOf(uint32_t size_class, uint64_t lookups) const;
  absl::Status ListSizeClass(uint32_t size_class, ReadWords read, HotRows& hot) const;

  const Layout layout_;
  const uintptr_t base_;
  std::atomic<uint64_t> epoch_ = 0;
  std::vector<std::atomic<uint64_t>> lookups_;  // Per bank.
};

}  // namespace hotrow::cache
