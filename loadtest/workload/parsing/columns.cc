#include "loadtest/workload/parsing/columns.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "base/text.h"
#include "loadtest/workload/parsing/column_list.h"
#include "loadtest/workload/parsing/field.h"

namespace hotrow::loadtest {
namespace {

// A record of Criteo's log has a label, 13 counts, and then 26 ids.
constexpr size_t kCriteoColumns = 40;

// Returns the input that a heading names, or null. Case is ignored unless there is an exact match.
const ModelInput* InputForHeading(std::string_view heading, std::span<const ModelInput> model) {
  if (const auto exact = FindInput(model, heading); exact.ok()) return &model[*exact];
  const auto found = std::ranges::find(
      model, Lowercase(heading), [](const ModelInput& input) { return Lowercase(input.name); });
  return found == model.end() ? nullptr : &*found;
}

// Returns the first of the column's fields that passes `test`.
std::optional<Cell> FindCell(std::span<const Record> records, size_t column, auto test) {
  for (const Record& record : records) {
    if (test(record.fields[column])) return record.At(column);
  }
  return std::nullopt;
}

bool IsFilled(std::string_view field) { return !field.empty(); }

std::string_view WithoutNumber(std::string_view name) {
  return name.substr(0, name.find_last_not_of("0123456789") + 1);
}

// Puts features such as C1 to C26 in the order of their numbers. A server may list C10 before C2.
std::vector<ModelInput> InNumberOrder(std::span<const ModelInput> model) {
  std::vector<ModelInput> inputs(model.begin(), model.end());
  const auto has_first_stem = [&](const ModelInput& input) {
    return WithoutNumber(input.name) == WithoutNumber(model[0].name);
  };
  if (!std::ranges::all_of(inputs, has_first_stem)) return inputs;
  std::ranges::sort(inputs, {}, [](const ModelInput& input) {
    return std::pair(input.name.size(), std::string_view(input.name));
  });
  return inputs;
}

// Whether the fields are `stem` followed by consecutive numbers from 0 or 1.
bool AreNumbered(std::span<const std::string_view> fields, std::string_view stem) {
  const size_t from = !fields.empty() && fields[0].ends_with('1') ? 1 : 0;
  for (size_t i = 0; i < fields.size(); ++i) {
    if (fields[i] != fmt::format("{}{}", stem, from + i)) return false;
  }
  return fields.size() >= 2;
}

class ColumnFinder {
 public:
  ColumnFinder(std::span<const Record> head, std::span<const ModelInput> model)
      : head_(head), first_(head[0].fields), model_(model) {
    columns_.hex.resize(first_.size());
  }

  absl::StatusOr<TraceColumns> Find(const TraceOptions& options) && {
    listed_order_ = options.has_feature_order ? std::vector(model_.begin(), model_.end())
                                              : InNumberOrder(model_);
    HOTROW_RETURN_IF_ERROR(AtLine(head_[0].line, Assign(options)));
    HOTROW_RETURN_IF_ERROR(CheckDecimalColumns());
    if (options.columns.empty() && !columns_.header)
      HOTROW_RETURN_IF_ERROR(AtLine(head_[0].line, CheckFirstColumnsAreIds()));
    return std::move(columns_);
  }

 private:
  absl::Status Assign(const TraceOptions& options) {
    if (!options.time_column.empty()) {
      HOTROW_ASSIGN_OR_RETURN(columns_.time, LocateOne(options.time_column));
    }
    const bool is_list = IsListOfColumns(options.columns);
    HOTROW_RETURN_IF_ERROR(WithContext(
        "--columns", is_list ? AssignList(options.columns) : AssignPairs(options.columns)));
    HOTROW_RETURN_IF_ERROR(WithContext("--hex", MarkHex(options.hex_columns)));
    if (!columns_.header) {
      HOTROW_ASSIGN_OR_RETURN(columns_.header, StartsWithHeadings());
    }
    if (is_list && columns_.header) return CheckOrderSuitsHeadings();
    if (!options.columns.empty()) return absl::OkStatus();
    return columns_.header ? AssignByHeading() : AssignInOrder();
  }

