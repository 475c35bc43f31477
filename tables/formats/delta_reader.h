// Reads the changes in a delta. For each table that it changes, it has the tensors `TABLE.ids` and
// `TABLE.rows`, or `TABLE.deletes`, or all three. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tables/formats/delta.h"
#include "tables/id_map.h"
#include "tables/row_format.h"

namespace hotrow {

// A table that a delta may change, and the format to convert its new rows to.
struct DeltaTarget {
  std::string table;
  RowFormat format;
  // Null for a table that is not served, whose changes are ignored.
  const IdMap* id_map = nullptr;
};

// Some of a delta's changes to one table.
struct DeltaPiece {
  // Returns the new contents of the row of `ids[i]`.
  std::span<const std::byte> DataOf(size_t i) const {
    const size_t stride = data.size() / ids.size();
    return std::span(data).subspan(i * stride, stride);
  }

  size_t target;                // The table's index among the targets.
  std::vector<int64_t> ids;     // The row numbers, or the keys of a keyed table.
  std::vector<std::byte> data;  // The new rows, in the target's format.
  bool deletes = false;         // Whether the keys are to be removed. There is then no data.
};

// What became of the rows in one or more deltas.
struct DeltaCounts {
  DeltaCounts& operator+=(const DeltaCounts& other);

  uint64_t rows = 0;
  uint64_t left_out = 0;         // Those that can never apply.
  uint64_t unmatched = 0;        // Those that were left out because their table or id is unknown.
  std::set<std::string> tables;  // All that they name, served or not.
  std::string reason;            // Why one of them was left out.
};

// Reading the ids alone is quicker. It also gives those whose rows would be left out. kKeys
// reads only the ids of keyed tables.
enum class DeltaParts : uint8_t { kIdsAndRows, kIds, kKeys };

// Converts a delta a small piece at a time, and gives each piece to `use`. No row comes twice:
// if the delta has one twice, the last that can apply counts. A table's deletes come before its
// rows, and leave out the keys that have rows. What can never apply is left out, so this fails only
// if `use` does, or if the file cannot be read or has changed since its check.
absl::StatusOr<DeltaCounts> ReadDelta(const DeltaFile& delta, std::span<const DeltaTarget> targets,
                                      absl::FunctionRef<absl::Status(const DeltaPiece&)> use,
                                      DeltaParts parts = DeltaParts::kIdsAndRows);

}  // namespace hotrow
