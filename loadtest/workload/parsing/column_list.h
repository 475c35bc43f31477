// Reads and writes the lists of columns that flags take, such as `3,15-40` and `user,C1-C26`. In a
// list columns count from 1, and in the results positions count from 0. Thread-safe.

#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace hotrow::loadtest {

// Ends a message about a first record that is not what the flags or the model expect.
inline constexpr std::string_view kIfTitle = " (if this line is a title, remove it)";

struct ColumnRange {
  size_t first = 0;
  size_t last = 0;
  bool by_heading = false;  // Whether an end was named by a field of the first record.
};

// Finds the columns that one entry of a list names: a number, a heading, or two of those with a
// hyphen between them. `first_record` has the headings, if there are any.
absl::StatusOr<ColumnRange> LocateColumns(std::string_view entry,
                                          std::span<const std::string_view> first_record);

// Writes rising positions as a list of numbers and ranges.
std::string FormatColumns(std::span<const size_t> positions);

}  // namespace hotrow::loadtest
