// The words that configs and flags use for an enum's values. An enum opts in with a function
// beside it that lists them in order:
//
//   constexpr auto NamesOf(Pooling) { return std::array{"sum", "mean", "none"}; }

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "base/text.h"

namespace hotrow {

template <typename Enum>
concept NamedEnum = requires(Enum value) { NamesOf(value); };

template <NamedEnum Enum>
constexpr std::string_view Name(Enum value) {
  return NamesOf(value)[static_cast<size_t>(value)];
}

// Letter case does not matter.
template <NamedEnum Enum>
absl::StatusOr<Enum> ParseEnum(std::string_view word) {
  constexpr auto kNames = NamesOf(Enum{});
  const std::string lowercase = Lowercase(word);
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (lowercase == kNames[i]) return static_cast<Enum>(i);
  }
  const std::vector<std::string_view> choices(kNames.begin(), kNames.end());
  return InvalidArgument("unknown value {}; {}", Quote(word), Suggest(word, choices));
}

}  // namespace hotrow