  // The flags.

  absl::StatusOr<ColumnRange> Locate(std::string_view entry) {
    HOTROW_ASSIGN_OR_RETURN(const ColumnRange range, LocateColumns(entry, first_));
    columns_.header |= range.by_heading;
    return range;
  }

  absl::StatusOr<size_t> LocateOne(std::string_view entry) {
    HOTROW_ASSIGN_OR_RETURN(const ColumnRange range, Locate(entry));
    if (range.first == range.last) return range.first;
    return InvalidArgument("{} is several columns, where one is needed", Quote(entry));
  }

  absl::StatusOr<std::vector<size_t>> LocateAll(std::span<const std::string> entries) {
    std::vector<size_t> positions;
    for (const std::string& entry : entries) {
      HOTROW_ASSIGN_OR_RETURN(const ColumnRange range, Locate(entry));
      for (size_t i = range.first; i <= range.last; ++i) positions.push_back(i);
    }
    return positions;
  }

  absl::Status MarkHex(std::span<const std::string> entries) {
    HOTROW_ASSIGN_OR_RETURN(const std::vector<size_t> positions, LocateAll(entries));
    for (const size_t i : positions) columns_.hex[i] = true;
    return absl::OkStatus();
  }

  // A feature's name alone is short for the pair FEATURE=FEATURE.
  bool IsListOfColumns(std::span<const std::string> entries) const {
    const auto is_pair = [](const std::string& entry) { return entry.find('=') != entry.npos; };
    const auto is_feature = [&](const std::string& entry) { return FindInput(model_, entry).ok(); };
    return std::ranges::none_of(entries, is_pair) && !std::ranges::all_of(entries, is_feature);
  }

  absl::Status AssignPairs(std::span<const std::string> entries) {
    for (const std::string_view pair : entries) {
      const size_t equals = pair.find('=');
      HOTROW_ASSIGN_OR_RETURN(const size_t input, FindInput(model_, pair.substr(0, equals)));
      HOTROW_ASSIGN_OR_RETURN(const size_t position,
                              LocateOne(equals == pair.npos ? pair : pair.substr(equals + 1)));
      HOTROW_RETURN_IF_ERROR(Add(model_[input], position));
    }
    return absl::OkStatus();
  }

  absl::Status AssignList(std::span<const std::string> entries) {
    HOTROW_ASSIGN_OR_RETURN(const std::vector<size_t> positions, LocateAll(entries));
    if (positions.size() == model_.size()) return AddInOrder(listed_order_, positions);
    return InvalidArgument(
        "it lists {} for {}; list one for each, choose with --features, or write FEATURE=COLUMN",
        Plural(positions.size(), "column"), Plural(model_.size(), "feature"));
  }

  absl::Status CheckOrderSuitsHeadings() const {
    for (size_t i = 0; i < columns_.inputs.size(); ++i) {
      const ModelInput* headed = InputForHeading(first_[columns_.positions[i]], model_);
      if (headed == nullptr || headed->name == columns_.inputs[i].name) continue;
      return InvalidArgument(
          "--columns: its order gives feature {} the column headed {}; write FEATURE=COLUMN",
          Quote(columns_.inputs[i].name), Quote(headed->name));
    }
    return absl::OkStatus();
  }

  // The header.

  // Whether the first record's field is text that its column could not take as ids.
  bool CanOnlyBeHeading(size_t i) const {
    return IsText(first_[i]) && !(columns_.hex[i] && IsHex(first_[i]));
  }

