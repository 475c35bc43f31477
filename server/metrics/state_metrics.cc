#include "server/metrics/state_metrics.h"

#include <algorithm>
#include <set>
#include <utility>

#include "server/metrics/series.h"

namespace hotrow {
namespace {

void AddVersions(prometheus::Registry& registry, const std::string& model,
                 const ModelSnapshot& snapshot) {
  const auto gauge = [&](const char* name, const char* help, auto value) {
    AddGauge(registry, name, help, {{"model", model}}).Set(static_cast<double>(value));
  };
  const VersionSet& set = snapshot.version_set;
  gauge("hotrow_loaded_versions", "Versions that are being served.", set.versions.size());
  gauge("hotrow_refused_versions", "Published versions that could not be loaded.", set.refused);
  gauge("hotrow_previous_configs",
        "Earlier configs of the model that are kept for shards that have not reloaded.",
        set.previous.size());
  gauge("hotrow_versions_behind", "Published versions that are newer than every loaded one.",
        set.newer);
  AddCounter(registry, "hotrow_replaced_versions_total",
             "Times that a served version was loaded again with other contents.",
             {{"model", model}})
      .Increment(static_cast<double>(set.replaced));
  if (!snapshot.version) return;
  const DeltaProgress::State deltas = snapshot.version->deltas->state();
  gauge("hotrow_model_version", "The default version.", snapshot.version->number);
  gauge("hotrow_last_delta", "The last delta that the default version has applied.",
        deltas.applied.delta);
  gauge("hotrow_last_delta_timestamp_seconds", "When that delta's file was written.",
        Seconds(deltas.written_at.time_since_epoch()));
  gauge("hotrow_deltas_behind", "How far the default version's last delta is behind its folder's.",
        std::max(deltas.report.last, deltas.applied.delta) - deltas.applied.delta);
  gauge("hotrow_left_out_rows", "Rows in the default version's deltas that can never apply.",
        deltas.left_out_rows);
  gauge("hotrow_snapshot_delta",
        "The last delta in the snapshot that the default version was loaded from.",
        snapshot.version->deltas->snapshot());
  size_t blocked = 0;
  size_t strays = 0;
  size_t lacked = 0;
  for (const auto& version : set.versions) {
    const DeltaProgress::Report report = version->deltas->state().report;
    blocked += report.blocked.ok() ? 0 : 1;
    strays += report.strays.size();
    if (!report.lacks_memory) continue;
    for (const MemoryUse& needed : report.lacks_memory->needed)
      lacked += needed.host + needed.device;
  }
  gauge("hotrow_refused_deltas", "Versions whose deltas cannot be followed to the end.", blocked);
  gauge("hotrow_waiting_delta_bytes", "Memory that deltas are waiting for, to insert their keys.",
        lacked);
  gauge("hotrow_stray_files", "Files among the served versions' deltas that are not deltas.",
        strays);
}

void AddCache(prometheus::Registry& registry, const ModelVersion& version,
              const cache::Report& cache) {
  const prometheus::Labels labels = {{"model", version.name}};
  AddCounter(registry, "hotrow_cache_fetched_rows_total", "Rows read from the slow tier.", labels)
      .Increment(static_cast<double>(cache.fetched_rows));
  AddCounter(registry, "hotrow_cache_evictions_total", "Rows displaced from the cache.", labels)
      .Increment(static_cast<double>(cache.evictions));
  AddGauge(registry, "hotrow_cache_capacity_rows", "Rows that the cache can hold.", labels)
      .Set(static_cast<double>(cache.capacity_rows));
  AddGauge(registry, "hotrow_cache_hit_ratio", "Hits per id over the last minute.", labels)
      .Set(cache.hit_ratio);
  for (size_t i = 0; i < cache::kSizeFactors.size(); ++i) {
    AddGauge(registry, "hotrow_cache_predicted_hit_ratio",
             "An estimate of the hit ratio with a cache size_factor times as large.",
             {{"model", version.name}, {"size_factor", fmt::to_string(cache::kSizeFactors[i])}})
        .Set(cache.predicted_hit_ratios[i]);
  }
}

struct KeyCounts {
  uint64_t keys = 0;
  size_t bytes = 0;
};

// A key counts once, even if several devices have it.
KeyCounts KeysHeld(const ModelVersion& version, size_t table) {
  KeyCounts held;
  std::set<uint64_t> parts;
  for (const DeviceTables& device : version.devices) {
    const std::optional<uint32_t> slice = device.SliceOf(table);
    if (!slice) continue;
    if (parts.insert(device.slices[*slice].first_row).second)
      held.keys += device.keys[*slice]->size();
    held.bytes += device.keys[*slice]->bytes();
  }
  return held;
}

}  // namespace

void AddServerState(prometheus::Registry& registry, const Engine& engine,
                    const ConfigStatus& config) {
  AddGauge(registry, "hotrow_build_info", "Always 1; the labels name the build and its device.",
           {{"version", HOTROW_VERSION}, {"device", Describe(engine.backends())}})
      .Set(1);
  AddGauge(registry, "hotrow_in_flight_bytes", "Bytes of requests and replies in flight.", {})
      .Set(static_cast<double>(engine.in_flight_bytes()));
  for (const auto& [result, count] :
       {std::pair("applied", config.applied.load()), {"refused", config.refused.load()}}) {
    AddCounter(registry, "hotrow_config_reloads_total", "Changed configs, by what became of them.",
               {{"result", result}})
        .Increment(static_cast<double>(count));
  }
  AddGauge(registry, "hotrow_config_refused", "1 if the config file has changed, and was refused.",
           {})
      .Set(config.is_refused ? 1 : 0);
  AddGauge(registry, "hotrow_config_restart_needed",
           "1 if the config changes keys that need a restart.", {})
      .Set(config.restart_needed ? 1 : 0);
}

void TableSeries::Add(const ModelSnapshot& model) {
  for (size_t i = 0; i < model.tables.size(); ++i) {
    const auto add = [&](std::vector<prometheus::ClientMetric>& family, uint64_t count) {
      prometheus::ClientMetric& series = family.emplace_back();
      series.label = {{"model", model.version->name},
                      {"table", model.version->schema.tables()[i].name}};
      series.counter.value = series.gauge.value = static_cast<double>(count);
    };
    add(ids_, model.tables[i].ids);
    add(unknown_ids_, model.tables[i].unknown_ids);
    if (model.version->id_maps[i].is_keyed()) {
      const KeyCounts held = KeysHeld(*model.version, i);
      add(keys_, held.keys);
      add(key_map_bytes_, held.bytes);
    }
    if (!model.cache || !model.cache->tables[i]) continue;
    add(cache_hits_, model.cache->tables[i]->hits);
    add(cache_misses_, model.cache->tables[i]->misses);
  }
}

std::vector<prometheus::MetricFamily> TableSeries::Collect() && {
  std::vector<prometheus::MetricFamily> families;
  const auto add = [&](const char* name, const char* help, auto& series,
                       prometheus::MetricType type = prometheus::MetricType::Counter) {
    if (series.empty()) return;
    families.push_back({name, help, type, std::move(series)});
  };
  add("hotrow_ids_total", "Ids looked up, padding included.", ids_);
  add("hotrow_unknown_ids_total", "Ids that were outside their table.", unknown_ids_);
  add("hotrow_cache_hits_total", "Ids whose rows were in the cache.", cache_hits_);
  add("hotrow_cache_misses_total", "Ids whose rows were not in the cache.", cache_misses_);
  add("hotrow_keys", "Keys of the default version that this shard holds.", keys_,
      prometheus::MetricType::Gauge);
  add("hotrow_key_map_bytes", "Memory that finds the rows of those keys.", key_map_bytes_,
      prometheus::MetricType::Gauge);
  return families;
}

void AddModelState(prometheus::Registry& registry, TableSeries& tables, const std::string& name,
                   const ModelSnapshot& model) {
  AddVersions(registry, name, model);
  if (!model.version) return;
  MemoryUse memory;
  for (const auto& each : model.version_set.All()) memory += each->memory();
  for (const auto& [tier, bytes] : {std::pair("host", memory.host), {"device", memory.device}}) {
    AddGauge(registry, "hotrow_memory_bytes", "Memory that holds tables and their cache.",
             {{"model", name}, {"tier", tier}})
        .Set(static_cast<double>(bytes));
  }
  tables.Add(model);
  if (model.cache) AddCache(registry, *model.version, *model.cache);
}

}  // namespace hotrow
