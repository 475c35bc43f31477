#include "cli/terminal/text_table.h"

#include <algorithm>

#include "base/text.h"
#include "fmt/format.h"

namespace hotrow::cli {

void PrintTable(std::vector<TextRow> rows, std::FILE* out) {
  std::vector<size_t> widths(rows.front().size());
  for (TextRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  widths.back() = 0;
  for (const TextRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) fmt::print(out, "  {:<{}}", row[i], widths[i]);
    fmt::print(out, "\n");
  }
}

}  // namespace hotrow::cli
