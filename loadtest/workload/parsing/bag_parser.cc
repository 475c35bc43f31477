#include "loadtest/workload/parsing/bag_parser.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "loadtest/workload/parsing/field.h"

namespace hotrow::loadtest {
namespace {

// "12,345" might be one id or two.
bool MayHaveThousands(std::string_view field) {
  if (field.find(',') > 3 || field.find_first_not_of("0123456789,") != field.npos) return false;
  const std::vector<std::string_view> groups = Split(field, ',');
  return std::all_of(groups.begin() + 1, groups.end(),
                     [](std::string_view group) { return group.size() == 3; });
}

// pandas writes a column that has gaps as floats, which are exact up to 15 digits.
std::string_view WithoutPointZero(std::string_view word) {
  if (!word.ends_with(".0") || word.size() > 17) return word;
  const std::string_view whole = word.substr(0, word.size() - 2);
  return ParseNumber<int64_t>(whole) ? whole : word;
}

}  // namespace

absl::Status BagParser::Parse(const Record& record, std::vector<int64_t>& ids) {
  return InColumn(record.line, ParseBag(record.At(options_.column), ids));
}

absl::StatusOr<IdType> BagParser::Finish() const {
  if (first_decimal_comma_.text.empty() || has_comma_list_) return numbers_.type();
  return InColumn(first_decimal_comma_.line,
                  InvalidArgument("{} may be one number with a decimal comma, or two ids; write "
                                  "whole numbers, and put a space or | between ids",
                                  Quote(first_decimal_comma_.text)));
}

absl::Status BagParser::ParseBag(Cell cell, std::vector<int64_t>& ids) {
  if (std::ranges::count(cell.text, '[') != std::ranges::count(cell.text, ']'))
    return InvalidArgument("{} is part of a list, which needs quotes", Quote(cell.text));
  HOTROW_RETURN_IF_ERROR(CheckCommas(cell));
  int64_t length = 0;
  for (std::string_view word; !(word = TakeWord(cell.text)).empty(); ++length) {
    HOTROW_ASSIGN_OR_RETURN(ids.emplace_back(), ParseId(WithoutPointZero(word)));
  }
  if (input_.bag_length > 0 && length > input_.bag_length)
    return InvalidArgument("a bag has {} ids, but the model takes {}", length, input_.bag_length);
  // Signed and unsigned ids may be mixed if they are keys, which are compared by their bits, or if
  // they have been wrapped into the table's range.
  if (input_.keyed ? !input_.modulo : options_.wrap_ids) return absl::OkStatus();
  return numbers_.CheckOneType();
}

absl::Status BagParser::CheckCommas(Cell cell) {
  const size_t comma = cell.text.find(',');
  if (comma == std::string_view::npos || cell.text.starts_with('[')) return absl::OkStatus();
  if (MayHaveThousands(cell.text)) {
    return InvalidArgument("{} may be one id or several; drop the commas, or add brackets",
                           Quote(cell.text));
  }
  // Programs that write decimal commas seldom separate fields with commas too. In such a file, only
  // what would be a whole number is in doubt.
  const bool is_whole = cell.text.find_first_not_of('0', comma + 1) == std::string_view::npos;
  const std::string_view last_group = cell.text.substr(cell.text.rfind(' ', comma) + 1);  // 1 234,0
  if (!MayHaveDecimalComma(last_group) || (options_.separator == "," && !is_whole)) {
    has_comma_list_ = true;
  } else if (first_decimal_comma_.text.empty()) {
    first_decimal_comma_ = cell;
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> BagParser::ParseId(std::string_view word) {
  const std::optional<int64_t> id = options_.hex ? numbers_.ParseHex(word) : numbers_.Parse(word);
  if (!id && options_.hex)
    return InvalidArgument("{} is not a hex id of up to 64 bits", Quote(word));
  if (!id && NeedsHex(word)) {
    return InvalidArgument("{} is not a decimal id; if its column is hex, pass --hex {}",
                           Quote(word), options_.column + 1);
  }
  if (!id) return InvalidArgument("{} is not an id", Quote(word));

  const auto rows = static_cast<int64_t>(input_.rows);
  const bool is_large = *id < 0 && !word.starts_with('-');
  if (input_.keyed || (!is_large && *id >= kPadding && *id < rows)) return *id;
  if (options_.wrap_ids) {
    if (is_large) return static_cast<int64_t>(static_cast<uint64_t>(*id) % input_.rows);
    return *id % rows + (*id % rows < 0 ? rows : 0);
  }
  if (!input_.refuses_unknown_ids) return *id;
  return InvalidArgument("id {} is outside its {}; --wrap-ids would fold it in", word,
                         Plural(input_.rows, "row"));
}

absl::Status BagParser::InColumn(size_t line, const absl::Status& fault) const {
  if (fault.ok()) return fault;
  return AtLine(line, WithContext("feature " + Quote(input_.name), fault));
}

}  // namespace hotrow::loadtest
