#include "server/metrics/metrics_endpoint.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <future>
#include <utility>

#include "base/status.h"
#include "prometheus/exposer.h"
#include "server/metrics/series.h"

namespace hotrow {
namespace {

// Reads the engine's own counters when scraped, so that they cost requests nothing more.
class EngineState final : public prometheus::Collectable {
 public:
  explicit EngineState(const Engine& engine, const Metrics& metrics)
      : engine_(engine), metrics_(metrics) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    prometheus::Registry registry;

    AddGauge(registry, "hotrow_build_info", "Always 1; the labels name the build and its device.",
             {{"version", HOTROW_VERSION}, {"device", Describe(engine_.backends())}})
        .Set(1);
    AddGauge(registry, "hotrow_in_flight_bytes", "Bytes of requests and replies in flight.", {})
        .Set(static_cast<double>(engine_.in_flight_bytes()));
    for (const ModelSnapshot& model : engine_.Snapshot()) AddModel(registry, model);
    metrics_.AddPeerStates(registry);
    return registry.Collect();
  }

 private:
  static void AddModel(prometheus::Registry& registry, const ModelSnapshot& model) {
    const ModelVersion& version = *model.version;
    AddVersions(registry, model);
    MemoryUse memory;
    for (const auto& each : model.version_set.versions) memory += each->memory();
    for (const auto& [tier, bytes] : {std::pair("host", memory.host), {"device", memory.device}}) {
      AddGauge(registry, "hotrow_memory_bytes", "Memory that holds tables and their cache.",
               {{"model", version.name}, {"tier", tier}})
          .Set(static_cast<double>(bytes));
    }
    for (size_t i = 0; i < model.tables.size(); ++i) {
      const prometheus::Labels labels = {{"model", version.name},
                                         {"table", version.schema.tables()[i].name}};
      AddCounter(registry, "hotrow_ids_total", "Ids looked up, padding included.", labels)
          .Increment(static_cast<double>(model.tables[i].ids));
      AddCounter(registry, "hotrow_unknown_ids_total", "Ids that were outside their table.", labels)
          .Increment(static_cast<double>(model.tables[i].unknown_ids));
    }
    if (model.cache) AddCache(registry, version, *model.cache);
  }

  static void AddVersions(prometheus::Registry& registry, const ModelSnapshot& model) {
    const auto gauge = [&](const char* name, const char* help, auto value) {
      AddGauge(registry, name, help, {{"model", model.version->name}})
          .Set(static_cast<double>(value));
    };
    const DeltaProgress& deltas = *model.version->deltas;
    gauge("hotrow_model_version", "The default version.", model.version->number);
    gauge("hotrow_loaded_versions", "Versions that are being served.",
          model.version_set.versions.size());
    gauge("hotrow_refused_versions", "Published versions that could not be loaded.",
          model.version_set.refused);
    gauge("hotrow_last_delta", "The last delta that the default version has applied.",
          deltas.applied.load());
    gauge("hotrow_last_delta_timestamp_seconds", "When that delta's file was written.",
          Seconds(deltas.written_at.load().time_since_epoch()));
    gauge("hotrow_refused_deltas", "Versions whose next delta is refused or missing.",
          std::ranges::count_if(model.version_set.versions,
                                [](const auto& each) { return each->deltas->stuck.load(); }));
  }

  static void AddCache(prometheus::Registry& registry, const ModelVersion& version,
                       const cache::Report& cache) {
    for (size_t i = 0; i < cache.tables.size(); ++i) {
      if (!cache.tables[i]) continue;
      const prometheus::Labels labels = {{"model", version.name},
                                         {"table", version.schema.tables()[i].name}};
      AddCounter(registry, "hotrow_cache_hits_total", "Ids whose rows were in the cache.", labels)
          .Increment(static_cast<double>(cache.tables[i]->hits));
      AddCounter(registry, "hotrow_cache_misses_total", "Ids whose rows were not in the cache.",
                 labels)
          .Increment(static_cast<double>(cache.tables[i]->misses));
    }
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

  const Engine& engine_;
  const Metrics& metrics_;
};

}  // namespace

MetricsEndpoint::MetricsEndpoint() = default;

MetricsEndpoint::~MetricsEndpoint() {
  // The HTTP library notices that it should stop only at a connection, or after two seconds.
  const auto stopped = std::async(std::launch::async, [this] { exposer_.reset(); });
  while (stopped.wait_for(std::chrono::milliseconds(10)) == std::future_status::timeout) {
    WakeListener(address_);
  }
}

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(const Address& address,
                                                                        const Metrics& metrics,
                                                                        const Engine& engine) {
  HOTROW_RETURN_IF_ERROR(CheckCanListen(address));
  std::unique_ptr<MetricsEndpoint> endpoint(new MetricsEndpoint);
  try {
    endpoint->exposer_ = std::make_unique<prometheus::Exposer>(address.ToString());
  } catch (const std::exception& error) {
    return Unavailable("cannot listen on {}: {}", address.ToString(), error.what());
  }
  endpoint->address_ = {address.host,
                        static_cast<uint16_t>(endpoint->exposer_->GetListeningPorts().front())};
  endpoint->engine_state_ = std::make_shared<EngineState>(engine, metrics);
  endpoint->exposer_->RegisterCollectable(metrics.registry());
  endpoint->exposer_->RegisterCollectable(endpoint->engine_state_);
  return endpoint;
}

}  // namespace hotrow
