// Holds in RAM the rows of a table that have been updated or added since its file was written. Any
// number of threads may read it at once, but Put() and Grow() need exclusive access.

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
#include "base/system/pages.h"
#include "base/units.h"
#include "tables/row_format.h"

namespace hotrow::cache {

class Overlay {
 public:
  Overlay(RowFormat format, uint64_t rows_in_file)
      : stride_(format.stride()), first_added_(static_cast<int64_t>(rows_in_file)) {}

  bool empty() const { return rows_.empty() && !added_; }

  // The size of the updated rows. The added ones do not count.
  size_t bytes() const { return rows_.size() * (stride_ + kBytesPerEntry); }

  // Returns how much bytes() would grow if these distinct rows were put.
  size_t GrowthFor(std::span<const int64_t> rows) const {
    const auto is_new = [&](int64_t row) { return row < first_added_ && !rows_.contains(row); };
    return std::ranges::count_if(rows, is_new) * (stride_ + kBytesPerEntry);
  }

  // Makes room for the rows after those in the file, up to `rows` in all.
  absl::Status Grow(uint64_t rows) {
    return GrowPages(added_, (rows - first_added_) * stride_ + kRowOverread);
  }

  // Returns the row's value, or null if the file has that.
  const std::byte* Find(int64_t row) const {
    if (row >= first_added_) return Added(row);
    const auto entry = rows_.find(row);
    return entry == rows_.end() ? nullptr : entry->second;
  }

  // If memory runs out, this throws and changes no row.
  void Put(int64_t row, const std::byte* data) {
    if (row >= first_added_) {
      std::memcpy(Added(row), data, stride_);
      return;
    }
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

  std::byte* Added(int64_t row) const { return &added_[(row - first_added_) * stride_]; }

  size_t stride_;
  int64_t first_added_;
  Pages added_;
  absl::flat_hash_map<int64_t, std::byte*> rows_;
  std::vector<std::unique_ptr<std::byte[]>> chunks_;
  std::span<std::byte> free_;
};

}  // namespace hotrow::cache
