// Holds in RAM the rows of a table that have been updated since its file was written. Any number of
// threads may read it at once, but Put() needs exclusive access.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/spans.h"
#include "base/system/exhaustion.h"
#include "base/units.h"
#include "tables/row_format.h"

namespace hotrow::cache {

class Overlay {
 public:
  explicit Overlay(RowFormat format) : stride_(format.stride()) {}

  size_t bytes() const { return rows_.size() * (stride_ + kBytesPerEntry); }

  // Returns how much bytes() would grow if these distinct rows were put.
  size_t GrowthFor(std::span<const int64_t> rows) const {
    return std::ranges::count_if(rows, [&](int64_t row) { return !rows_.contains(row); }) *
           (stride_ + kBytesPerEntry);
  }

  // Returns the row's updated value, or null if the row has not been updated.
  const std::byte* Find(int64_t row) const {
    const auto entry = rows_.find(row);
    return entry == rows_.end() ? nullptr : entry->second;
  }

  // If memory runs out, this throws and changes no row.
  void Put(int64_t row, const std::byte* data) {
    if (free_.size() < stride_) {
      chunks_.push_back(std::make_unique<std::byte[]>(kChunkBytes + kRowOverread));
      free_ = {chunks_.back().get(), kChunkBytes};
    }
    MakeRoom(rows_, 1);
    std::byte*& copy = rows_[row];
    if (copy == nullptr) copy = TakeFront(free_, stride_).data();
    std::memcpy(copy, data, stride_);
  }

 private:
  static constexpr size_t kChunkBytes = 256 * kKiB;
  static constexpr size_t kBytesPerEntry = 32;  // The cost of an entry in a half-full hash map.

  size_t stride_;
  absl::flat_hash_map<int64_t, std::byte*> rows_;
  std::vector<std::unique_ptr<std::byte[]>> chunks_;
  std::span<std::byte> free_;
};

}  // namespace hotrow::cache
