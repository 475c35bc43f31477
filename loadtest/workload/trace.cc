#include "loadtest/workload/trace.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "loadtest/workload/delimited.h"
#include "loadtest/workload/id_parser.h"

namespace hotrow::loadtest {
namespace {

constexpr std::string_view kIfTitle = " (if this line is a title, remove it)";

using Record = DelimitedReader::Record;

// The characters between ids, so that a bag may be written 1 2, 1|2, "1,2" or "[1, 2]".
constexpr std::string_view kBetweenIds = " |,[]";

bool IsWord(std::string_view field) {
  const size_t first = field.find_first_not_of(kBetweenIds);
  return first != std::string_view::npos && field.find_first_of("0123456789+-.") != first;
}

// "12,345" might be one id or two.
bool MayHaveThousands(std::string_view field) {
  if (field.find(',') > 3 || field.find_first_not_of("0123456789,") != field.npos) return false;
  const std::vector<std::string_view> groups = Split(field, ',');
  return std::all_of(groups.begin() + 1, groups.end(),
                     [](std::string_view group) { return group.size() == 3; });
}

// Returns the input that a heading names, or null. Case is ignored unless there is an exact match.
const ModelInput* InputForHeading(std::string_view heading, std::span<const ModelInput> model) {
  if (const auto exact = FindInput(model, heading); exact.ok()) return &model[*exact];
  const auto found = std::ranges::find(
      model, Lowercase(heading), [](const ModelInput& input) { return Lowercase(input.name); });
  return found == model.end() ? nullptr : &*found;
}

// Works out which column holds each input, from the options and the first record.
class Columns {
 public:
  static absl::StatusOr<Columns> Find(const Record& first, const TraceOptions& options,
                                      std::span<const ModelInput> model) {
    Columns columns;
    if (!options.time_column.empty()) {
      HOTROW_ASSIGN_OR_RETURN(columns.time, columns.Locate(first, options.time_column));
    }
    for (const std::string_view pair : options.columns) {
      const size_t equals = pair.find('=');
      HOTROW_ASSIGN_OR_RETURN(const size_t input, FindInput(model, pair.substr(0, equals)));
      const std::string_view column = equals == pair.npos ? pair : pair.substr(equals + 1);
      HOTROW_ASSIGN_OR_RETURN(const size_t position, columns.Locate(first, column));
      HOTROW_RETURN_IF_ERROR(columns.Add(model[input], position));
    }
    if (options.columns.empty()) HOTROW_RETURN_IF_ERROR(columns.Guess(first, model));
    columns.header |=
        std::ranges::all_of(columns.positions, [&](size_t i) { return IsWord(first[i]); });
    return columns;
  }

  std::vector<ModelInput> inputs;
  std::vector<size_t> positions;  // Each input's column.
  std::optional<size_t> time;
  bool header = false;

