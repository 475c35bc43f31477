// How a table is served. A config may say, and so may a packed checkpoint.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hotrow {

// In place of an id or a row number: adds nothing to a sum, and gathers as zeros.
inline constexpr int64_t kPadding = -1;

enum class Pooling : uint8_t { kSum, kMean, kNone };
constexpr auto NamesOf(Pooling) { return std::array{"sum", "mean", "none"}; }

// What a table does about a request's weights.
enum class Weights : uint8_t {
  kOptional,
  kRequired,
  kIgnored,
  kUnstated,  // Nobody has said whether its module applied weights, so they are refused.
};
constexpr auto NamesOf(Weights) {
  return std::array{"optional", "required", "ignored", "unstated"};
}

// What stands in for an id that is outside the table.
enum class UnknownIds : uint8_t { kError, kZero, kFirstRow, kLastRow };
constexpr auto NamesOf(UnknownIds) { return std::array{"error", "zero", "first_row", "last_row"}; }

// The row that is looked up in place of an id outside a table of `rows`.
constexpr int64_t RowForUnknownId(UnknownIds policy, uint64_t rows) {
  if (policy == UnknownIds::kFirstRow) return 0;
  return policy == UnknownIds::kLastRow ? static_cast<int64_t>(rows) - 1 : kPadding;
}

// Where a backend keeps a table. The slow tier is host memory for a GPU, and the file for a CPU.
enum class Placement : uint8_t {
  kResident,  // In the device's own memory.
  kMapped,    // In the slow tier.
  kCached,    // In the slow tier, with the hot rows in the device's own memory too.
};
constexpr auto NamesOf(Placement) { return std::array{"resident", "mapped", "cached"}; }

// How a table is spread over shards, and over a shard's devices.
enum class Sharding : uint8_t { kAuto, kTable, kRow, kColumn, kReplicated };
constexpr auto NamesOf(Sharding) {
  return std::array{"auto", "table", "row", "column", "replicated"};
}

// How a request's ids become row numbers.
enum class IdMapping : uint8_t {
  kNone,
  kModulo,  // The id modulo the rows, from 0 even if the id is negative.
  kKeys,    // A tensor has each row's id.
  kRemap,   // A tensor has each id's row, or -1 if it was pruned.
};
constexpr auto NamesOf(IdMapping) { return std::array{"none", "modulo", "keys", "remap"}; }
constexpr bool NeedsTensor(IdMapping mapping) { return mapping >= IdMapping::kKeys; }

// How to read the 64 bits of an id.
enum class IdType : uint8_t { kSigned, kUnsigned };

inline constexpr double kMaxExpectedIds = 1e9;

struct TableSettings {
  bool operator==(const TableSettings&) const = default;

  std::vector<std::string> features;  // Empty: the table's name.
  Pooling pooling = Pooling::kSum;
  Weights weights = Weights::kOptional;
  UnknownIds unknown_ids = UnknownIds::kError;
  Placement placement = Placement::kResident;
  Sharding sharding = Sharding::kAuto;
  std::optional<double> expected_ids;  // In a sample. Unset: one for each feature.
  IdMapping id_map = IdMapping::kNone;
  std::optional<int64_t> padding_id;  // PyTorch's padding_idx. Never negative.
};

}  // namespace hotrow
