// An IdMap turns the ids in requests into a table's row numbers. It is immutable and thread-safe.
//
// A keyed table's ids stay keys here, since deltas change which keys it has. They become row
// numbers inside a batch, where their rows are held: see keys/slice_keys.h.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tables/found_table.h"

namespace hotrow {

// In a tensor of keys, this marks a row that has no key. TorchRec uses it for free slots.
inline constexpr int64_t kNoKey = INT64_MAX;

class IdMap {
 public:
  static constexpr int64_t kUnknown = -2;

  // Checks that the table's tensor of ids and its padding id suit its mapping, without reading any
  // data.
  static absl::Status Check(const FoundTable& table);

  // Checks that the tensor has a shape and type that ReadIds() can read.
  static absl::Status CheckIds(const StoredTensor& ids);

  // Returns the bytes that Load() keeps.
  static size_t Estimate(const FoundTable& table);

  static IdType TypeOf(const StoredTensor& ids) {
    return ids.dtype == "U64" ? IdType::kUnsigned : IdType::kSigned;
  }

  // Returns N such that the table knows the ids from 0 to N - 1. This does not apply to a mapping
  // by keys.
  static uint64_t CountIds(const FoundTable& table);

  static absl::StatusOr<std::vector<int64_t>> ReadIds(const StoredTensor& ids, uint64_t first,
                                                      uint64_t count);

  // Reads a tensor of ids in chunks, and calls `use` with each chunk and its first position.
  static absl::Status ReadIds(
      const StoredTensor& ids,
      absl::FunctionRef<absl::Status(uint64_t first, std::span<const int64_t>)> use);

  // The digest of the ids' values, whatever type they are stored as.
  static absl::StatusOr<uint64_t> DigestOfIds(const StoredTensor& ids);

  static absl::StatusOr<IdMap> Load(const FoundTable& table);

  IdMapping mapping() const { return mapping_; }
  bool is_keyed() const { return mapping_ == IdMapping::kKeys; }
  size_t bytes() const { return row_of_id_.size() * sizeof(int64_t); }

  // The keys of a keyed table's first and last rows, which may be kNoKey.
  int64_t first_key() const { return first_key_; }
  int64_t last_key() const { return last_key_; }

  // Returns whether an id in a request is padding, which adds nothing to a sum and is not counted
  // in a mean.
  bool IsPadding(int64_t id, IdType type) const {
    return (id == kPadding && type == IdType::kSigned) || id == padding_id_;
  }

  // Returns the id's row, kUnknown, or kPadding if the id is -1 or was pruned. The table's
  // `padding_id` maps to its row like any other id. The table must not be keyed.
  int64_t RowOf(int64_t id, IdType type = IdType::kSigned) const;

  // Like RowOf(), for the ids of a request. Here a pooled table's `padding_id` gives kPadding too.
  // A keyed table gives KeyOf() for the others.
  std::vector<int64_t> RowsOf(std::span<const int64_t> ids, IdType type) const;

  // An id's bits are its key. The unsigned id that has the bits of -1 is not padding, but no table
  // has it as a key.
  static int64_t KeyOf(int64_t id, IdType type) {
    return id == kPadding && type == IdType::kUnsigned ? kNoKey : id;
  }

  // Calls `visit` for each id that a remap gives a row.
  void ForEach(absl::FunctionRef<void(int64_t id, int64_t row)> visit) const;

 private:
  absl::Status AddRow(int64_t id, int64_t row);

  IdMapping mapping_ = IdMapping::kNone;
  int64_t rows_ = 0;
  std::optional<int64_t> padding_id_;  // Unset for an unpooled table, which gives that id its row.
  int64_t first_key_ = kNoKey;
  int64_t last_key_ = kNoKey;
  std::vector<int64_t> row_of_id_;
};

// Formats an id in decimal, for a message.
std::string FormatId(int64_t id, IdType type);

}  // namespace hotrow
