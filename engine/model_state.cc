#include "engine/model_state.h"

#include <algorithm>
#include <utility>

#include "base/checksum.h"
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

Versions VersionSet::All() const {
  Versions all = versions;
  for (const VersionSet& set : previous) {
    for (const auto& version : set.versions) {
      if (std::ranges::count(all, version) == 0) all.push_back(version);
    }
  }
  return all;
}

Versions VersionSet::Candidates(uint64_t number) const {
  if (number == 0) number = options.default_version;
  Versions candidates = versions;
  std::erase_if(candidates,
                [&](const auto& version) { return number != 0 && version->number != number; });
  return candidates;
}

ModelState::ModelState(std::string name, std::unique_ptr<ModelObserver> observer,
                       const PerOrigin<std::shared_ptr<MemoryPool>>& pools, size_t devices)
    : name_(std::move(name)),
      observer_(std::move(observer)),
      version_set_{.why_empty = Unavailable("model {} is still loading", Quote(name_))} {
  for (size_t i = 0; i < pools.size(); ++i) budgets_[i] = std::make_shared<MemoryBudget>(pools[i]);
  while (queues_.size() < devices) queues_.emplace_back(*observer_);
}

void ModelState::Serve(VersionSet versions,
                       absl::FunctionRef<Executors(const ModelVersion&)> executors_for,
                       TimePoint now) {
  const MutexLock counts_lock(counts_mutex_);
  ServedVersions retired;
  {
    const MutexLock lock(mutex_);
    retired = served_;
  }
  ServedVersions served;
  for (const auto& version : versions.All()) {
    if (const auto kept = std::ranges::find(retired, version, &ServedVersion::version);
        kept != retired.end()) {
      served.push_back(*kept);
      retired.erase(kept);
      continue;
    }
    served.push_back(
        std::make_shared<ServedVersion>(ServedVersion{version, {}, executors_for(*version)}));
    for (const TableSpec& table : version->schema.tables())
      served.back()->counters.push_back(&id_counters_[table.name]);
  }
  for (const auto& each : retired)
    retired_counts_.Add(*each->version, CacheReportOf(*each->version, now));

  const MutexLock lock(mutex_);
  loading_ = false;
  version_set_ = std::move(versions);
  served_ = std::move(served);
}

absl::StatusOr<std::shared_ptr<ServedVersion>> ModelState::Choose(uint64_t number,
                                                                  uint64_t id) const {
  const MutexLock lock(mutex_);
  HOTROW_ASSIGN_OR_RETURN(std::shared_ptr<ServedVersion> chosen, ChooseLocked(number));
  if (id == 0 || id == chosen->version->id()) return chosen;
  for (size_t i = 0; number == 0 && i < version_set_.versions.size(); ++i) {
    if (served_[i]->version->id() == id) return served_[i];
  }
  return FailedPrecondition("model {} has no loaded version with the id {}; version {} has {}",
                            Quote(name_), FormatDigest(id), chosen->version->number,
                            FormatDigest(chosen->version->id()));
}

absl::StatusOr<std::shared_ptr<ServedVersion>> ModelState::ChooseLocked(uint64_t number) const {
  const Versions& versions = version_set_.versions;
  if (versions.empty()) return version_set_.why_empty;
  if (number == 0) number = version_set_.options.default_version;
  for (size_t i = 0; i < versions.size(); ++i) {
    if (number == 0 || number == versions[i]->number) return served_[i];
  }
  std::vector<uint64_t> loaded;
  for (const auto& version : versions) loaded.push_back(version->number);
  return FailedPrecondition("version {} of model {} is not loaded; {} {} {} loaded", number,
                            Quote(name_), loaded.size() == 1 ? "version" : "versions",
                            fmt::join(loaded, ", "), loaded.size() == 1 ? "is" : "are");
}

absl::StatusOr<std::shared_ptr<ServedVersion>> ModelState::ChooseForPeer(
    uint64_t number, const Fingerprint& fingerprint) {
  const MutexLock lock(mutex_);
  for (size_t i = 0; i < served_.size(); ++i) {
    const ModelVersion& version = *served_[i]->version;
    if (version.number != number || version.fingerprint != fingerprint) continue;
    previous_used_ |= i >= version_set_.versions.size();
    return served_[i];
  }
  return ChooseLocked(number);
}

ServedVersions ModelState::FallbacksFor(uint64_t number, uint64_t id,
                                        const ServedVersion& refused) {
  const MutexLock lock(mutex_);
  previous_used_ = true;
  std::vector<Versions> by_config = {version_set_.Candidates(number)};
  for (const VersionSet& set : version_set_.previous) by_config.push_back(set.Candidates(number));
  ServedVersions fallbacks;
  for (size_t rank = 0; rank < served_.size(); ++rank) {
    for (const Versions& candidates : by_config) {
      if (rank >= candidates.size() || candidates[rank] == refused.version) continue;
      if (id != 0 && candidates[rank]->id() != id) continue;
      const auto& served = *std::ranges::find(served_, candidates[rank], &ServedVersion::version);
      if (std::ranges::count(fallbacks, served) == 0) fallbacks.push_back(served);
    }
  }
  return fallbacks;
}

bool ModelState::TakePreviousUse() {
  const MutexLock lock(mutex_);
  return std::exchange(previous_used_, false);
}

bool ModelState::is_ready() const {
  const MutexLock lock(mutex_);
  return !loading_ && !version_set_.is_behind;
}

VersionSet ModelState::version_set() const {
  const MutexLock lock(mutex_);
  return version_set_;
}

ModelSnapshot ModelState::Snapshot(TimePoint now) const {
  const MutexLock counts_lock(counts_mutex_);
  ModelSnapshot snapshot{version_set()};
  const std::shared_ptr<ServedVersion> default_version = Choose(0).value_or(nullptr);
  if (!default_version) return snapshot;
  snapshot.version = default_version->version;
  for (const IdCounters* table : default_version->counters)
    snapshot.tables.push_back({table->ids, table->unknown_ids});

  CacheCounts counts = retired_counts_;
  for (const auto& version : snapshot.version_set.All()) {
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

void ModelState::CacheCounts::Add(const ModelVersion& version,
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
