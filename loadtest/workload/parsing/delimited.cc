#include "loadtest/workload/parsing/delimited.h"

#include <algorithm>
#include <string>

#include "base/status.h"
#include "base/text.h"
#include "loadtest/workload/parsing/field.h"

namespace hotrow::loadtest {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool EndsLine(char c) { return c == '\n' || c == '\r'; }

// Returns the first record that is not blank, without its quoted parts.
std::string FirstRecordUnquoted(std::string_view text) {
  std::string record;
  bool quoted = false;
  for (const char c : text.substr(std::min(text.find_first_not_of("\r\n "), text.size()))) {
    if (c == '"') quoted = !quoted;
    if (!quoted && EndsLine(c)) break;
    if (!quoted) record += c;
  }
  return record;
}

std::string_view SeparatorOf(std::string_view record) {
  const auto has_no_other_comma = [](std::string_view field) {
    return field.find(',') == std::string_view::npos || MayHaveDecimalComma(Trim(field));
  };
  const auto has = [&](std::string_view part) { return record.find(part) != record.npos; };
  if (has("::")) return "::";
  if (has("\t")) return "\t";
  if (!has(";")) return ",";
  const bool semicolons_lead = record.find(';') < record.find(',') &&
                               std::ranges::count(record, ';') > std::ranges::count(record, ',');
  return semicolons_lead || std::ranges::all_of(Split(record, ';'), has_no_other_comma) ? ";" : ",";
}

// Logs that quote nothing may have a field that begins with a quote, and a later one with another.
bool RunsOverRecords(std::string_view quoted_field, std::string_view separator) {
  if (std::ranges::none_of(quoted_field, EndsLine)) return false;
  const bool is_in_prose = separator == "," || separator == ";";
  return !quoted_field.ends_with('"') ||
         (!is_in_prose && quoted_field.find(separator) != std::string_view::npos);
}

}  // namespace

absl::Status AtLine(size_t line, const absl::Status& status) {
  return status.ok() ? status : WithContext(std::to_string(line), status);
}

DelimitedReader::DelimitedReader(std::string_view text) : rest_(text) {
  if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
  separator_ = SeparatorOf(FirstRecordUnquoted(rest_));
}

absl::StatusOr<Record> DelimitedReader::Next() {
  Record record;
  while (record.fields.empty() && !rest_.empty()) {
    record.line = next_line_;
    for (bool more = true; more;) {
      HOTROW_ASSIGN_OR_RETURN(more, ReadField(record));
    }
    if (std::ranges::all_of(record.fields, &std::string_view::empty)) record.fields.clear();
  }
  return record;
}

absl::StatusOr<bool> DelimitedReader::ReadField(Record& record) {
  size_t end = 0;
  bool quoted = false;
  const bool may_quote =
      rest_.substr(std::min(rest_.find_first_not_of(' '), rest_.size())).starts_with('"');
  for (; end < rest_.size(); ++end) {
    if (may_quote && rest_[end] == '"') quoted = !quoted;
    if (!quoted && (EndsLine(rest_[end]) || rest_.substr(end).starts_with(separator_))) break;
  }
  std::string_view field = Trim(rest_.substr(0, end));
  if (quoted || (may_quote && RunsOverRecords(field, separator_)))
    return AtLine(record.line, InvalidArgument("a quote is never closed in its field"));
  if (may_quote && field.ends_with('"')) field = Trim(field.substr(1, field.size() - 2));
  record.fields.push_back(field);
  Consume(end);

  const bool more = rest_.starts_with(separator_);
  const size_t line_ending = rest_.starts_with("\r\n") ? 2 : 1;
  Consume(more ? separator_.size() : std::min(line_ending, rest_.size()));
  return more;
}

void DelimitedReader::Consume(size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) {
    if (EndsLine(rest_[i]) && !rest_.substr(i).starts_with("\r\n")) ++next_line_;
  }
  rest_.remove_prefix(bytes);
}

}  // namespace hotrow::loadtest
