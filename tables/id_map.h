// Turns the ids that requests carry into a table's row numbers. Immutable and thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tables/found_table.h"

namespace hotrow {

// In a tensor of keys, a row that has none. TorchRec marks its free slots so.
inline constexpr int64_t kNoKey = INT64_MAX;

class IdMap {
 public:
  static constexpr int64_t kUnknown = -2;

  // Fails unless the table's tensor of ids and its padding id suit its mapping. It reads nothing.
  static absl::Status Check(const FoundTable& table);

  // Fails unless ReadIds() can read it.
  static absl::Status CheckIds(const StoredTensor& ids);

  // An upper bound on the memory that Load() keeps.
  static size_t Estimate(const FoundTable& table);

  static IdType TypeOf(const StoredTensor& ids) {
    return ids.dtype == "U64" ? IdType::kUnsigned : IdType::kSigned;
  }

  // The ids from 0 to this less one are known, unless the mapping is by keys.
  static uint64_t CountIds(const FoundTable& table);

  // Reads a tensor of ids, a run at a time.
  static absl::Status ReadIds(
      const StoredTensor& ids,
      absl::FunctionRef<absl::Status(uint64_t first, std::span<const int64_t>)> use);

  static absl::StatusOr<IdMap> Load(const FoundTable& table);

  IdMapping mapping() const { return mapping_; }
  uint32_t checksum() const { return checksum_; }
  size_t bytes() const { return bytes_; }

  // Whether an id in a request is no id at all: it adds nothing, and a mean does not count it.
  bool IsPadding(int64_t id, IdType type) const {
    return (id == kPadding && type == IdType::kSigned) || id == padding_id_;
  }

  // A row, kUnknown, or kPadding if the id is -1 or was pruned. The padding id has its row.
  int64_t RowOf(int64_t id, IdType type = IdType::kSigned) const;

  // The same for a request's ids, where the padding id is padding too.
  std::vector<int64_t> RowsOf(std::span<const int64_t> ids, IdType type) const;

  // For a mapping that has a tensor: each id that has a row, in no order.
  void ForEach(absl::FunctionRef<void(int64_t id, int64_t row)> visit) const;

 private:
  absl::Status AddKey(int64_t row, int64_t key);
  absl::Status AddRow(int64_t id, int64_t row);

  IdMapping mapping_ = IdMapping::kNone;
  int64_t rows_ = 0;
  std::optional<int64_t> padding_id_;  // Unset for an unpooled table, which gives that id its row.
  uint32_t checksum_ = 0;
  size_t bytes_ = 0;
  absl::flat_hash_map<int64_t, int64_t> row_of_key_;
  std::vector<int64_t> row_of_id_;
};

// In decimal, for a message.
std::string FormatId(int64_t id, IdType type);

}  // namespace hotrow
