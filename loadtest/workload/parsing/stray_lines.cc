#include "loadtest/workload/parsing/stray_lines.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <optional>
#include <span>
#include <string>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "loadtest/workload/parsing/field.h"

namespace hotrow::loadtest {
namespace {

// Small ids can be the sum of those above them by chance. A record is taken for totals only if they
// add up this many numbers, or the lower count if it also has a label or a gap.
constexpr size_t kAddendsAlone = 6;
constexpr size_t kAddendsWithSign = 2;

// The first few of these are labels within a phrase too.
constexpr size_t kWordsInPhrases = 4;
constexpr auto kTotalWords = std::to_array<std::string_view>(
    {"total", "totals", "subtotal",       "average", "sum",    "avg",    "mean",  "count",
     "summe", "gesamt", "gesamtergebnis", "totale",  "totaal", "totalt", "somme", "suma",
     "Итого", "ИТОГО",  "合计",           "总计",    "合計",   "総計",   "합계"});

// What programs write in a column of numbers where there is none.
constexpr auto kMissingValues = std::to_array<std::string_view>(
    {"", "nan", "na", "n/a", "#n/a", "null", "none", "\\n", "inf", "infinity"});

bool IsMissingValue(std::string_view field) {
  return std::ranges::count(kMissingValues, Lowercase(field)) > 0;
}

// True of "SUM:", "Grand Total" and "Total for May", but not of names such as "Total Recall" and
// "The Count".
bool IsTotalLabel(std::string_view field) {
  std::string spaced(field);
  std::ranges::replace_if(spaced, [](unsigned char c) { return std::ispunct(c) != 0; }, ' ');
  const std::vector<std::string_view> words = Split(Trim(spaced), ' ');
  if (words.size() == 1) return std::ranges::count(kTotalWords, Lowercase(words[0])) > 0;
  const auto is_total = [](std::string_view word) {
    return std::ranges::count(std::span(kTotalWords).first(kWordsInPhrases), Lowercase(word)) > 0;
  };
  if (words.size() == 2 && is_total(words[1])) return true;
  return is_total(words[0]) && (words[1].empty() || words[1] == "Result" ||
                                std::isupper(static_cast<unsigned char>(words[1][0])) == 0);
}

absl::Status NotASample(size_t line, std::string_view reason) {
  return AtLine(line, InvalidArgument("{}; if this line is not a sample, remove it", reason));
}

absl::Status CheckNoTotalLabel(const Record& record) {
  const auto label = std::ranges::find_if(record.fields, IsTotalLabel);
  if (label == record.fields.end()) return absl::OkStatus();
  return NotASample(record.line, fmt::format("{} seems to label totals", Quote(*label)));
}

}  // namespace

void StrayLineCheck::Outliers::AddUsual() {
  ++usual_;
  is_mixed_ |= must_be_end_;
}

void StrayLineCheck::Outliers::AddOdd(Cell cell, bool is_suspect) {
  if (odd_++ == 0) first_odd_ = cell;
  must_be_end_ |= !is_suspect;
  is_mixed_ |= odd_ > kMaxStrayLines;
}

const Cell* StrayLineCheck::Outliers::FirstStray() const {
  return odd_ > 0 && usual_ >= 2 && !is_mixed_ ? &first_odd_ : nullptr;
}

StrayLineCheck::StrayLineCheck(const TraceColumns& columns) : columns_(columns.hex.size()) {
  for (const size_t i : columns.positions) columns_[i].holds_ids = true;
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (!columns.hex[i]) continue;
    columns_[i].can_be_summed = false;
    columns_[i].text.MarkMixed();
  }
}

absl::Status StrayLineCheck::Add(const Record& record) {
  const size_t addends = AddendsOf(record);
  if (addends >= kAddendsWithSign) HOTROW_RETURN_IF_ERROR(CheckNoTotalLabel(record));
  if (count_ == 0) first_ = record;
  Recent& recent = recent_[count_++ % recent_.size()];
  recent.record = record;
  recent.is_sums = addends >= kAddendsAlone || (addends >= kAddendsWithSign && HasNewGap(record));
  AddToSums(record);
  NoteText(record);
  return absl::OkStatus();
}

absl::Status StrayLineCheck::Finish() const {
  if (const Cell* note = notes_.FirstStray())
    return NotASample(note->line, fmt::format("it has the text {}, and no ids", Quote(note->text)));
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (const Cell* text = columns_[i].text.FirstStray()) {
      return NotASample(text->line, fmt::format("column {} has {} where other lines have numbers",
                                                i + 1, Quote(text->text)));
    }
  }
  // Totals may come first, or be followed by other statistics. In a short trace, that would put
  // every record in doubt.
  const bool is_long = count_ > 2 * recent_.size();
  if (is_long) HOTROW_RETURN_IF_ERROR(CheckNoTotalLabel(first_));
  for (size_t i = count_ - (is_long ? recent_.size() : 1); i < count_; ++i) {
    const auto& [record, is_sums] = recent_[i % recent_.size()];
    HOTROW_RETURN_IF_ERROR(CheckNoTotalLabel(record));
    if (is_sums) return NotASample(record.line, "its numbers are the sums of those above");
  }
  return absl::OkStatus();
}

// Returns how many numbers the record's fields are the sums of, or 0 if it has an id that is not
// the sum of its column.
size_t StrayLineCheck::AddendsOf(const Record& record) const {
  size_t addends = 0;
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Column& column = columns_[i];
    if (record.fields[i].empty()) continue;
    const auto number = column.can_be_summed ? ParseNumber<double>(record.fields[i]) : std::nullopt;
    const bool is_sum = number && std::abs(*number - column.sum) <= 1e-12 * std::abs(column.sum);
    if (!is_sum && column.holds_ids) return 0;
    if (is_sum && column.addends >= 2) addends += column.addends;
  }
  return addends;
}

bool StrayLineCheck::HasNewGap(const Record& record) const {
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (record.fields[i].empty() && !columns_[i].holds_ids && !columns_[i].has_gaps) return true;
  }
  return false;
}

void StrayLineCheck::AddToSums(const Record& record) {
  for (size_t i = 0; i < columns_.size(); ++i) {
    Column& column = columns_[i];
    column.has_gaps |= record.fields[i].empty();
    if (record.fields[i].empty() || !column.can_be_summed) continue;
    const std::optional<double> number = ParseNumber<double>(record.fields[i]);
    column.can_be_summed = number && std::isfinite(*number);
    column.sum += number.value_or(0);
    if (number != 0) ++column.addends;
  }
}

void StrayLineCheck::NoteText(const Record& record) {
  bool has_ids = false;
  for (size_t i = 0; i < columns_.size(); ++i)
    has_ids |= columns_[i].holds_ids && !record.fields[i].empty();
  for (size_t i = 0; i < columns_.size(); ++i) {
    const std::string_view field = record.fields[i];
    Outliers& text = columns_[i].text;
    if (columns_[i].holds_ids || text.is_mixed() || field.empty() || field == "-") continue;
    if (IsNumeric(field)) {
      text.AddUsual();
    } else if (!IsText(field)) {
      text.MarkMixed();
    } else if (!IsMissingValue(field)) {
      text.AddOdd(record.At(i), !has_ids || IsTotalLabel(field));
    }
  }
  if (has_ids || std::ranges::any_of(record.fields, IsNumeric)) return notes_.AddUsual();
  const auto note = std::ranges::find_if_not(record.fields, IsMissingValue);
  if (note != record.fields.end()) notes_.AddOdd({record.line, *note}, !notes_.has_usual());
}

}  // namespace hotrow::loadtest
