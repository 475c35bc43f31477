#include "server/metrics/metrics.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/enum_names.h"
#include "prometheus/histogram.h"
#include "server/metrics/series.h"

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

}  // namespace

// A counter for each of kCodes.
class Metrics::CodeCounters {
 public:
  CodeCounters() = default;
  CodeCounters(prometheus::Registry& registry, const char* name, const char* help,
               prometheus::Labels labels) {
    for (size_t i = 0; i < kCodes.size(); ++i) {
      labels["code"] = absl::StatusCodeToString(kCodes[i]);
      counters_[i] = &AddCounter(registry, name, help, labels);
    }
  }

  void Count(Code code) const {
    counters_[std::find(kCodes.begin(), kCodes.end() - 1, code) - kCodes.begin()]->Increment();
  }

 private:
  std::array<prometheus::Counter*, kCodes.size()> counters_{};
};

struct Metrics::PeerSeries {
  std::function<bool()> is_up;  // Null for this shard.
  CodeCounters requests;
  prometheus::Histogram* duration = nullptr;
  prometheus::Counter* sent_bytes = nullptr;
  prometheus::Counter* received_bytes = nullptr;
};

struct Metrics::Series {
  // An empty name stands for requests that reach no model, and so no stage or batch.
  Series(prometheus::Registry& registry, const std::string& model, bool sharded) {
    for (const Origin origin : {Origin::kClient, Origin::kPeer}) {
      if (origin == Origin::kPeer && !sharded) break;
      const prometheus::Labels labels = {{"model", model}, {"origin", std::string(Name(origin))}};
      requests.of(origin) = {registry, "hotrow_requests_total",
                             "Lookups that have ended, by gRPC status.", labels};
      duration.of(origin) = AddHistogram(registry, "hotrow_request_duration_seconds",
                                         "Time from a lookup's arrival until its answer was sent.",
                                         labels, TimeBuckets());
    }
    if (model.empty()) return;

    const auto stage = [&](const char* name) {
      return AddHistogram(registry, "hotrow_stage_duration_seconds",
                          "Time that a lookup spent in each stage.",
                          {{"model", model}, {"stage", name}}, TimeBuckets());
    };
    queue = stage("queue");
    fetch = stage("fetch");
    compute = stage("compute");
    peers = stage("peers");
    send = stage("send");
    batch_requests = AddHistogram(registry, "hotrow_batch_requests", "Requests in a batch.",
                                  {{"model", model}}, PowersOf(2, 11));
    batch_ids = AddHistogram(registry, "hotrow_batch_ids", "Ids in a batch.", {{"model", model}},
                             PowersOf(4, 11));
  }

  PerOrigin<CodeCounters> requests;
  PerOrigin<prometheus::Histogram*> duration{};
  prometheus::Histogram* queue = nullptr;
  prometheus::Histogram* fetch = nullptr;
  prometheus::Histogram* compute = nullptr;
  prometheus::Histogram* peers = nullptr;
  prometheus::Histogram* send = nullptr;
  prometheus::Histogram* batch_requests = nullptr;
  prometheus::Histogram* batch_ids = nullptr;
};

Metrics::Metrics(std::span<const std::string> models, bool sharded)
    : registry_(std::make_shared<prometheus::Registry>()) {
  for (const std::string& model : models) series_.emplace_back(*registry_, model, sharded);
  series_.emplace_back(*registry_, "", sharded);
}

Metrics::~Metrics() = default;

void Metrics::AddPeer(uint32_t shard, std::function<bool()> is_up) {
  const prometheus::Labels labels = {{"shard", std::to_string(shard)}};
  peers_.resize(std::max<size_t>(peers_.size(), shard + 1));
  peers_[shard] = {
      std::move(is_up),
      {*registry_, "hotrow_peer_requests_total",
       "Calls to a shard that have ended, by gRPC status.", labels},
      AddHistogram(*registry_, "hotrow_peer_duration_seconds",
                   "Time that a call to a shard took, retries included.", labels, TimeBuckets()),
      &AddCounter(*registry_, "hotrow_peer_sent_bytes_total", "Bytes of requests to a shard.",
                  labels),
      &AddCounter(*registry_, "hotrow_peer_received_bytes_total", "Bytes of a shard's replies.",
                  labels)};
}

void Metrics::RecordPeerCall(const PeerCall& call) {
  const PeerSeries& series = peers_[call.shard];
  series.duration->Observe(Seconds(call.duration));
  series.sent_bytes->Increment(static_cast<double>(call.sent_bytes));
  series.received_bytes->Increment(static_cast<double>(call.received_bytes));
  series.requests.Count(call.code);
}

void Metrics::AddPeerStates(prometheus::Registry& scrape) const {
  for (size_t shard = 0; shard < peers_.size(); ++shard) {
    if (!peers_[shard].is_up) continue;
    AddGauge(scrape, "hotrow_peer_up", "1 if a replica of the shard is connected and ready.",
             {{"shard", std::to_string(shard)}})
        .Set(peers_[shard].is_up() ? 1 : 0);
  }
}

void Metrics::RecordBatch(size_t model, size_t requests, size_t ids) {
  series_[model].batch_requests->Observe(static_cast<double>(requests));
  series_[model].batch_ids->Observe(static_cast<double>(ids));
}

void Metrics::Record(const RequestRecord& record) {
  const Series& series = record.model ? series_[*record.model] : series_.back();
  series.duration.of(record.origin)->Observe(Seconds(record.total));
  if (record.times) {
    series.queue->Observe(Seconds(record.times->queue));
    if (record.code == Code::kOk) {
      if (record.times->fetch > Duration::zero())
        series.fetch->Observe(Seconds(record.times->fetch));
      if (record.times->peers > Duration::zero()) {
        series.peers->Observe(Seconds(record.times->peers));
      }
      series.compute->Observe(Seconds(record.times->compute));
      series.send->Observe(Seconds(record.send));
    }
  }
  series.requests.of(record.origin).Count(record.code);
}

Metrics::Totals Metrics::TotalsOf(size_t model) const {
  const Series& series = series_[model];
  const auto batches = series.batch_requests->Collect().histogram;
  return {series.duration.of(Origin::kClient)->Collect().histogram.sample_count,
          batches.sample_count, static_cast<uint64_t>(batches.sample_sum),
          static_cast<uint64_t>(series.batch_ids->Collect().histogram.sample_sum)};
}

}  // namespace hotrow
