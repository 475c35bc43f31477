#include "engine/model_registry.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "cache/stats/monitor.h"
#include "fmt/ranges.h"

namespace hotrow {
namespace {

std::optional<cache::Report> CacheReportOf(const ModelVersion& version, TimePoint now) {
  std::optional<cache::Report> report;
  for (const DeviceTables& device : version.devices) {
    if (!device.cache) continue;
    if (!report) report.emplace().tables.resize(version.schema.tables().size());
    report->Add(device.cache->Read(now), device.positions);
  }
  return report;
}

}  // namespace

ModelRegistry::ModelRegistry(std::vector<std::string> names,
                             std::function<Executors(const ModelVersion&)> route)
    : names_(std::move(names)), route_(std::move(route)), models_(names_.size()) {}

absl::StatusOr<size_t> ModelRegistry::FindModel(std::string_view name) const {
  if (name.empty() && names_.size() == 1) return 0;
  if (const auto found = std::ranges::find(names_, name); found != names_.end()) {
    return found - names_.begin();
  }
  if (name.empty()) {
    return InvalidArgument("the request must name its model, since there are {}: {}", names_.size(),
                           Printable(fmt::to_string(fmt::join(names_, ", "))));
  }
  const std::vector<std::string_view> names(names_.begin(), names_.end());
  return NotFound("unknown model {}; {}", Quote(name), Suggest(name, names));
}

bool ModelRegistry::Serve(const VersionSet& version_set, TimePoint now) {
  const std::lock_guard background(upkeep_mutex_);
  Model& model = models_[FindModel(version_set.versions[0]->name).value()];
  std::vector<std::shared_ptr<ServedVersion>> served;
  for (const auto& version : version_set.versions) {
    const auto known = std::ranges::find(model.served, version, &ServedVersion::version);
    if (known != model.served.end()) {
      served.push_back(*known);
      continue;
    }
    ServedVersion& added = *served.emplace_back(
        std::make_shared<ServedVersion>(ServedVersion{version, {}, route_(*version)}));
    for (const TableSpec& table : version->schema.tables())
      added.counters.push_back(&model.ids[table.name]);
  }
  for (const auto& version : model.version_set.versions) {
    if (std::ranges::count(version_set.versions, version) == 0)
      model.retired.Add(*version, CacheReportOf(*version, now));
  }
  const std::lock_guard lock(mutex_);
  model.version_set = version_set;
  model.served.swap(served);
  return served.empty();
}

absl::StatusOr<std::shared_ptr<ServedVersion>> ModelRegistry::Choose(size_t model,
                                                                     uint64_t number) const {
  const std::lock_guard lock(mutex_);
  const Model& served = models_[model];
  if (served.served.empty()) return Unavailable("model {} is still loading", Quote(names_[model]));
  if (number == 0) number = served.version_set.preferred;
  std::vector<uint64_t> loaded;
  for (const auto& each : served.served) {
    if (number == 0 || number == each->version->number) return each;
    loaded.push_back(each->version->number);
  }
  return FailedPrecondition("version {} of model {} is not loaded; {} {} {}", number,
                            Quote(names_[model]), loaded.size() == 1 ? "version" : "versions",
                            fmt::join(loaded, ", "), loaded.size() == 1 ? "is" : "are");
}

std::shared_ptr<ServedVersion> ModelRegistry::Before(size_t model, uint64_t number) const {
  const std::lock_guard lock(mutex_);
  if (models_[model].version_set.preferred != 0) return nullptr;
  for (const auto& each : models_[model].served) {
    if (each->version->number < number) return each;
  }
  return nullptr;
}

Versions ModelRegistry::VersionsOf(size_t model) const {
  const std::lock_guard lock(mutex_);
  return models_[model].version_set.versions;
}

std::vector<ModelSnapshot> ModelRegistry::Snapshot(TimePoint now) const {
  const std::lock_guard background(upkeep_mutex_);
  std::vector<ModelSnapshot> snapshots;
  for (size_t model = 0; model < models_.size(); ++model) {
    if (!models_[model].served.empty()) snapshots.push_back(SnapshotOf(model, now));
  }
  return snapshots;
}

ModelSnapshot ModelRegistry::SnapshotOf(size_t model, TimePoint now) const {
  const std::shared_ptr<ServedVersion> preferred = Choose(model, 0).value();
  ModelSnapshot snapshot{model, models_[model].version_set, preferred->version};
  for (const IdCounters* table : preferred->counters)
    snapshot.tables.push_back({table->ids, table->unknown_ids});

  CacheCounts counts = models_[model].retired;
  for (const auto& version : snapshot.version_set.versions) {
    const std::optional<cache::Report> report = CacheReportOf(*version, now);
    counts.Add(*version, report);
    if (version == snapshot.version) snapshot.cache = report;
  }
  if (!snapshot.cache) return snapshot;
  snapshot.cache->fetched_rows = counts.fetched_rows;
  snapshot.cache->evictions = counts.evictions;
  for (size_t i = 0; i < snapshot.tables.size(); ++i) {
    if (auto& table = snapshot.cache->tables[i])
      table = counts.tables[snapshot.version->schema.tables()[i].name];
  }
  return snapshot;
}

void ModelRegistry::CacheCounts::Add(const ModelVersion& version,
                                     const std::optional<cache::Report>& report) {
  if (!report) return;
  fetched_rows += report->fetched_rows;
  evictions += report->evictions;
  for (size_t i = 0; i < report->tables.size(); ++i) {
    if (!report->tables[i]) continue;
    cache::Report::Table& table = tables[version.schema.tables()[i].name];
    table.hits += report->tables[i]->hits;
    table.misses += report->tables[i]->misses;
  }
}

}  // namespace hotrow
