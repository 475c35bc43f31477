// Parses the bags in one feature's column of a trace. A BagParser is not thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "loadtest/workload/id_parser.h"
#include "loadtest/workload/model_input.h"
#include "loadtest/workload/parsing/delimited.h"

namespace hotrow::loadtest {

class BagParser {
 public:
  struct Options {
    size_t column = 0;  // From 0.
    bool hex = false;
    bool wrap_ids = false;
    std::string_view separator;  // Between the trace's fields.
  };

  // `input` must outlive the parser.
  BagParser(const ModelInput& input, const Options& options) : input_(input), options_(options) {}

  // Appends the ids of the record's bag. An error begins with the line.
  absl::Status Parse(const Record& record, std::vector<int64_t>& ids);

  // Returns the type of the column's ids, or a fault that only the whole column shows.
  absl::StatusOr<IdType> Finish() const;

 private:
  absl::Status ParseBag(Cell cell, std::vector<int64_t>& ids);
  absl::Status CheckCommas(Cell cell);
  absl::StatusOr<int64_t> ParseId(std::string_view word);
  absl::Status InColumn(size_t line, const absl::Status& fault) const;

  const ModelInput& input_;
  const Options options_;
  IdParser numbers_;

  // "1,0" is two ids only if another bag of the column shows that commas separate ids.
  Cell first_decimal_comma_;
  bool has_comma_list_ = false;
};

}  // namespace hotrow::loadtest
