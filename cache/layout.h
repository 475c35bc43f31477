// How a model's cache is divided, and where its parts are in one allocation.
//
// Tables whose rows have the same stride share a *bank*, and compete for its slots. Each stride has
// a bank of its own, so no slot is wider than its row.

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
    uint64_t keys = 0;  // The rows of its tables, end to end.
    uint32_t stride = 0;
    Geometry geometry;

    // Offsets in the allocation.
    size_t ways = 0;
    std::optional<size_t> sketch;
    size_t rows = 0;
  };

  struct Table {
    uint32_t size_class;
    uint64_t first_key;
    uint64_t rows;
  };

  // For those of `tables` whose placement is kCached. There may be none.
  static Layout For(std::span<const TableSource> tables, const Options& options);

  // Sets every offset, given the banks' strides and geometries.
  void Arrange(Policy policy);

  bool empty() const { return size_classes.empty(); }
  uint64_t slots() const;

  std::vector<SizeClass> size_classes;
  std::vector<std::optional<Table>> tables;  // Per table of the model; unset unless it is cached.
  size_t metadata_bytes = 0;                 // The ways and sketches: first, and zero at the start.
  size_t bytes = 0;
};

}  // namespace hotrow::cache
