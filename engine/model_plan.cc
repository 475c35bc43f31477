#include "engine/model_plan.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "tables/checkpoint.h"

namespace hotrow {
namespace {

struct Tables {
  absl::Status Add(const TableOptions& options, FoundTable table) {
    table.name = options.name;
    TableSettings& settings = table.settings;
    if (!options.features.empty()) settings.features = options.features;
    if (settings.features.empty()) settings.features = {options.name};
    settings.pooling = options.pooling.value_or(settings.pooling);
    settings.weights = options.weights.value_or(settings.weights);
    settings.unknown_ids = options.unknown_ids.value_or(settings.unknown_ids);
    settings.placement = options.placement.value_or(settings.placement);

    HOTROW_ASSIGN_OR_RETURN(
        TableSource source,
        TableSource::Create(table, options.precision ? options.precision : default_precision));
    specs.push_back({.name = table.name,
                     .inputs = settings.features,
                     .rows = source.rows(),
                     .dim = source.format().dim,
                     .pooling = settings.pooling,
                     .weights = settings.weights,
                     .unknown_ids = settings.unknown_ids,
                     .precision = source.format().precision,
                     .tensor = source.origin()});
    sources.push_back(std::move(source));
    return absl::OkStatus();
  }

  std::optional<Precision> default_precision;
  std::vector<TableSpec> specs;
  std::vector<TableSource> sources;
};

absl::StatusOr<Tables> AllTables(const Checkpoint& checkpoint, const ModelOptions& model) {
  if (checkpoint.tables().empty()) return InvalidArgument("it holds no 2-D float tensor");
  Tables tables{model.precision};
  for (const FoundTable& found : checkpoint.tables()) {
    if (const absl::Status status = tables.Add({.name = found.name}, found); !status.ok()) {
      return InvalidArgument("{} (a config that lists the tables can leave it out)",
                             Message(status));
    }
  }
  return tables;
}

absl::StatusOr<Tables> ListedTables(const Checkpoint& checkpoint, const ModelOptions& model) {
  Tables tables{model.precision};
  for (const TableOptions& table : model.tables) {
    const auto found = table.tensor.empty() ? checkpoint.FindTable(table.name)
                                            : checkpoint.FindTensor(table.tensor, table.name);
    HOTROW_RETURN_IF_ERROR(Within(table.origin.empty() ? table.name : table.origin,
                                  found.ok() ? tables.Add(table, *found) : found.status()));
  }
  return tables;
}

}  // namespace

uint64_t ModelPlan::table_bytes() const {
  uint64_t bytes = 0;
  for (const TableSource& table : sources) bytes += table.bytes();
  return bytes;
}

absl::StatusOr<ModelPlan> PlanModel(const ModelOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(options.checkpoint));
  HOTROW_ASSIGN_OR_RETURN(Tables tables,
                          options.tables.empty()
                              ? Within(options.checkpoint.native(), AllTables(checkpoint, options))
                              : ListedTables(checkpoint, options));
  HOTROW_ASSIGN_OR_RETURN(Schema schema, Within("model " + Quote(options.name),
                                                Schema::Create(std::move(tables.specs))));
  return ModelPlan{options.name, std::move(schema), std::move(tables.sources),
                   options.cache.value_or(cache::Options())};
}

}  // namespace hotrow