  absl::StatusOr<bool> StartsWithHeadings() const {
    const bool has_index = first_[0].empty() && head_.size() > 1 && head_[1].fields[0] == "0";
    if (has_index && AreNumbered(first_.subspan(1), ""))
      return InvalidArgument("it may be a sample, or pandas's default header; name the columns");
    const auto is_text = [&](size_t i) { return IsText(first_[i]); };
    if (!std::ranges::all_of(columns_.positions, is_text)) return false;
    const std::vector<size_t> named =
        Where([&](size_t i) { return is_text(i) && InputForHeading(first_[i], model_); });
    if (std::ranges::any_of(first_, IsNumeric)) {
      return is_text(0) &&
             std::ranges::any_of(named, [&](size_t i) { return CanOnlyBeHeading(i); });
    }
    if (!named.empty()) return true;

    // There are only words. Those such as "C1" and "fe" are also hex ids.
    const std::vector<size_t> ids = columns_.positions.empty() ? HexColumns() : columns_.positions;
    if (std::ranges::none_of(ids, is_text)) return true;
    const auto heads_ids = [&](size_t i) {
      return CanOnlyBeHeading(i) &&
             (std::ranges::count(ids, i) > 0 || FindCell(head_.subspan(1), i, IsNumeric));
    };
    if (!Where(heads_ids).empty()) return true;
    const bool are_numbered = AreNumbered(first_, WithoutNumber(first_[0]));
    for (const size_t i : ids) {
      if (!is_text(i) || !(are_numbered || FindCell(head_.subspan(1), i, LooksLikeHexIds)))
        continue;
      return InvalidArgument(
          "{} may be a heading or a hex id; name the column by it in --hex, or put 0x before it",
          Quote(first_[i]));
    }
    return false;
  }

  // With no --columns.

  absl::Status AssignByHeading() {
    bool has_other_columns = false;
    for (size_t i = 0; i < first_.size(); ++i) {
      if (i == columns_.time) continue;
      if (const ModelInput* input = InputForHeading(first_[i], model_)) {
        HOTROW_RETURN_IF_ERROR(Add(*input, i));
      } else if (FindCell(head_, i, IsFilled)) {
        has_other_columns = true;
      }
    }
    if (columns_.inputs.empty()) {
      return InvalidArgument(
          "no column is headed by a feature's name{}; say which is which, as in --columns {}",
          kIfTitle, ExampleOfColumns());
    }
    return has_other_columns ? CheckNoFeatureIsMissing() : absl::OkStatus();
  }

  // A trace may leave features out, or have other columns. If it does both, a heading may be wrong.
  absl::Status CheckNoFeatureIsMissing() const {
    const auto missing = std::ranges::find_if(model_, [&](const ModelInput& input) {
      return !input.unused && !FindInput(columns_.inputs, input.name).ok();
    });
    if (missing == model_.end()) return absl::OkStatus();
    std::vector<std::string> others;
    for (const size_t i : Where([&](size_t column) { return !IsUsed(column); }))
      others.emplace_back(first_[i]);
    return InvalidArgument(
        "feature {} has no column, and no feature is named {}; correct the heading, or list the "
        "features to replay, as in --columns {}",
        Quote(missing->name), QuoteSome(others), ShellWord(columns_.inputs[0].name));
  }

  // Takes the hex columns if there are enough of them, and otherwise the first columns.
  absl::Status AssignInOrder() {
    const std::vector<size_t> hex = HexColumns();
    if (hex.size() >= model_.size()) return AddInOrder(listed_order_, hex);
    HOTROW_RETURN_IF_ERROR(AddInOrder(model_, Where([&](size_t i) { return i != columns_.time; })));
    if (std::ranges::all_of(hex, [&](size_t i) { return IsUsed(i); })) return absl::OkStatus();
    return InvalidArgument(
        "there is no header, and --hex names {} for {}; say which is which, as in --columns {}",
        Plural(hex.size(), "column"), Plural(model_.size(), "feature"), ExampleOfColumns());
  }

  // Click logs begin with a label and counts, which would pass for ids.
  absl::Status CheckFirstColumnsAreIds() const {
    const std::vector<size_t> likely = LikelyHexColumns();
    if (HexColumns().empty() && !likely.empty()) {
      return InvalidArgument(
          "there is no header, so it is not clear which columns hold the features; pass --hex {} "
          "for those with hex ids, or --columns {} for the first",
          FormatColumns(likely), FormatColumns(columns_.positions));
    }
    const auto is_no_label = [](std::string_view field) { return field != "0" && field != "1"; };
    if (first_.size() != kCriteoColumns || columns_.positions[0] != 0 ||
        FindCell(head_, 0, is_no_label))
      return absl::OkStatus();
    return InvalidArgument(
        "it is laid out as Criteo's log, whose first 14 columns are a label and counts; say which "
        "hold the features, as in --columns 15-40");
  }

