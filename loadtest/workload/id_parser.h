// Parses one feature's ids from text, and works out their type: they are unsigned if any is 2^63 or
// more. An IdParser is not thread-safe.

#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>
#include <system_error>

#include "base/status.h"
#include "base/units.h"
#include "tables/table_settings.h"

namespace hotrow::loadtest {

class IdParser {
 public:
  // Returns the id's 64 bits, or nothing if `word` is not an integer that fits in 64 bits.
  std::optional<int64_t> Parse(std::string_view word) {
    if (const auto id = ParseNumber<int64_t>(word)) {
      has_negative_ |= *id < 0;
      return id;
    }
    const auto large = ParseNumber<uint64_t>(word);
    has_large_ |= large.has_value();
    return large ? std::optional(static_cast<int64_t>(*large)) : std::nullopt;
  }

  // The same for hex digits, which may follow 0x. They have no sign, but -1 is still padding.
  std::optional<int64_t> ParseHex(std::string_view word) {
    if (word == "-1") return Parse(word);
    if (word.starts_with("0x") || word.starts_with("0X")) word.remove_prefix(2);
    uint64_t bits = 0;
    const auto [stop, error] = std::from_chars(word.data(), word.data() + word.size(), bits, 16);
    if (error != std::errc() || stop != word.data() + word.size()) return std::nullopt;
    has_large_ |= bits > INT64_MAX;
    return static_cast<int64_t>(bits);
  }

  IdType type() const { return has_large_ && !has_negative_ ? IdType::kUnsigned : IdType::kSigned; }

  // Fails if the ids so far fit neither int64 nor uint64.
  absl::Status CheckOneType() const {
    if (!has_large_ || !has_negative_) return absl::OkStatus();
    return InvalidArgument(
        "it has both a negative id and one of 2^63 or more, which fit no one type; leave the "
        "padding out");
  }

 private:
  bool has_negative_ = false;
  bool has_large_ = false;
};

}  // namespace hotrow::loadtest
