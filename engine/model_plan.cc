#include "engine/model_plan.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "tables/calibration.h"
#include "tables/checkpoint.h"
#include "tables/id_map.h"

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
    settings.sharding = options.sharding.value_or(settings.sharding);
    if (options.expected_ids) settings.expected_ids = options.expected_ids;
    if (options.id_map) table.SetIdMap(*options.id_map);
    // A packed table needs neither the description of what it was made from, nor that file's ids.
    if (!table.packed) table.foreign = options.stored;
    if (!table.ids && !options.id_tensor.empty()) {
      HOTROW_ASSIGN_OR_RETURN(table.ids, checkpoint.FindIds(options.id_tensor));
    }

    HOTROW_ASSIGN_OR_RETURN(
        TableSource source,
        TableSource::Create(table, options.precision ? options.precision : default_precision));
    HOTROW_RETURN_IF_ERROR(IdMap::Check(table));
    specs.push_back({.name = table.name,
                     .inputs = settings.features,
                     .rows = source.rows(),
                     .dim = source.format().dim,
                     .pooling = settings.pooling,
                     .weights = settings.weights,
                     .unknown_ids = settings.unknown_ids,
                     .precision = source.format().precision,
                     .tensor = source.origin(),
                     .id_map = settings.id_map,
                     .id_count = IdMap::CountIds(table),
                     .id_tensor = table.ids ? table.ids->name : "",
                     .stored = table.foreign});
    sources.push_back(std::move(source));
    return absl::OkStatus();
  }

  const Checkpoint& checkpoint;
  std::optional<Precision> default_precision;
  std::vector<TableSpec> specs;
  std::vector<TableSource> sources;
};

absl::StatusOr<Tables> AllTables(const Checkpoint& checkpoint, const ModelOptions& model) {
  if (checkpoint.tables().empty()) return InvalidArgument("it holds no 2-D float tensor");
  Tables tables{checkpoint, model.precision};
  for (const FoundTable& found : checkpoint.tables()) {
    if (absl::Status status = tables.Add({.name = found.name}, found); !status.ok()) {
      if (checkpoint.tables().size() == 1) return status;
      return InvalidArgument("{} (a config that lists the tables can leave it out)",
                             Message(status));
    }
  }
  return tables;
}

absl::StatusOr<Tables> ListedTables(const Checkpoint& checkpoint, const ModelOptions& model) {
  Tables tables{checkpoint, model.precision};
  for (const TableOptions& table : model.tables) {
    const auto found = table.tensor.empty() ? checkpoint.FindTable(table.name)
                                            : checkpoint.FindTensor(table.tensor, table.name);
    HOTROW_RETURN_IF_ERROR(Within(table.origin.empty() ? table.name : table.origin,
                                  found.ok() ? tables.Add(table, *found) : found.status()));
  }
  return tables;
}

}  // namespace

uint64_t BytesOf(std::span<const TableSource> tables) {
  uint64_t bytes = 0;
  for (const TableSource& table : tables) bytes += table.bytes();
  return bytes;
}

absl::Status ModelPlan::Calibrate(const LoadOptions& options) {
  for (TableSource& table : sources) {
    HOTROW_ASSIGN_OR_RETURN(table, hotrow::Calibrate(table, options));
  }
  return absl::OkStatus();
}

std::vector<RowFormat> ModelPlan::Formats() const {
  std::vector<RowFormat> formats;
  formats.reserve(sources.size());
  for (const TableSource& table : sources) formats.push_back(table.format());
  return formats;
}

absl::StatusOr<std::vector<VersionFolder>> VersionsOf(const ModelOptions& options) {
  if (std::error_code ignored; is_directory(options.checkpoint, ignored))
    return ListVersions(options.checkpoint);
  return std::vector<VersionFolder>(1);
}

absl::StatusOr<ModelPlan> PlanVersion(const ModelOptions& options, const VersionFolder& version) {
  const std::filesystem::path path =
      version.path.empty() ? options.checkpoint : version.Checkpoint();
  HOTROW_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(path));
  HOTROW_ASSIGN_OR_RETURN(Tables tables, options.tables.empty()
                                             ? Within(path.native(), AllTables(checkpoint, options))
                                             : ListedTables(checkpoint, options));
  std::vector<std::string> unserved;
  for (const FoundTable& table : checkpoint.tables()) {
    if (std::ranges::count(tables.specs, table.source, &TableSpec::tensor) == 0)
      unserved.push_back(table.name);
  }
  HOTROW_ASSIGN_OR_RETURN(Schema schema, Within("model " + Quote(options.name),
                                                Schema::Create(std::move(tables.specs))));
  return ModelPlan{options.name,
                   std::move(schema),
                   std::move(tables.sources),
                   options.cache.value_or(cache::Options()),
                   version,
                   std::move(unserved)};
}

absl::StatusOr<ModelPlan> PlanModel(const ModelOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<VersionFolder> versions, VersionsOf(options));
  const uint64_t preferred = options.versions.preferred;
  absl::Status first_fault;
  for (const VersionFolder& version : versions) {
    if (preferred != 0 && version.number != preferred) continue;
    absl::StatusOr<ModelPlan> plan = PlanVersion(options, version);
    if (plan.ok()) return plan;
    first_fault.Update(plan.status());
  }
  HOTROW_RETURN_IF_ERROR(first_fault);
  return NotFound("{} has no version {}", options.checkpoint.native(), preferred);
}

}  // namespace hotrow
