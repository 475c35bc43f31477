#include "loadtest/workload/parsing/column_list.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"

namespace hotrow::loadtest {
namespace {

absl::StatusOr<ColumnRange> LocateColumn(std::string_view column,
                                         std::span<const std::string_view> first_record) {
  if (const auto number = ParseNumber<size_t>(column)) {
    if (*number >= 1 && *number <= first_record.size())
      return ColumnRange{*number - 1, *number - 1};
    return InvalidArgument("there is no column {}; they are 1 to {}{}", *number,
                           first_record.size(), first_record.size() == 1 ? kIfTitle : "");
  }
  auto found = std::ranges::find(first_record, column);
  if (found == first_record.end())
    found = std::ranges::find(first_record, Lowercase(column), Lowercase);
  if (found == first_record.end() || column.empty()) {
    return InvalidArgument("no column is headed {}{}; {}", Quote(column), kIfTitle,
                           Suggest(column, first_record));
  }
  const auto position = static_cast<size_t>(found - first_record.begin());
  return ColumnRange{position, position, /*by_heading=*/true};
}

}  // namespace

absl::StatusOr<ColumnRange> LocateColumns(std::string_view entry,
                                          std::span<const std::string_view> first_record) {
  absl::StatusOr<ColumnRange> whole = LocateColumn(entry, first_record);
  if (whole.ok()) return whole;
  // A heading may have hyphens of its own, so each is tried.
  for (size_t hyphen = entry.find('-'); hyphen != entry.npos;
       hyphen = entry.find('-', hyphen + 1)) {
    const std::string_view start = entry.substr(0, hyphen);
    const auto from = LocateColumn(start, first_record);
    if (!from.ok() && ParseNumber<size_t>(start)) return from.status();
    if (!from.ok()) continue;
    HOTROW_ASSIGN_OR_RETURN(const ColumnRange to,
                            LocateColumn(entry.substr(hyphen + 1), first_record));
    if (to.last < from->first) return InvalidArgument("the range {} runs backwards", Quote(entry));
    return ColumnRange{from->first, to.last, from->by_heading || to.by_heading};
  }
  return whole;
}

std::string FormatColumns(std::span<const size_t> positions) {
  std::string list;
  for (size_t i = 0; i < positions.size(); ++i) {
    const size_t start = i;
    while (i + 1 < positions.size() && positions[i + 1] == positions[i] + 1) ++i;
    list += fmt::format("{}{}", list.empty() ? "" : ",", positions[start] + 1);
    if (i > start) list += fmt::format("-{}", positions[i] + 1);
  }
  return list;
}

}  // namespace hotrow::loadtest
