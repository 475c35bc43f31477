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
  for (const DeviceShare& share : version.devices) {
    if (!share.cache) continue;
    if (!report) report.emplace().tables.resize(version.schema.tables().size());
    report->Add(share.cache->Read(now), share.positions);
  }
  return report;
}

}  // namespace

Catalog::Catalog(std::vector<std::string> names, std::function<Entries(const ModelVersion&)> route)
    : names_(std::move(names)), route_(std::move(route)), models_(names_.size()) {}

absl::StatusOr<size_t> Catalog::FindModel(std::string_view name) const {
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

bool Catalog::Serve(const Lineup& lineup, TimePoint now) {
  const std::lock_guard upkeep(upkeep_mutex_);
  Model& model = models_[FindModel(lineup.versions[0]->name).value()];
  std::vector<std::shared_ptr<Published>> published;
  for (const auto& version : lineup.versions) {
    const auto known = std::ranges::find(model.published, version, &Published::version);
    if (known != model.published.end()) {
      published.push_back(*known);
      continue;
    }
    Published& added = *published.emplace_back(
        std::make_shared<Published>(Published{version, {}, route_(*version)}));
    for (const TableSpec& table : version->schema.tables())
      added.counters.push_back(&model.ids[table.name]);
  }
  for (const auto& version : model.lineup.versions) {
    if (std::ranges::count(lineup.versions, version) == 0)
      model.retired.Add(*version, CacheReportOf(*version, now));
  }
  const std::lock_guard lock(mutex_);
  model.lineup = lineup;
  model.published.swap(published);
  return published.empty();
}

absl::StatusOr<std::shared_ptr<Published>> Catalog::Choose(size_t model, uint64_t number) const {
  const std::lock_guard lock(mutex_);
  const Model& served = models_[model];
  if (served.published.empty())
    return Unavailable("model {} is still loading", Quote(names_[model]));
  if (number == 0) number = served.lineup.preferred;
  std::vector<uint64_t> loaded;
  for (const auto& each : served.published) {
    if (number == 0 || number == each->version->number) return each;
    loaded.push_back(each->version->number);
  }
  return FailedPrecondition("version {} of model {} is not loaded; {} {} {}", number,
                            Quote(names_[model]), loaded.size() == 1 ? "version" : "versions",
                            fmt::join(loaded, ", "), loaded.size() == 1 ? "is" : "are");
}

std::shared_ptr<Published> Catalog::Before(size_t model, uint64_t number) const {
  const std::lock_guard lock(mutex_);
  if (models_[model].lineup.preferred != 0) return nullptr;
  for (const auto& each : models_[model].published) {
    if (each->version->number < number) return each;
  }
  return nullptr;
}

Versions Catalog::VersionsOf(size_t model) const {
  const std::lock_guard lock(mutex_);
  return models_[model].lineup.versions;
}

std::vector<ModelSnapshot> Catalog::Snapshot(TimePoint now) const {
  const std::lock_guard upkeep(upkeep_mutex_);
  std::vector<ModelSnapshot> snapshots;
  for (size_t model = 0; model < models_.size(); ++model) {
    if (!models_[model].published.empty()) snapshots.push_back(SnapshotOf(model, now));
  }
  return snapshots;
}

ModelSnapshot Catalog::SnapshotOf(size_t model, TimePoint now) const {
  const std::shared_ptr<Published> preferred = Choose(model, 0).value();
  ModelSnapshot snapshot{model, models_[model].lineup, preferred->version};
  for (const IdCounters* table : preferred->counters)
    snapshot.tables.push_back({table->ids, table->unknown_ids});

  CacheCounts counts = models_[model].retired;
  for (const auto& version : snapshot.lineup.versions) {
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

void Catalog::CacheCounts::Add(const ModelVersion& version,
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
