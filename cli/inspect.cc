// hotrow inspect: what `serve` would load, from the checkpoints' headers alone.

#include <utility>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "cache/layout.h"
#include "cli/commands.h"
#include "cli/text_table.h"

namespace hotrow::cli {
namespace {

std::string StoredAs(const TableSource& table) {
  if (table.tensor().dtype != "U8") return table.tensor().dtype;
  return fmt::format("packed {}", Name(*table.stored_precision()));
}

// Returns the bytes that the model takes of the device's own memory.
uint64_t PrintModel(const ModelPlan& plan) {
  std::vector<TextRow> rows = {{"TABLE", "ROWS", "DIM", "STORED", "PRECISION", "BYTES", "SIZE",
                                "PLACEMENT", "POOLING", "FEATURES"}};
  uint64_t resident = 0;
  for (const TableSource& table : plan.sources) {
    if (table.placement() == Placement::kResident) resident += table.bytes();
    rows.push_back({table.name(), std::to_string(table.rows()), std::to_string(table.format().dim),
                    StoredAs(table), std::string(Name(table.format().precision)),
                    std::to_string(table.bytes()), FormatSize(table.bytes()),
                    std::string(Name(table.placement())),
                    std::string(Name(table.settings().pooling)),
                    fmt::to_string(fmt::join(table.settings().features, ", "))});
  }
  const auto cache = cache::Layout::For(plan.sources, plan.cache);
  fmt::print("model {}: {}, {} in memory\n", Printable(plan.name),
             Plural(plan.sources.size(), "table"), FormatSize(resident + cache.bytes));
  PrintTable(std::move(rows));
  if (resident < plan.table_bytes()) {
    fmt::print("{} more stays in the file on a CPU, or in host memory on a GPU\n",
               FormatSize(plan.table_bytes() - resident));
  }
  if (!cache.empty()) {
    fmt::print("cache: {}, {}, {} with {} of metadata\n", Name(plan.cache.policy),
               Plural(cache.slots(), "row"), FormatSize(cache.bytes),
               FormatSize(cache.metadata_bytes));
  }
  return resident + cache.bytes;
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
