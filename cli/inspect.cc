// hotrow inspect: what `serve` would load, from the checkpoints' headers alone.

#include <utility>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/text_table.h"

namespace hotrow::cli {
namespace {

// Returns the bytes that the model's tables take.
uint64_t PrintModel(const ModelPlan& plan) {
  std::vector<TextRow> rows = {{"TABLE", "ROWS", "DIM", "STORED", "PRECISION", "BYTES", "SIZE",
                                "PLACEMENT", "POOLING", "FEATURES"}};
  uint64_t bytes = 0;
  for (size_t i = 0; i < plan.sources.size(); ++i) {
    const TableSource& source = plan.sources[i];
    const TableSpec& table = plan.schema.tables()[i];
    bytes += source.bytes();
    rows.push_back({table.name, std::to_string(table.rows), std::to_string(table.dim),
                    source.tensor().dtype, std::string(Name(source.format().precision)),
                    std::to_string(source.bytes()), FormatSize(source.bytes()),
                    std::string(Name(source.placement())), std::string(Name(table.pooling)),
                    fmt::to_string(fmt::join(table.inputs, ", "))});
  }
  fmt::print("model {}: {}, {} in memory\n", Printable(plan.name),
             Plural(plan.sources.size(), "table"), FormatSize(bytes));
  PrintTable(std::move(rows));
  return bytes;
}

}  // namespace

absl::Status Inspect(const ModelSource& source) {
  HOTROW_ASSIGN_OR_RETURN(const Config config, source.Read());
  HOTROW_ASSIGN_OR_RETURN(const std::vector<ModelPlan> plans, PlanModels(config));
  uint64_t bytes = 0;
  for (const ModelPlan& plan : plans) bytes += PrintModel(plan);
  if (plans.size() > 1) {
    fmt::print("all {} models: {} in memory\n", plans.size(), FormatSize(bytes));
  }
  return absl::OkStatus();
}

}  // namespace hotrow::cli
