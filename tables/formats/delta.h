// Deltas: safetensors files that replace some rows, with `TABLE.ids` and `TABLE.rows` for each
// table that they change.

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/units.h"
#include "tables/id_map.h"
#include "tables/row_format.h"

namespace hotrow {

// A delta is held in memory while it is applied.
inline constexpr size_t kMaxDeltaBytes = 512 * kMiB;

struct DeltaTarget {
  std::string table;
  RowFormat format;
  // Null for a table that is not served, whose changes are left out.
  const IdMap* id_map = nullptr;
};

struct TableDelta {
  // Of rows[i].
  std::span<const std::byte> DataOf(size_t i) const {
    const size_t stride = data.size() / rows.size();
    return std::span(data).subspan(i * stride, stride);
  }

  size_t target;
  std::vector<int64_t> rows;    // Distinct.
  std::vector<std::byte> data;  // In the target's format, a stride apart.
};

// Converts all of it, so that a delta with any fault changes nothing. Of rows that it has twice the
// last counts, and pruned ids are left out.
absl::StatusOr<std::vector<TableDelta>> ReadDelta(const std::filesystem::path& path,
                                                  std::span<const DeltaTarget> targets);

}  // namespace hotrow
