// The keys that a keyed table has once some deltas are folded in, and the row of each. Not
// thread-safe.
//
// The table's first and last rows stay first and last, since unknown ids may get them. They are
// zeros, with no key, if their keys were deleted. Between them come the other keys that are left,
// in their old order, and then the new keys in rising order. No other deleted or keyless row is
// kept.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tables/formats/delta_reader.h"
#include "tables/table_source.h"

namespace hotrow {

class FoldedKeys {
 public:
  explicit FoldedKeys(const IdMap& id_map)
      : first_key_(id_map.first_key()), last_key_(id_map.last_key()) {}

  // Call this for every piece of the table's deltas, in order, and then Arrange().
  void Note(const DeltaPiece& piece);

  // Returns a source with a row for each of keys(). Those that the deltas change are still to be
  // overwritten, by giving the same pieces to Write().
  absl::StatusOr<TableSource> Arrange(const TableSource& table);

  std::span<const int64_t> keys() const { return keys_; }

  using RowWriter = absl::FunctionRef<absl::Status(int64_t row, std::span<const std::byte>)>;
  absl::Status Write(const DeltaPiece& piece, RowWriter write) const;

 private:
  static constexpr int64_t kDeleted = -1;
  static constexpr int64_t kUnplaced = -2;

  // The key that the first or last row is left with, if it had `key_before`.
  int64_t KeyOfEnd(int64_t end_key, int64_t key_before) const;

  const int64_t first_key_;
  const int64_t last_key_;
  absl::flat_hash_map<int64_t, int64_t> changed_;  // Each key's new row, or one of the above.
  std::vector<int64_t> keys_;
  std::vector<std::byte> zeros_;  // One row.
};

}  // namespace hotrow
