#include "server/metrics/model_metrics.h"

#include "base/enum_names.h"

namespace hotrow {
namespace {

prometheus::Histogram::BucketBoundaries PowersOf(double base, size_t count) {
  prometheus::Histogram::BucketBoundaries buckets = {1};
  while (buckets.size() < count) buckets.push_back(buckets.back() * base);
  return buckets;
}

}  // namespace

ModelMetrics::ModelMetrics(const std::string& model, bool sharded) {
  for (const Origin origin : {Origin::kClient, Origin::kPeer}) {
    if (origin == Origin::kPeer && !sharded) break;
    const prometheus::Labels labels = {{"model", model}, {"origin", std::string(Name(origin))}};
    requests_.of(origin) = {registry_, "hotrow_requests_total",
                            "Lookups and scores that have ended, by gRPC status.", labels};
    duration_.of(origin) = AddHistogram(registry_, "hotrow_request_duration_seconds",
                                        "Time from a request's arrival until its answer was sent.",
                                        labels, TimeBuckets());
  }
  if (model.empty()) return;

  const auto stage = [&](const char* name) {
    return AddHistogram(registry_, "hotrow_stage_duration_seconds",
                        "Time that a request spent in each stage.",
                        {{"model", model}, {"stage", name}}, TimeBuckets());
  };
  queue_ = stage("queue");
  fetch_ = stage("fetch");
  compute_ = stage("compute");
  peers_ = stage("peers");
  dense_ = stage("dense");
  send_ = stage("send");
  batch_requests_ = AddHistogram(registry_, "hotrow_batch_requests", "Requests in a batch.",
                                 {{"model", model}}, PowersOf(2, 11));
  batch_ids_ = AddHistogram(registry_, "hotrow_batch_ids", "Ids in a batch.", {{"model", model}},
                            PowersOf(4, 11));
  run_requests_ =
      AddHistogram(registry_, "hotrow_dense_run_requests", "Requests in a run of the dense half.",
                   {{"model", model}}, PowersOf(2, 11));
  run_samples_ =
      AddHistogram(registry_, "hotrow_dense_run_samples", "Samples in a run of the dense half.",
                   {{"model", model}}, PowersOf(2, 13));
}

void ModelMetrics::OnDenseRun(size_t requests, size_t samples) {
  run_requests_->Observe(static_cast<double>(requests));
  run_samples_->Observe(static_cast<double>(samples));
}

void ModelMetrics::OnBatch(size_t requests, size_t ids) {
  batch_requests_->Observe(static_cast<double>(requests));
  batch_ids_->Observe(static_cast<double>(ids));
}

void ModelMetrics::Record(const RequestRecord& record) {
  duration_.of(record.origin)->Observe(Seconds(record.total));
  if (record.times) {
    queue_->Observe(Seconds(record.times->queue));
    if (record.code == absl::StatusCode::kOk) {
      if (record.times->fetch > Duration::zero()) fetch_->Observe(Seconds(record.times->fetch));
      if (record.times->peers > Duration::zero()) peers_->Observe(Seconds(record.times->peers));
      if (record.times->dense > Duration::zero()) dense_->Observe(Seconds(record.times->dense));
      compute_->Observe(Seconds(record.times->compute));
      send_->Observe(Seconds(record.send));
    }
  }
  requests_.of(record.origin).Count(record.code);
}

ModelMetrics::Totals ModelMetrics::totals() const {
  const auto batches = batch_requests_->Collect().histogram;
  return {duration_.of(Origin::kClient)->Collect().histogram.sample_count, batches.sample_count,
          static_cast<uint64_t>(batches.sample_sum),
          static_cast<uint64_t>(batch_ids_->Collect().histogram.sample_sum)};
}

}  // namespace hotrow
