#include "config/yaml_events.h"

#include <yaml.h>

#include <algorithm>
#include <memory>
#include <new>
#include <optional>
#include <string>

#include "base/status.h"
#include "base/text.h"
#include "config/yaml_spelling.h"

namespace hotrow::yaml {
namespace {

// Programs that write YAML, Helm among them, wrap a value only once it has passed this column. They
// seldom put it in brackets.
constexpr size_t kWrapColumn = 80;

bool Has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Finds lines by their numbers, which must never go down.
class LineFinder {
 public:
  explicit LineFinder(std::string_view text) : rest_(text) {}

  std::string Line(size_t number) {
    for (; number_ < number; ++number_)
      rest_.remove_prefix(std::min(First().size() + 1, rest_.size()));
    std::string line(First());
    std::erase(line, '\0');  // So that ASCII can be found in UTF-16 too.
    return line;
  }

 private:
  std::string_view First() const { return rest_.substr(0, rest_.find('\n')); }

  std::string_view rest_;
  size_t number_ = 1;
};

// What breaks YAML and is easy to overlook. The last case up to the error's line is the likeliest.
std::string LikelyCause(std::string_view text, size_t error_line) {
  std::string cause;
  LineFinder lines(text);
  for (size_t number = 1; number <= error_line; ++number) {
    const std::string line = lines.Line(number);
    if (Has(line.substr(0, line.find_first_not_of(" \t")), "\t")) {
      cause = fmt::format("; line {} is indented with a tab, where YAML needs spaces", number);
    } else if (Has(line, "\u00a0")) {
      cause = fmt::format("; line {} has a non-breaking space", number);
    } else if (line.starts_with("```") && cause.empty()) {
      cause = fmt::format("; line {} is Markdown's fence around code", number);
    }
  }
  return cause;
}

// libyaml compares each directive with all those before it.
absl::Status CheckDirectives(std::string_view text, std::string_view file) {
  constexpr size_t kMaxDirectives = 64;
  size_t position = 0;
  for (size_t i = 0; i < kMaxDirectives; ++i) {
    position = text.find("\n%", position + 1);
    if (position == std::string_view::npos) return absl::OkStatus();
  }
  return InvalidArgument("{}:{}: invalid YAML: too many lines start with '%'", file,
                         2 + std::ranges::count(text.substr(0, position), '\n'));
}

absl::Status UnclosedQuote(std::string_view file, size_t line) {
  return InvalidArgument(
      "{}:{}: a quote is not closed on this line; close it, or write its text on one line", file,
      line);
}

absl::Status SyntaxError(const yaml_parser_t& parser, std::string_view text,
                         std::string_view file) {
  if (parser.error == YAML_MEMORY_ERROR) throw std::bad_alloc();
  if (parser.error == YAML_READER_ERROR) {
    const auto line = 1 + std::ranges::count(text.substr(0, parser.problem_offset), '\n');
    return InvalidArgument("{}:{}: invalid YAML: {}; the file must be plain text in UTF-8", file,
                           line, parser.problem);
  }
  const size_t line = parser.problem_mark.line + 1;
  const size_t start_line = parser.context_mark.line + 1;
  const std::string_view context = parser.context != nullptr ? parser.context : "";
  const std::string_view problem = parser.problem;
  if (Has(context, "quoted scalar") && (start_line < line || Has(problem, "end of stream")))
    return UnclosedQuote(file, start_line);
  std::string where = context.empty() ? "" : fmt::format(", {}", context);
  if (!context.empty() && start_line != line)
    where += fmt::format(" that starts on line {}", start_line);
  return InvalidArgument("{}:{}: invalid YAML: {}{}{}", file, line, problem, where,
                         LikelyCause(text, line));
}

std::string_view View(const yaml_char_t* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

// YAML joins the lines of a scalar with spaces, so a missing quote, a missing comma or too much
// indentation can make valid YAML in which one value has swallowed the next.
absl::StatusOr<Event> ScalarOf(const yaml_event_t& event, std::string_view file, LineFinder& lines,
                               bool in_brackets) {
  const auto& scalar = event.data.scalar;
  const std::string_view text(reinterpret_cast<const char*>(scalar.value), scalar.length);
  Event result{Event::Type::kScalar, event.start_mark.line + 1, View(scalar.anchor),
               View(scalar.tag), text};
  const bool is_bare = scalar.style == YAML_PLAIN_SCALAR_STYLE;
  const bool is_quoted = scalar.style == YAML_SINGLE_QUOTED_SCALAR_STYLE ||
                         scalar.style == YAML_DOUBLE_QUOTED_SCALAR_STYLE;
  result.is_plain = is_bare && result.tag.empty();
  if (event.end_mark.line == event.start_mark.line || (!is_bare && !is_quoted)) return result;

  const std::string first_line = lines.Line(result.line);
  if (is_quoted && Trim(first_line).ends_with('\\')) return result;
  const std::string second_line(Trim(lines.Line(result.line + 1)));
  const std::string_view word = std::string_view(second_line).substr(0, second_line.find(' '));
  const bool starts_anew = word == "-" || word.ends_with(':');
  const bool may_be_wrapped = first_line.size() > kWrapColumn && !in_brackets && !Has(text, " #");
  result.runs_on = starts_anew || (!may_be_wrapped && Has(Trim(text), " "));
  const bool has_syntax = starts_anew || Has(text, ": ") || Has(text, ", ") || Has(text, " #");
  if (is_quoted && result.runs_on && has_syntax) return UnclosedQuote(file, result.line);
  return result;
}

// Nothing for the start or the end of a document. `brackets` counts those that are open.
absl::StatusOr<std::optional<Event>> Convert(const yaml_event_t& event, std::string_view file,
                                             LineFinder& lines, size_t& brackets) {
  const size_t line = event.start_mark.line + 1;
  switch (event.type) {
    case YAML_SCALAR_EVENT: {
      HOTROW_ASSIGN_OR_RETURN(const Event scalar, ScalarOf(event, file, lines, brackets > 0));
      return scalar;
    }
    case YAML_ALIAS_EVENT:
      return Event{Event::Type::kAlias, line, View(event.data.alias.anchor)};
    case YAML_SEQUENCE_START_EVENT:
      if (event.data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE) ++brackets;
      return Event{Event::Type::kListStart, line, View(event.data.sequence_start.anchor),
                   View(event.data.sequence_start.tag)};
    case YAML_MAPPING_START_EVENT:
      if (event.data.mapping_start.style == YAML_FLOW_MAPPING_STYLE) ++brackets;
      return Event{Event::Type::kMapStart, line, View(event.data.mapping_start.anchor),
                   View(event.data.mapping_start.tag)};
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
      if (brackets > 0) --brackets;
      return Event{Event::Type::kEnd, line};
    default:
      return std::nullopt;
  }
}

}  // namespace

absl::Status ForEachEvent(std::string_view source, std::string_view file,
                          absl::FunctionRef<absl::Status(const Event&)> use) {
  const std::string text = Respell(source);
  HOTROW_RETURN_IF_ERROR(CheckDirectives(text, file));
  LineFinder lines(text);
  yaml_parser_t parser;
  if (yaml_parser_initialize(&parser) == 0) throw std::bad_alloc();
  const std::unique_ptr<yaml_parser_t, decltype(&yaml_parser_delete)> free_parser(
      &parser, yaml_parser_delete);
  yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(text.data()),
                               text.size());
  for (size_t brackets = 0;;) {
    yaml_event_t event;
    if (yaml_parser_parse(&parser, &event) == 0) return SyntaxError(parser, text, file);
    const std::unique_ptr<yaml_event_t, decltype(&yaml_event_delete)> free_event(&event,
                                                                                 yaml_event_delete);
    if (event.type == YAML_STREAM_END_EVENT) return absl::OkStatus();
    HOTROW_ASSIGN_OR_RETURN(const std::optional<Event> converted,
                            Convert(event, file, lines, brackets));
    if (converted) HOTROW_RETURN_IF_ERROR(use(*converted));
  }
}

}  // namespace hotrow::yaml
