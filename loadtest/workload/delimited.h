// Reads CSV and similar text. The separator is the first of "::", tab, comma and semicolon that
// occurs in the first record. Fields may be quoted as in RFC 4180. A DelimitedReader is not
// thread-safe.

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

  // Returns the next record that is not blank, or an empty record at the end of the text. The
  // quotes and spaces around a field are removed, but a doubled quote stays doubled.
  absl::StatusOr<Record> Next();

  // Returns the line on which the last record began, counting from 1.
  size_t line() const { return line_; }

 private:
  // Consumes a field and the separator or line ending after it. Returns true if it was a separator.
  absl::StatusOr<bool> ReadField(Record& record);
  void Consume(size_t bytes);

  std::string_view rest_;
  std::string_view separator_ = ",";
  size_t line_ = 0;
  size_t next_line_ = 1;
};

}  // namespace hotrow::loadtest
