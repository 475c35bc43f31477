// TouchOnly measures a lower bound on the cost of a lookup. It reads one byte from each cache line
// of each row, with no checks, pooling or output. The rows are laid out as in a resident table. It
// is immutable and thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "base/system/pages.h"
#include "tables/row_format.h"

namespace hotrow::loadtest {

class TouchOnly {
 public:
  static absl::StatusOr<TouchOnly> Create(RowFormat format, uint64_t rows);

  // Returns the sum of the bytes that it read, each of which is 1.
  uint64_t Touch(std::span<const int64_t> rows, size_t threads) const;

 private:
  RowFormat format_;
  Pages table_;
};

}  // namespace hotrow::loadtest
