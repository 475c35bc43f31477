#include "server/metrics.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>
#include <future>
#include <utility>

#include "base/status.h"
#include "prometheus/counter.h"
#include "prometheus/exposer.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace hotrow {
namespace {

using Buckets = prometheus::Histogram::BucketBoundaries;
using Code = absl::StatusCode;

// Those that a lookup can end with. Any other counts as the last.
constexpr std::array kCodes = {
    Code::kOk,       Code::kCancelled,         Code::kInvalidArgument,    Code::kDeadlineExceeded,
    Code::kNotFound, Code::kResourceExhausted, Code::kFailedPrecondition, Code::kUnavailable,
    Code::kInternal};

Buckets TimeBuckets() {
  return {50e-6, 100e-6, 200e-6, 350e-6, 500e-6, 750e-6, 1e-3, 2e-3, 3.5e-3, 5e-3,
          10e-3, 20e-3,  50e-3,  0.1,    0.25,   0.5,    1,    2.5,  10};
}

Buckets PowersOf(double base, size_t count) {
  Buckets buckets = {1};
  while (buckets.size() < count) buckets.push_back(buckets.back() * base);
  return buckets;
}

// Registering a family again returns the one that is there.
prometheus::Counter& AddCounter(prometheus::Registry& registry, const char* name, const char* help,
                                const prometheus::Labels& labels) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels);
}

prometheus::Gauge& AddGauge(prometheus::Registry& registry, const char* name, const char* help,
                            const prometheus::Labels& labels) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels);
}

prometheus::Histogram* AddHistogram(prometheus::Registry& registry, const char* name,
                                    const char* help, const prometheus::Labels& labels,
                                    const Buckets& buckets) {
  return &prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add(labels,
                                                                                    buckets);
}

// Reads the engine's own counters when scraped, so that they cost requests nothing more.
class EngineState final : public prometheus::Collectable {
 public:
  explicit EngineState(const Engine& engine) : engine_(engine) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    prometheus::Registry registry;
    const EngineSnapshot snapshot = engine_.Snapshot();
    AddGauge(registry, "hotrow_build_info", "Always 1; the labels name the build and its device.",
             {{"version", HOTROW_VERSION}, {"device", engine_.backend().Describe()}})
        .Set(1);
    AddGauge(registry, "hotrow_in_flight_bytes", "Bytes of requests and replies in flight.", {})
        .Set(static_cast<double>(snapshot.in_flight_bytes));
    for (const EngineSnapshot::Model& model : snapshot.models) AddModel(registry, model);
    return registry.Collect();
  }

 private:
  static void AddModel(prometheus::Registry& registry, const EngineSnapshot::Model& model) {
    const ModelVersion& version = *model.version;
    AddGauge(registry, "hotrow_model_version", "The default version.", {{"model", version.name}})
        .Set(static_cast<double>(version.number));
    const MemoryUse memory = version.tables->memory();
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
};

}  // namespace

struct Metrics::Series {
  // An empty name stands for requests that reach no model, and so no stage or batch.
  Series(prometheus::Registry& registry, const std::string& model) {
    for (size_t i = 0; i < kCodes.size(); ++i) {
      requests[i] = &AddCounter(
          registry, "hotrow_requests_total", "Lookups that have ended, by gRPC status.",
          {{"model", model}, {"origin", "client"}, {"code", absl::StatusCodeToString(kCodes[i])}});
    }
    duration = AddHistogram(registry, "hotrow_request_duration_seconds",
                            "Time from a lookup's arrival until its answer was sent.",
                            {{"model", model}, {"origin", "client"}}, TimeBuckets());
    if (model.empty()) return;

    const auto stage = [&](const char* name) {
      return AddHistogram(registry, "hotrow_stage_duration_seconds",
                          "Time that a lookup spent in each stage.",
                          {{"model", model}, {"stage", name}}, TimeBuckets());
    };
    queue = stage("queue");
    fetch = stage("fetch");
    compute = stage("compute");
    send = stage("send");
    batch_requests = AddHistogram(registry, "hotrow_batch_requests", "Requests in a batch.",
                                  {{"model", model}}, PowersOf(2, 11));
    batch_ids = AddHistogram(registry, "hotrow_batch_ids", "Ids in a batch.", {{"model", model}},
                             PowersOf(4, 11));
  }

  std::array<prometheus::Counter*, kCodes.size()> requests{};
  prometheus::Histogram* duration = nullptr;
  prometheus::Histogram* queue = nullptr;
  prometheus::Histogram* fetch = nullptr;
  prometheus::Histogram* compute = nullptr;
  prometheus::Histogram* send = nullptr;
  prometheus::Histogram* batch_requests = nullptr;
  prometheus::Histogram* batch_ids = nullptr;
};

Metrics::Metrics(std::span<const std::string> models)
    : registry_(std::make_shared<prometheus::Registry>()) {
  for (const std::string& model : models) series_.emplace_back(*registry_, model);
  series_.emplace_back(*registry_, "");
}

Metrics::~Metrics() = default;

void Metrics::RecordBatch(size_t model, size_t requests, size_t ids) {
  series_[model].batch_requests->Observe(static_cast<double>(requests));
  series_[model].batch_ids->Observe(static_cast<double>(ids));
}

void Metrics::Record(const RequestRecord& record) {
  const Series& series = record.model ? series_[*record.model] : series_.back();
  series.duration->Observe(Seconds(record.total));
  if (record.times) {
    series.queue->Observe(Seconds(record.times->queue));
    if (record.code == Code::kOk) {
      if (record.times->fetch > Duration::zero())
        series.fetch->Observe(Seconds(record.times->fetch));
      series.compute->Observe(Seconds(record.times->compute));
      series.send->Observe(Seconds(record.send));
    }
  }
  const auto* code = std::find(kCodes.begin(), kCodes.end() - 1, record.code);
  series.requests[code - kCodes.begin()]->Increment();
}

Metrics::Totals Metrics::TotalsOf(size_t model) const {
  const Series& series = series_[model];
  const auto batches = series.batch_requests->Collect().histogram;
  return {series.duration->Collect().histogram.sample_count, batches.sample_count,
          static_cast<uint64_t>(batches.sample_sum),
          static_cast<uint64_t>(series.batch_ids->Collect().histogram.sample_sum)};
}

MetricsEndpoint::MetricsEndpoint() = default;

MetricsEndpoint::~MetricsEndpoint() {
  // The HTTP library notices that it should stop only at a connection, or after two seconds.
  const auto stopped = std::async(std::launch::async, [this] { exposer_.reset(); });
  while (stopped.wait_for(std::chrono::milliseconds(10)) == std::future_status::timeout) {
    Knock(address_);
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
  endpoint->engine_state_ = std::make_shared<EngineState>(engine);
  endpoint->exposer_->RegisterCollectable(metrics.registry_);
  endpoint->exposer_->RegisterCollectable(endpoint->engine_state_);
  return endpoint;
}

}  // namespace hotrow