  // Hex columns.

  // Finding a letter now, rather than when its record is parsed, saves complaints about the ids
  // above it.
  absl::Status CheckDecimalColumns() const {
    for (const size_t i : columns_.positions) {
      const std::optional<Cell> cell = FindCell(data(), i, NeedsHex);
      if (columns_.hex[i] || !cell || !MayBeHex(i)) continue;
      std::vector<size_t> likely = LikelyHexColumns();
      if (std::ranges::count(likely, i) == 0) likely.insert(std::ranges::lower_bound(likely, i), i);
      return AtLine(cell->line,
                    InvalidArgument("{}, in column {}, is not a decimal id; list the columns that "
                                    "are hex, as in --hex {}",
                                    Quote(cell->text), i + 1, FormatColumns(likely)));
    }
    return absl::OkStatus();
  }

  bool MayBeHex(size_t column) const {
    return !FindCell(data(), column,
                     [](std::string_view field) { return !field.empty() && !IsHex(field); });
  }

  // Returns the columns that are said to be hex or look it, and any between them whose ids are as
  // long, but happen to have no letter.
  std::vector<size_t> LikelyHexColumns() const {
    std::vector<size_t> sure = Where([&](size_t i) {
      return columns_.hex[i] || (MayBeHex(i) && FindCell(data(), i, LooksLikeHexIds));
    });
    if (sure.empty()) return sure;
    const size_t width = FindCell(data(), sure[0], IsFilled).value_or(Cell()).text.size();
    const auto differs = [&](std::string_view field) {
      return !field.empty() && field.size() != width;
    };
    return Where([&](size_t i) {
      return std::ranges::binary_search(sure, i) ||
             (i > sure.front() && i < sure.back() && MayBeHex(i) && !FindCell(data(), i, differs));
    });
  }

  // Helpers.

  absl::Status Add(const ModelInput& input, size_t position) {
    if (FindInput(columns_.inputs, input.name).ok())
      return InvalidArgument("feature {} has two columns", Quote(input.name));
    columns_.inputs.push_back(input);
    columns_.positions.push_back(position);
    return absl::OkStatus();
  }

  absl::Status AddInOrder(std::span<const ModelInput> inputs, std::span<const size_t> positions) {
    if (positions.empty()) return InvalidArgument("there is no column but the time");
    for (size_t i = 0; i < std::min(positions.size(), inputs.size()); ++i)
      HOTROW_RETURN_IF_ERROR(Add(inputs[i], positions[i]));
    return absl::OkStatus();
  }

  std::string ExampleOfColumns() const {
    const std::vector<size_t> likely = LikelyHexColumns();
    if (likely.size() == model_.size()) return FormatColumns(likely);
    return ShellWord(fmt::format("{}={}", model_[0].name, likely.empty() ? 1 : likely[0] + 1));
  }

  // Returns the columns that pass `test`, in order.
  std::vector<size_t> Where(absl::FunctionRef<bool(size_t column)> test) const {
    std::vector<size_t> found;
    for (size_t i = 0; i < first_.size(); ++i) {
      if (test(i)) found.push_back(i);
    }
    return found;
  }

  std::vector<size_t> HexColumns() const {
    return Where([&](size_t i) -> bool { return columns_.hex[i]; });
  }

  bool IsUsed(size_t column) const {
    return column == columns_.time || std::ranges::count(columns_.positions, column) > 0;
  }

  std::span<const Record> data() const { return head_.subspan(columns_.header ? 1 : 0); }

  const std::span<const Record> head_;
  const std::span<const std::string_view> first_;
  const std::span<const ModelInput> model_;
  std::vector<ModelInput> listed_order_;  // The order in which features take a flag's columns.
  TraceColumns columns_;
};

}  // namespace

absl::StatusOr<TraceColumns> FindColumns(std::span<const Record> head, const TraceOptions& options,
                                         std::span<const ModelInput> model) {
  return ColumnFinder(head, model).Find(options);
}

}  // namespace hotrow::loadtest