 private:
  absl::Status Add(const ModelInput& input, size_t position) {
    if (FindInput(inputs, input.name).ok()) {
      return InvalidArgument("feature {} has two columns", Quote(input.name));
    }
    inputs.push_back(input);
    positions.push_back(position);
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Locate(const Record& first, std::string_view column) {
    if (const auto number = ParseNumber<size_t>(column)) {
      if (*number >= 1 && *number <= first.size()) return *number - 1;
      return InvalidArgument("there is no column {}; they are 1 to {}", *number, first.size());
    }
    header = true;
    auto found = std::ranges::find(first, column);
    if (found == first.end()) found = std::ranges::find(first, Lowercase(column), Lowercase);
    if (found != first.end()) return found - first.begin();
    return InvalidArgument("no column is headed {}{}; {}", Quote(column), kIfTitle,
                           Suggest(column, first));
  }

  // Takes the columns that are headed by a feature's name or, if there is no header, the first
  // columns in order.
  absl::Status Guess(const Record& first, std::span<const ModelInput> model) {
    header |= IsWord(first[0]) || std::ranges::all_of(first, [](std::string_view field) {
                return field.empty() || IsWord(field);
              });
    for (size_t i = 0; i < first.size(); ++i) {
      if (i == time) continue;
      if (const ModelInput* input = InputForHeading(first[i], model); header && input != nullptr) {
        HOTROW_RETURN_IF_ERROR(Add(*input, i));
      } else if (!header && inputs.size() < model.size()) {
        HOTROW_RETURN_IF_ERROR(Add(model[inputs.size()], i));
      }
    }
    if (!inputs.empty()) return absl::OkStatus();
    return InvalidArgument(
        "no column is headed by a feature's name{}; say which is which, as in --columns {}",
        kIfTitle, ShellWord(model[0].name + "=1"));
  }
};

absl::Status ParseBag(std::string_view field, const ModelInput& input, bool wrap, IdParser& parser,
                      std::vector<int64_t>& ids) {
  if (std::ranges::count(field, '[') != std::ranges::count(field, ']')) {
    return InvalidArgument("feature {}: {} is part of a list, which needs quotes",
                           Quote(input.name), Quote(field));
  }
  if (MayHaveThousands(field)) {
    return InvalidArgument(
        "feature {}: {} may be one id or several; drop the commas, or add brackets",
        Quote(input.name), Quote(field));
  }
  const auto rows = static_cast<int64_t>(input.rows);
  for (size_t begin = 0; (begin = field.find_first_not_of(kBetweenIds)) != field.npos;) {
    std::string_view word = field.substr(begin, field.find_first_of(kBetweenIds, begin) - begin);
    field.remove_prefix(begin + word.size());
    // pandas writes a column that has gaps as floats, which are exact up to 15 digits.
    if (word.ends_with(".0") && word.size() <= 17) word.remove_suffix(2);
    std::optional<int64_t> id = parser.Parse(word);
    if (!id) return InvalidArgument("feature {}: {} is not an id", Quote(input.name), Quote(word));
    const bool is_large = *id < 0 && !word.starts_with('-');
    const bool unknown = !input.keyed && (is_large || *id < kPadding || *id >= rows);
    if (unknown && wrap) {
      id = is_large ? static_cast<uint64_t>(*id) % input.rows : (*id % rows + rows) % rows;
    } else if (unknown && input.refuses_unknown_ids) {
      return InvalidArgument("feature {}: id {} is outside its {}; --wrap-ids would fold it in",
                             Quote(input.name), word, Plural(input.rows, "row"));
    }
    ids.push_back(*id);
  }
  // Signed and unsigned ids may be mixed if they are keys, which are compared by their bits, or if
  // they have been wrapped into the table's range.
  if (input.keyed ? !input.modulo : wrap) return absl::OkStatus();
  return WithContext("feature " + Quote(input.name), parser.CheckOneType());
}

absl::Status CheckLength(const ModelInput& input, size_t length) {
  if (input.bag_length <= 0 || std::cmp_less_equal(length, input.bag_length))
    return absl::OkStatus();
  return InvalidArgument("feature {}: a bag has {} ids, but the model takes {}", Quote(input.name),
                         length, input.bag_length);
}

// Numbers sort by their values, and dates that begin with the year as text.
using Time = std::pair<long double, std::string_view>;

absl::StatusOr<Time> TimeOf(std::string_view field) {
  // A copy, because for this type libstdc++ 12 reads on past "inf" or "nan" until it finds a NUL.
  const auto number = ParseNumber<long double>(std::string(field));
  if (number && std::isfinite(*number)) return Time(*number, "");
  if (field.size() >= 10 && field[4] == '-' && field[7] == '-' &&
      ParseNumber<int>(field.substr(0, 4)))
    return Time(0, field);
  return InvalidArgument("the time {} is neither a number nor a date such as 2026-01-31",
                         Quote(field));
}

absl::StatusOr<Trace> Parse(DelimitedReader& reader, const TraceOptions& options,
                            std::span<const ModelInput> model) {
  HOTROW_ASSIGN_OR_RETURN(Record record, reader.Next());
  if (record.empty()) return InvalidArgument("the trace is empty");
  HOTROW_ASSIGN_OR_RETURN(const Columns columns, Columns::Find(record, options, model));
  const size_t fields = record.size();
  if (columns.header) {
    HOTROW_ASSIGN_OR_RETURN(record, reader.Next());
    if (record.empty()) return InvalidArgument("the trace has only a header");
  }

  Trace trace{columns.inputs};
  std::vector<IdParser> parsers(trace.inputs.size());
  std::vector<Time> times;
  while (!record.empty()) {
    if (record.size() != fields) {
      return InvalidArgument("expected {}, as in the first record, got {}", Plural(fields, "field"),
                             record.size());
    }
    for (size_t i = 0; i < trace.inputs.size(); ++i) {
      HOTROW_RETURN_IF_ERROR(ParseBag(record[columns.positions[i]], trace.inputs[i],
                                      options.wrap_ids, parsers[i], trace.ids));
      HOTROW_RETURN_IF_ERROR(
          CheckLength(trace.inputs[i], trace.ids.size() - trace.bag_starts.back()));
      trace.bag_starts.push_back(trace.ids.size());
    }
    trace.order.push_back(trace.order.size());
    if (columns.time) {
      HOTROW_ASSIGN_OR_RETURN(times.emplace_back(), TimeOf(record[*columns.time]));
    }
    HOTROW_ASSIGN_OR_RETURN(record, reader.Next());
  }
  for (const IdParser& parser : parsers) trace.id_types.push_back(parser.type());
  if (columns.time) std::ranges::stable_sort(trace.order, {}, [&](size_t i) { return times[i]; });
  return trace;
}

}  // namespace

absl::StatusOr<Trace> ParseTrace(std::string_view text, const TraceOptions& options,
                                 std::span<const ModelInput> inputs) {
  if (text.find('\0') != std::string_view::npos) {
    return InvalidArgument("{}: a trace must be uncompressed UTF-8 text", options.file);
  }
  DelimitedReader reader(text);
  absl::StatusOr<Trace> trace = Parse(reader, options, inputs);
  return WithContext(fmt::format("{}:{}", options.file, std::max<size_t>(reader.line(), 1)),
                     std::move(trace));
}

}  // namespace hotrow::loadtest
