// Reads deltas. A delta is a safetensors file that replaces some rows of a version. It has the
// tensors `TABLE.ids` and `TABLE.rows` for each table that it changes. ReadDelta() is thread-safe.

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

// The largest delta file. There is a limit because a delta is held in memory while it is applied.
inline constexpr size_t kMaxDeltaBytes = 512 * kMiB;

// A table that a delta may change, and the format to convert its new rows to.
struct DeltaTarget {
  std::string table;
  RowFormat format;
  // Null for a table that is not served, whose changes are left out.
  const IdMap* id_map = nullptr;
};

// A delta's changes to one table.
struct TableDelta {
  // Returns the new contents of row `rows[i]`.
  std::span<const std::byte> DataOf(size_t i) const {
    const size_t stride = data.size() / rows.size();
    return std::span(data).subspan(i * stride, stride);
  }

  // The table's index among the targets.
  size_t target;
  std::vector<int64_t> rows;    // The row numbers, each at most once.
  std::vector<std::byte> data;  // The new rows, in the target's format.
};

// Reads and converts a whole delta, so that any fault is found before a row is changed. If the
// delta has a row twice, the last one counts. Pruned ids are left out.
absl::StatusOr<std::vector<TableDelta>> ReadDelta(const std::filesystem::path& path,
                                                  std::span<const DeltaTarget> targets);

}  // namespace hotrow
