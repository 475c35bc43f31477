// Finds the lines of a trace that are not samples, though the features' columns would parse: the
// totals, titles and notes that spreadsheets and reports add. A StrayLineCheck is not thread-safe.

#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "loadtest/workload/parsing/columns.h"
#include "loadtest/workload/parsing/delimited.h"

namespace hotrow::loadtest {

class StrayLineCheck {
 public:
  explicit StrayLineCheck(const TraceColumns& columns);

  // Call this with each record after the header, and then Finish(). An error begins with the line.
  absl::Status Add(const Record& record);
  absl::Status Finish() const;

 private:
  // More odd lines than this are taken to be part of the data.
  static constexpr size_t kMaxStrayLines = 5;

  // Follows a sequence of usual and odd items, to tell a few strays from a mixture of the two.
  class Outliers {
   public:
    void AddUsual();
    // An odd item is a stray only if it `is_suspect` for another reason, or is at the end.
    void AddOdd(Cell cell, bool is_suspect);
    void MarkMixed() { is_mixed_ = true; }

    bool is_mixed() const { return is_mixed_; }
    bool has_usual() const { return usual_ > 0; }
    const Cell* FirstStray() const;  // Or null.

   private:
    size_t usual_ = 0;
    size_t odd_ = 0;
    Cell first_odd_;
    bool must_be_end_ = false;  // An odd item has come that was not suspect.
    bool is_mixed_ = false;
  };

  struct Column {
    bool holds_ids = false;
    bool has_gaps = false;
    bool can_be_summed = true;
    double sum = 0;
    size_t addends = 0;  // The numbers in `sum` that are not 0.
    Outliers text;       // Among numbers.
  };

  struct Recent {
    Record record;
    bool is_sums = false;
  };

  size_t AddendsOf(const Record& record) const;
  bool HasNewGap(const Record& record) const;
  void AddToSums(const Record& record);
  void NoteText(const Record& record);

  std::vector<Column> columns_;
  Outliers notes_;  // Records that have only text, among the others.
  size_t count_ = 0;
  Record first_;
  std::array<Recent, kMaxStrayLines> recent_;  // A ring of the last records.
};

}  // namespace hotrow::loadtest
