#include "base/units.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/status.h"
#include "base/text.h"

namespace hotrow {
namespace {

struct Unit {
  std::string_view name;
  double value;
};

constexpr auto kBinarySizes = std::to_array<Unit>(
    {{"B", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}});
constexpr auto kDecimalSizes =
    std::to_array<Unit>({{"", 1}, {"kB", 1e3}, {"MB", 1e6}, {"GB", 1e9}, {"TB", 1e12}});
constexpr auto kDurations = std::to_array<Unit>(
    {{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"m", 60e9}, {"h", 3600e9}});

// Far beyond any real setting (36 years, or an exbibyte), and safe to add to a clock or a size.
constexpr double kLargest = 0x1p60;

std::optional<int64_t> ParseQuantity(std::string_view text, std::span<const Unit> units) {
  text = Trim(text);
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::optional<double> number = ParseNumber<double>(text.substr(0, digits));
  const std::string suffix = Lowercase(Trim(text.substr(digits)));
  for (const Unit& unit : units) {
    if (number && suffix == Lowercase(unit.name) && *number * unit.value <= kLargest) {
      return std::llround(*number * unit.value);
    }
  }
  return std::nullopt;
}

std::string FormatQuantity(double value, std::span<const Unit> units) {
  size_t i = 0;
  while (i + 1 < units.size() && value >= units[i + 1].value) ++i;
  value /= units[i].value;
  int decimals = 0;
  if (i > 0 && value < 100) decimals = value < 10 ? 2 : 1;
  return fmt::format("{:.{}f} {}", value, decimals, units[i].name);
}

}  // namespace

absl::StatusOr<size_t> ParseSize(std::string_view text) {
  if (const auto bytes = ParseQuantity(text, kBinarySizes)) return *bytes;
  if (const auto bytes = ParseQuantity(text, kDecimalSizes)) return *bytes;
  return InvalidArgument("{} is not a size, such as 4096, 256MiB or 2GB", Quote(text));
}

absl::StatusOr<Duration> ParseDuration(std::string_view text) {
  if (Trim(text) == "0") return Duration::zero();
  if (const auto nanoseconds = ParseQuantity(text, kDurations)) return Duration(*nanoseconds);
  return InvalidArgument("{} is not a duration, such as 200us, 50ms or 10s", Quote(text));
}

std::string FormatSize(size_t bytes) {
  return FormatQuantity(static_cast<double>(bytes), kBinarySizes);
}

std::string FormatDuration(Duration duration) {
  return FormatQuantity(static_cast<double>(duration.count()), std::span(kDurations).first(4));
}

}  // namespace hotrow
