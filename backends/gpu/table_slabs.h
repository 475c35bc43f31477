// Where a table's rows are on a GPU backend: in the block that it was loaded to, and then in the
// slabs that it has grown by. No row ever moves, so growing needs no room for a second copy.
// Kernels do not know of slabs: for a table that has any, the host gives them each row's address.
//
// Any number of threads may read it at once, but Add() needs exclusive access.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "backends/gpu/runtime.h"
#include "backends/gpu/staging/arena.h"
#include "base/bits.h"
#include "base/units.h"
#include "cache/gpu/launch.h"
#include "kernels/work_item.h"

namespace hotrow::gpu {

class TableSlabs {
 public:
  TableSlabs(const TableView& loaded, uint64_t rows) : loaded_(loaded), loaded_rows_(rows) {}

  const TableView& loaded() const { return loaded_; }
  bool has_grown() const { return !slabs_.empty(); }

  // The size of the slab that would give the table `rows` rows, or 0 if it has that many. So that
  // there are few, each is at least an eighth of those before it, up to a size that wastes little.
  size_t NextSlabBytes(uint64_t rows) const {
    const uint64_t added = chunks_.size() * kChunkRows;
    if (rows <= loaded_rows_ + added) return 0;
    const uint64_t least = std::min(added / 8, 64 * kMiB / loaded_.stride);
    const uint64_t more = std::max(rows - loaded_rows_ - added, least);
    return RoundUp(more, kChunkRows) * loaded_.stride + kRowOverread;
  }

  // The slab has the size that NextSlabBytes() gave. If memory runs out, nothing changes.
  void Add(Memory slab, size_t bytes) {
    const size_t chunk_bytes = kChunkRows * loaded_.stride;
    const size_t count = (bytes - kRowOverread) / chunk_bytes;
    chunks_.reserve(chunks_.size() + count);
    const uintptr_t first = slabs_.emplace_back(std::move(slab)).device;
    for (size_t i = 0; i < count; ++i) chunks_.push_back(first + i * chunk_bytes);
  }

  // Writes each row's address to `addresses`, which may be where `rows` is. Padding stays as it is.
  void Locate(std::span<const int64_t> rows, uintptr_t* addresses) const {
    for (const int64_t row : rows) *addresses++ = row == kPadding ? kPadding : AddressOf(row);
  }

 private:
  // A slab is a whole number of chunks.
  static constexpr uint64_t kChunkRows = 256;

  uintptr_t AddressOf(uint64_t row) const {
    if (row < loaded_rows_) return loaded_.base + row * loaded_.stride;
    const uint64_t added = row - loaded_rows_;
    return chunks_[added / kChunkRows] + added % kChunkRows * loaded_.stride;
  }

  TableView loaded_;
  uint64_t loaded_rows_;
  std::vector<Memory> slabs_;
  std::vector<uintptr_t> chunks_;  // The address of each.
};

// Tells a kernel where these rows are. It takes an address of the arena for each, if it must.
inline RowPlaces PlacesOf(std::span<const int64_t> rows, const TableSlabs& table, Arena& arena) {
  if (!table.has_grown()) return {.base = table.loaded().base};
  const Array<uintptr_t> addresses = arena.Take<uintptr_t>(rows.size());
  table.Locate(rows, addresses.host);
  return {.addresses = addresses.device};
}

}  // namespace hotrow::gpu
