// The settings that say how a table is served. They come from a config, from flags, or from a
// packed checkpoint. docs/configuration.md explains each of them.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace hotrow {

// The id, or row number, that means padding. It adds nothing to a sum, and is gathered as zeros.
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

// What a table does about an id that is outside it.
enum class UnknownIds : uint8_t { kError, kZero, kFirstRow, kLastRow };
constexpr auto NamesOf(UnknownIds) { return std::array{"error", "zero", "first_row", "last_row"}; }

// The row that is looked up for an unknown id, in a table that has `rows` rows.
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
  kModulo,  // The row is the id modulo the number of rows, and is never negative.
  kKeys,    // A tensor holds the id of each row.
  kRemap,   // A tensor holds the row of each id, or -1 if the id was pruned.
};
constexpr auto NamesOf(IdMapping) { return std::array{"none", "modulo", "keys", "remap"}; }
constexpr bool NeedsTensor(IdMapping mapping) { return mapping >= IdMapping::kKeys; }

// How to read the 64 bits of an id.
enum class IdType : uint8_t { kSigned, kUnsigned };

inline constexpr double kMaxExpectedIds = 1e9;

// The one list of a table's settings. Use it as TableSettings or as StatedSettings.
template <template <typename> typename Setting>
struct BasicTableSettings {
  bool operator==(const BasicTableSettings&) const = default;

  std::vector<std::string> features;  // The inputs that it looks up. Empty means the table's name.
  Setting<Pooling> pooling{};
  Setting<Weights> weights{};
  Setting<UnknownIds> unknown_ids{};
  Setting<Placement> placement{};
  Setting<Sharding> sharding{};
  std::optional<double> expected_ids;  // Ids per sample. Unset means one for each feature.
  Setting<IdMapping> id_map{};
  std::optional<int64_t> padding_id;  // PyTorch's padding_idx, which is never negative.
};

// The settings that a table is served with. Each enum's default is its first value.
using TableSettings = BasicTableSettings<std::type_identity_t>;

// The settings that a config or a flag states. The others are unset.
using StatedSettings = BasicTableSettings<std::optional>;

inline TableSettings WithOverrides(const TableSettings& base, const StatedSettings& stated) {
  return {stated.features.empty() ? base.features : stated.features,
          stated.pooling.value_or(base.pooling),
          stated.weights.value_or(base.weights),
          stated.unknown_ids.value_or(base.unknown_ids),
          stated.placement.value_or(base.placement),
          stated.sharding.value_or(base.sharding),
          stated.expected_ids ? stated.expected_ids : base.expected_ids,
          stated.id_map.value_or(base.id_map),
          stated.padding_id ? stated.padding_id : base.padding_id};
}

}  // namespace hotrow
