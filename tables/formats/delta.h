// Reads deltas. A delta is a safetensors file that replaces some rows of a version. It has the
// tensors `TABLE.ids` and `TABLE.rows` for each table that it changes. hotrow's writer seals a
// delta with metadata that gives its digest and its place in the log. docs/formats.md describes
// that. The functions are thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tables/formats/manifest.h"
#include "tables/id_map.h"
#include "tables/row_format.h"

namespace hotrow {

// A delta's file, which has been found to be whole.
struct DeltaFile {
  // Reads all of the file. Fails if it is cut short, or is not as it was sealed.
  static absl::StatusOr<DeltaFile> Check(uint64_t number,
                                         const std::shared_ptr<const InputFile>& file,
                                         const std::stop_token& stop);

  bool is_sealed() const { return parent.history != 0; }

  uint64_t number = 0;
  LogPosition parent;  // What it follows. Only a sealed delta gives the history.
  uint64_t digest = 0;
  std::string path;
  FileStamp stamp;
};

// A table that a delta may change, and the format to convert its new rows to.
struct DeltaTarget {
  std::string table;
  RowFormat format;
  // Null for a table that is not served, whose changes are ignored.
  const IdMap* id_map = nullptr;
};

// Some of a delta's changes to one table.
struct DeltaPiece {
  // Returns the new contents of row `rows[i]`.
  std::span<const std::byte> DataOf(size_t i) const {
    const size_t stride = data.size() / rows.size();
    return std::span(data).subspan(i * stride, stride);
  }

  size_t target;                // The table's index among the targets.
  std::vector<int64_t> rows;    // The row numbers.
  std::vector<std::byte> data;  // The new rows, in the target's format.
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

// Converts a delta about a mebibyte at a time, and gives each piece to `use`. No row comes twice:
// if the delta has one twice, the last that can apply counts. What can never apply is left out, so
// this fails only if `use` does, or if the file cannot be read or has changed since its check.
absl::StatusOr<DeltaCounts> ReadDelta(const DeltaFile& delta, std::span<const DeltaTarget> targets,
                                      absl::FunctionRef<absl::Status(const DeltaPiece&)> use);

}  // namespace hotrow
