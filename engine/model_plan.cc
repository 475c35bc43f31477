#include "engine/model_plan.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "tables/checkpoint.h"

namespace hotrow {
namespace {

struct Tables {
  absl::Status Add(const TableOptions& options, const FoundTable& found) {
    HOTROW_ASSIGN_OR_RETURN(
        TableSource source,
        TableSource::Create(options.name, found.tensor, options.precision, options.placement));
    specs.push_back({
        .name = options.name,
        .inputs = options.features.empty() ? std::vector{options.name} : options.features,
        .rows = source.rows(),
        .dim = source.format().dim,
        .pooling = options.pooling.value_or(found.unpooled ? Pooling::kNone : Pooling::kSum),
        .weights = options.weights,
        .unknown_ids = options.unknown_ids,
    });
    sources.push_back(std::move(source));
    return absl::OkStatus();
  }

  std::vector<TableSpec> specs;
  std::vector<TableSource> sources;
};

absl::StatusOr<Tables> AllTables(const Checkpoint& checkpoint) {
  if (checkpoint.tables().empty()) return InvalidArgument("it holds no 2-D float tensor");
  Tables tables;
  for (const FoundTable& found : checkpoint.tables()) {
    if (const absl::Status status = tables.Add({.name = found.name}, found); !status.ok()) {
      return InvalidArgument("{} (a config that lists the tables can leave it out)",
                             Message(status));
    }
  }
  return tables;
}

absl::StatusOr<Tables> ListedTables(const Checkpoint& checkpoint,
                                    std::span<const TableOptions> listed) {
  Tables tables;
  for (const TableOptions& table : listed) {
    const auto found = table.tensor.empty() ? checkpoint.FindTable(table.name)
                                            : checkpoint.FindTensor(table.tensor);
    HOTROW_RETURN_IF_ERROR(Within(table.origin.empty() ? table.name : table.origin,
                                  found.ok() ? tables.Add(table, *found) : found.status()));
  }
  return tables;
}

}  // namespace

absl::StatusOr<ModelPlan> PlanModel(const ModelOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(options.checkpoint));
  HOTROW_ASSIGN_OR_RETURN(Tables tables,
                          options.tables.empty()
                              ? Within(options.checkpoint.native(), AllTables(checkpoint))
                              : ListedTables(checkpoint, options.tables));
  HOTROW_ASSIGN_OR_RETURN(Schema schema, Within("model " + Quote(options.name),
                                                Schema::Create(std::move(tables.specs))));
  return ModelPlan{options.name, std::move(schema), std::move(tables.sources)};
}

}  // namespace hotrow
