// The table of sizes and errors that `inspect --precisions` and `pack` print.

#pragma once

#include <span>

#include "tables/accuracy/table_error.h"

namespace hotrow::cli {

// Prints a line for each of `errors`, and then the reason for each refusal.
void PrintErrors(std::span<const TableError> errors);

}  // namespace hotrow::cli
