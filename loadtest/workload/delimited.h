// Reads text whose fields are separated by "::", tabs, commas or semicolons: whichever of those
// comes first in this list and is in the first record. Fields may be quoted, as in RFC 4180.

#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace hotrow::loadtest {

class DelimitedReader {
 public:
  using Record = std::vector<std::string_view>;

  // `text` must outlive the reader and its records.
  explicit DelimitedReader(std::string_view text);

  // The next record with a field that is not blank, or an empty one at the end. Fields come without
  // the quotes and spaces around them; a doubled quote stays doubled.
  absl::StatusOr<Record> Next();

  // Where the last record began, from 1.
  size_t line() const { return line_; }

 private:
  // Consumes a field and the separator or line ending after it. True for a separator.
  absl::StatusOr<bool> ReadField(Record& record);
  void Consume(size_t bytes);

  std::string_view rest_;
  std::string_view separator_ = ",";
  size_t line_ = 0;
  size_t next_line_ = 1;
};

}  // namespace hotrow::loadtest
