#include "loadtest/workload/trace.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "loadtest/workload/parsing/bag_parser.h"
#include "loadtest/workload/parsing/columns.h"
#include "loadtest/workload/parsing/delimited.h"
#include "loadtest/workload/parsing/stray_lines.h"

namespace hotrow::loadtest {
namespace {

// How many records are looked at to see what the columns hold.
constexpr size_t kHeadRecords = 1000;

// A number, or a date's digits up to its hour followed by the rest of it, which sorts as text.
using Time = std::pair<long double, std::string_view>;

std::optional<Time> ParseDate(std::string_view field) {
  if (field.size() < 10 || field[4] != '-' || field[7] != '-') return std::nullopt;
  if (field.ends_with("AM") || field.ends_with("PM")) return std::nullopt;
  const auto day = ParseNumber<int>(
      fmt::format("{}{}{}", field.substr(0, 4), field.substr(5, 2), field.substr(8, 2)));
  if (!day) return std::nullopt;
  // Spreadsheets write 9:00, which as text would come after 10:00.
  const std::string_view time = field.substr(std::min<size_t>(11, field.size()));
  const std::string_view hour = time.substr(0, time.find(':') == 1 ? 1 : 2);
  return Time(*day * 100.0L + ParseNumber<int>(hour).value_or(0), time.substr(hour.size()));
}

absl::StatusOr<Time> TimeOf(std::string_view field) {
  // A copy, because for this type libstdc++ 12 reads on past "inf" or "nan" until it finds a NUL.
  const auto number = ParseNumber<long double>(std::string(field));
  if (number && std::isfinite(*number)) return Time(*number, "");
  if (const std::optional<Time> date = ParseDate(field)) return *date;
  return InvalidArgument("the time {} is neither a number nor a date such as 2026-01-31 18:00",
                         Quote(field));
}

// Returns the first records, or fewer if one has a fault, which is found again when it is parsed.
absl::StatusOr<std::vector<Record>> ReadHead(DelimitedReader reader) {
  std::vector<Record> head;
  HOTROW_ASSIGN_OR_RETURN(head.emplace_back(), reader.Next());
  if (head[0].fields.empty()) return AtLine(1, InvalidArgument("the trace is empty"));
  while (head.size() < kHeadRecords) {
    absl::StatusOr<Record> record = reader.Next();
    if (!record.ok() || record->fields.size() != head[0].fields.size()) break;
    head.push_back(*std::move(record));
  }
  return head;
}

// Turns records into samples. An error begins with the line.
class TraceBuilder {
 public:
  TraceBuilder(const TraceColumns& columns, bool wrap_ids, std::string_view separator)
      : columns_(columns), trace_{columns.inputs}, strays_(columns) {
    bags_.reserve(columns.inputs.size());
    for (size_t i = 0; i < columns.inputs.size(); ++i) {
      const size_t column = columns.positions[i];
      bags_.emplace_back(columns.inputs[i],
                         BagParser::Options{column, columns.hex[column], wrap_ids, separator});
    }
  }

  absl::Status Add(const Record& record) {
    HOTROW_RETURN_IF_ERROR(strays_.Add(record));
    for (BagParser& bags : bags_) {
      HOTROW_RETURN_IF_ERROR(bags.Parse(record, trace_.ids));
      trace_.bag_starts.push_back(trace_.ids.size());
    }
    trace_.order.push_back(trace_.order.size());
    if (!columns_.time) return absl::OkStatus();
    const absl::StatusOr<Time> time = TimeOf(record.fields[*columns_.time]);
    if (time.ok()) times_.push_back(*time);
    return AtLine(record.line, time.status());
  }

  absl::StatusOr<Trace> Finish() && {
    for (const BagParser& bags : bags_) {
      HOTROW_ASSIGN_OR_RETURN(trace_.id_types.emplace_back(), bags.Finish());
    }
    HOTROW_RETURN_IF_ERROR(strays_.Finish());
    if (columns_.time)
      std::ranges::stable_sort(trace_.order, {}, [&](size_t i) { return times_[i]; });
    return std::move(trace_);
  }

 private:
  const TraceColumns& columns_;
  Trace trace_;
  StrayLineCheck strays_;
  std::vector<BagParser> bags_;  // One for each input.
  std::vector<Time> times_;
};

absl::Status CheckAgainstFirst(const Record& record, const Record& first, bool is_header) {
  if (record.fields.size() != first.fields.size()) {
    return InvalidArgument("expected {}, as in the first record, got {}",
                           Plural(first.fields.size(), "field"), record.fields.size());
  }
  // Headings such as C1 would pass for hex ids.
  if (is_header && record.fields == first.fields)
    return InvalidArgument("it repeats the header; remove it");
  return absl::OkStatus();
}

absl::StatusOr<Trace> Parse(DelimitedReader reader, const TraceOptions& options,
                            std::span<const ModelInput> model) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<Record> head, ReadHead(reader));
  HOTROW_ASSIGN_OR_RETURN(const TraceColumns columns, FindColumns(head, options, model));
  if (columns.header) HOTROW_RETURN_IF_ERROR(reader.Next().status());
  HOTROW_ASSIGN_OR_RETURN(Record record, reader.Next());
  if (record.fields.empty())
    return AtLine(head[0].line, InvalidArgument("the trace has only a header"));

  TraceBuilder builder(columns, options.wrap_ids, reader.separator());
  while (!record.fields.empty()) {
    HOTROW_RETURN_IF_ERROR(AtLine(record.line, CheckAgainstFirst(record, head[0], columns.header)));
    HOTROW_RETURN_IF_ERROR(builder.Add(record));
    HOTROW_ASSIGN_OR_RETURN(record, reader.Next());
  }
  return std::move(builder).Finish();
}

}  // namespace

absl::StatusOr<Trace> ParseTrace(std::string_view text, const TraceOptions& options,
                                 std::span<const ModelInput> inputs) {
  if (text.find('\0') != std::string_view::npos) {
    return InvalidArgument("{}: it has a NUL byte; a trace must be UTF-8 text, plain or gzipped",
                           options.file);
  }
  absl::StatusOr<Trace> trace = Parse(DelimitedReader(text), options, inputs);
  if (trace.ok()) return trace;
  return ErrorMaker{trace.status().code()}("{}:{}", options.file, Message(trace.status()));
}

}  // namespace hotrow::loadtest
