// How a table is served. A config may say, and so may a packed checkpoint.

#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace hotrow {

enum class Pooling : uint8_t { kSum, kMean, kNone };
constexpr auto NamesOf(Pooling) { return std::array{"sum", "mean", "none"}; }

// What a table does about a request's weights.
enum class Weights : uint8_t { kOptional, kRequired, kIgnored };
constexpr auto NamesOf(Weights) { return std::array{"optional", "required", "ignored"}; }

// What stands in for an id that is outside the table.
enum class UnknownIds : uint8_t { kError, kZero, kFirstRow, kLastRow };
constexpr auto NamesOf(UnknownIds) { return std::array{"error", "zero", "first_row", "last_row"}; }

// Where a backend keeps a table. The slow tier is host memory for a GPU, and the file for a CPU.
enum class Placement : uint8_t {
  kResident,  // In the device's own memory.
  kMapped,    // In the slow tier.
  kCached,    // In the slow tier, with the hot rows in the device's own memory too.
};
constexpr auto NamesOf(Placement) { return std::array{"resident", "mapped", "cached"}; }

struct TableSettings {
  std::vector<std::string> features;  // Empty: the table's name.
  Pooling pooling = Pooling::kSum;
  Weights weights = Weights::kOptional;
  UnknownIds unknown_ids = UnknownIds::kError;
  Placement placement = Placement::kResident;
};

}  // namespace hotrow
