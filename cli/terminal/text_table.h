// Tables of text for a terminal.

#pragma once

#include <cstdio>
#include <string>
#include <vector>

namespace hotrow::cli {

using TextRow = std::vector<std::string>;

// Prints rows of equal length in aligned columns, indented, with control characters escaped.
void PrintTable(std::vector<TextRow> rows, std::FILE* out = stdout);

}  // namespace hotrow::cli
