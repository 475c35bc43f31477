// Making and passing on absl::Status. Messages are formatted by fmt, because the packaged Abseil's
// string_view does not convert from the standard one.

#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "fmt/format.h"

namespace hotrow {

// `InvalidArgument("row {} is too wide", row)` makes a status with that code and message.
struct ErrorMaker {
  template <typename... Args>
  absl::Status operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return {code, fmt::format(format, std::forward<Args>(args)...)};
  }

  absl::StatusCode code;
};

inline constexpr ErrorMaker Cancelled{absl::StatusCode::kCancelled};
inline constexpr ErrorMaker DataLoss{absl::StatusCode::kDataLoss};
inline constexpr ErrorMaker DeadlineExceeded{absl::StatusCode::kDeadlineExceeded};
inline constexpr ErrorMaker FailedPrecondition{absl::StatusCode::kFailedPrecondition};
inline constexpr ErrorMaker Internal{absl::StatusCode::kInternal};
inline constexpr ErrorMaker InvalidArgument{absl::StatusCode::kInvalidArgument};
inline constexpr ErrorMaker NotFound{absl::StatusCode::kNotFound};
inline constexpr ErrorMaker ResourceExhausted{absl::StatusCode::kResourceExhausted};
inline constexpr ErrorMaker Unavailable{absl::StatusCode::kUnavailable};

// For files that are not all there yet, or not whole yet, as while they are being copied.
inline constexpr ErrorMaker Incomplete{absl::StatusCode::kOutOfRange};
inline bool IsIncomplete(const absl::Status& status) { return absl::IsOutOfRange(status); }

inline std::string_view Message(const absl::Status& status) {
  return {status.message().data(), status.message().size()};
}

// Puts `context` and a colon before an error's message. OK passes through.
inline absl::Status WithContext(std::string_view context, const absl::Status& status) {
  return status.ok() ? status : ErrorMaker{status.code()}("{}: {}", context, Message(status));
}

template <typename T>
absl::StatusOr<T> WithContext(std::string_view context, absl::StatusOr<T> result) {
  if (!result.ok()) return WithContext(context, result.status());
  return result;
}

}  // namespace hotrow

#define HOTROW_RETURN_IF_ERROR(...)                                                              \
  do {                                                                                           \
    if (::absl::Status hotrow_status = (__VA_ARGS__); !hotrow_status.ok()) return hotrow_status; \
  } while (false)

#define HOTROW_ASSIGN_OR_RETURN(target, ...) \
  HOTROW_ASSIGN_OR_RETURN_VIA(HOTROW_JOIN(hotrow_result_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define HOTROW_ASSIGN_OR_RETURN_VIA(result, target, ...) \
  auto result = (__VA_ARGS__);                           \
  if (!result.ok()) return std::move(result).status();   \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define HOTROW_JOIN(a, b) HOTROW_JOIN_EXPANDED(a, b)
#define HOTROW_JOIN_EXPANDED(a, b) a##b
