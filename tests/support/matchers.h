// Assertions on absl::Status and absl::StatusOr.

#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "base/status.h"
#include "gmock/gmock.h"

namespace hotrow::test {

using Code = absl::StatusCode;

// Matches an error with this code whose message holds every one of `parts`.
template <typename... Parts>
testing::Matcher<absl::Status> IsError(Code code, const Parts&... parts) {
  return testing::AllOf(
      testing::Property(&absl::Status::code, code),
      testing::ResultOf([](const absl::Status& status) { return std::string(Message(status)); },
                        testing::AllOf(testing::HasSubstr(""), testing::HasSubstr(parts)...)));
}

// For steps that a test depends on: an error throws, which fails the test there and then.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

}  // namespace hotrow::test
