// Divides a model's cache among its tables, and gives the offset of each part in one allocation. A
// plain value.
//
// Tables whose rows have the same stride form a size class, and compete for its slots. Each stride
// has its own size class, so no slot is wider than the row that it holds.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cache/geometry.h"
#include "cache/options.h"
#include "tables/table_source.h"

namespace hotrow::cache {

struct Layout {
  struct SizeClass {
    uint64_t keys = 0;  // The total number of rows that its tables could have.
    uint32_t stride = 0;
    Geometry geometry;

    // Byte offsets in the allocation. `sketch` is unset if no frequencies are counted.
    size_t ways = 0;
    std::optional<size_t> sketch;
    size_t rows = 0;
  };

  // A cached table. Its row r has the key `first_key + r` in its size class.
  struct Table {
    uint32_t size_class;
    uint64_t first_key;
    uint64_t rows;              // Those that are in use at the load.
    uint64_t most_rows = rows;  // Those that it could grow to.
  };

  // Lays out a cache for the tables whose placement is kCached. It is empty if there are none.
  static Layout For(std::span<const TableSource> tables, const Options& options);

  // Computes the offsets and the byte counts from the size classes' strides and geometries.
  void Arrange(Policy policy);

  bool empty() const { return size_classes.empty(); }
  uint64_t slots() const;

  std::vector<SizeClass> size_classes;

  // One entry for each table of the model, which is unset unless the table is cached.
  std::vector<std::optional<Table>> tables;

  // The size of the ways and sketches, which come first in the allocation and must start as zeros.
  size_t metadata_bytes = 0;

  size_t bytes = 0;
};

}  // namespace hotrow::cache
