#include "cli/error_table.h"

#include <string>
#include <utility>
#include <vector>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/terminal/text_table.h"

namespace hotrow::cli {
namespace {

std::string AsPercent(double share) { return fmt::format("{:.3g}%", 100 * share); }

// Returns the cells from ERROR on.
TextRow ErrorCells(const TableError& table) {
  if (!table.refusal.ok()) return {"refused", "-", "-", "-"};
  const ConversionError& error = table.error;
  TextRow cells = {AsPercent(error.relative()), fmt::format("{:.3g}", error.max_difference),
                   AsPercent(error.worst_row_error), "-"};
  if (error.worst_row_error == 0) return cells;
  cells.back() = std::to_string(error.worst_row);
  if (table.worst_key) cells.back() += fmt::format(" (key {})", *table.worst_key);
  return cells;
}

}  // namespace

void PrintErrors(std::span<const TableError> errors) {
  std::vector<TextRow> rows = {
      {"TABLE", "PRECISION", "BYTES", "SIZE", "ERROR", "MAX DIFF", "WORST ERROR", "WORST ROW"}};
  for (const TableError& table : errors) {
    TextRow row = {table.table, std::string(Name(table.precision)), std::to_string(table.bytes),
                   FormatSize(table.bytes)};
    for (std::string& cell : ErrorCells(table)) row.push_back(std::move(cell));
    rows.push_back(std::move(row));
  }
  PrintTable(std::move(rows));
  for (const TableError& table : errors) {
    if (table.refusal.ok()) continue;
    fmt::print("{} would be refused: {}\n", Name(table.precision),
               Printable(Message(table.refusal)));
  }
}

}  // namespace hotrow::cli
