// Reads CSV and similar text. The separator is the first of "::", tab, comma and semicolon that
// occurs in the first record, but not the commas of a record such as 1,5;2,5 or 1;2;Heat, The.
// Fields may be quoted as in RFC 4180. A DelimitedReader is not thread-safe.

#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace hotrow::loadtest {

// A field, and the line of its record.
struct Cell {
  size_t line = 0;
  std::string_view text;
};

struct Record {
  Cell At(size_t column) const { return {line, fields[column]}; }

  size_t line = 0;  // On which it begins, counting from 1.
  std::vector<std::string_view> fields;
};

// Puts a line's number before an error's message. OK passes through.
absl::Status AtLine(size_t line, const absl::Status& status);

class DelimitedReader {
 public:
  // `text` must outlive the reader and its records.
  explicit DelimitedReader(std::string_view text);

  // Returns the next record that is not blank, or one with no fields at the end of the text. The
  // quotes and spaces around a field are removed, but a doubled quote stays doubled. An error
  // begins with the line.
  absl::StatusOr<Record> Next();

  std::string_view separator() const { return separator_; }

 private:
  // Consumes a field and the separator or line ending after it. Returns true if it was a separator.
  absl::StatusOr<bool> ReadField(Record& record);
  void Consume(size_t bytes);

  std::string_view rest_;
  std::string_view separator_;
  size_t next_line_ = 1;
};

}  // namespace hotrow::loadtest
