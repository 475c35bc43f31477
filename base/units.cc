#include "base/units.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/time/time.h"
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
// Letter case matters in these, since Kubernetes reads "512m" as half of a byte.
constexpr auto kKubernetesSizes = std::to_array<Unit>({{"Ki", 0x1p10},
                                                       {"Mi", 0x1p20},
                                                       {"Gi", 0x1p30},
                                                       {"Ti", 0x1p40},
                                                       {"k", 1e3},
                                                       {"M", 1e6},
                                                       {"G", 1e9},
                                                       {"T", 1e12}});
constexpr auto kDurations = std::to_array<Unit>({{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}});

// Far beyond any real setting (36 years, or an exbibyte), and safe to add to a clock or a size.
constexpr int64_t kLargest = int64_t{1} << 60;

std::optional<double> BytesIn(std::string_view suffix) {
  for (const Unit& unit : kKubernetesSizes) {
    if (suffix == unit.name) return unit.value;
  }
  for (const auto& units : {kBinarySizes, kDecimalSizes}) {
    for (const Unit& unit : units) {
      if (Lowercase(suffix) == Lowercase(unit.name)) return unit.value;
    }
  }
  return std::nullopt;
}

// "1m 30 s" becomes "1m30s", but "1 5s" keeps its space, and so stays invalid.
std::string RemoveSpacesAroundUnits(std::string_view text) {
  std::string joined;
  for (const std::string_view word : Split(text, ' ')) {
    if (word.empty()) continue;
    if (!joined.empty() && absl::ascii_isalpha(joined.back()) == absl::ascii_isalpha(word[0]))
      joined += ' ';
    joined += word;
  }
  return joined;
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
  const std::string_view size = Trim(text);
  const size_t digits = std::min(size.find_first_not_of("0123456789."), size.size());
  const std::optional<double> number = ParseNumber<double>(size.substr(0, digits));
  const std::optional<double> unit = BytesIn(Trim(size.substr(digits)));
  if (number && unit && *number * *unit <= kLargest) return std::llround(*number * *unit);
  return InvalidArgument("{} is not a size, such as 4096, 256MiB, 1Gi or 2GB", Quote(text));
}

absl::StatusOr<Duration> ParseDuration(std::string_view text) {
  absl::Duration duration;
  if (absl::ParseDuration(RemoveSpacesAroundUnits(Lowercase(Trim(text))), &duration) &&
      duration >= absl::ZeroDuration() && duration <= absl::Nanoseconds(kLargest))
    return absl::ToChronoNanoseconds(duration);
  return InvalidArgument("{} is not a duration, such as 200us, 50ms or 1m30s", Quote(text));
}

std::string FormatSize(size_t bytes) {
  return FormatQuantity(static_cast<double>(bytes), kBinarySizes);
}

std::string FormatDuration(Duration duration) {
  return FormatQuantity(static_cast<double>(duration.count()), kDurations);
}

}  // namespace hotrow
