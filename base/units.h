// Numbers, sizes and durations as people write them.

#pragma once

#include <charconv>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hotrow {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kGiB = 1024 * kMiB;

using Duration = std::chrono::nanoseconds;

inline double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

inline Duration DurationOf(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

// Returns nothing unless all of `text` is a decimal number that fits in T.
template <typename T>
std::optional<T> ParseNumber(std::string_view text) {
  T value{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && stop == text.data() + text.size() ? std::optional(value)
                                                                   : std::nullopt;
}

// Reads "512", "64KiB", "1.5 GB" or Kubernetes' "1Gi" and "2G". Units with an "i" are powers of
// 1024, and the others are powers of 1000.
absl::StatusOr<size_t> ParseSize(std::string_view text);

// Reads "250us", "1.5 s" or "1m30s". Only zero may go without a unit.
absl::StatusOr<Duration> ParseDuration(std::string_view text);

// These print three significant digits: "1.50 GiB", "250 us".
std::string FormatSize(size_t bytes);
std::string FormatDuration(Duration duration);

}  // namespace hotrow
