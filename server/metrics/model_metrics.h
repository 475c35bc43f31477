// The Prometheus series that requests to one model record. Thread-safe.
//
// Every series is made when the model is, so recording a request looks up no label and no request
// can add a series. They are in a registry of their own, so they disappear with the model.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/model_state.h"
#include "prometheus/metric_family.h"
#include "server/metrics/request_record.h"
#include "server/metrics/series.h"

namespace hotrow {

class ModelMetrics final : public ModelObserver {
 public:
  // An empty name stands for requests that reach no model, and so no stage or batch.
  ModelMetrics(const std::string& model, bool sharded);

  // In a server, every model's observer is of this class.
  static ModelMetrics& Of(const ModelState& model) {
    return static_cast<ModelMetrics&>(model.observer());
  }

  void OnBatch(size_t requests, size_t ids) override;
  void OnDenseRun(size_t requests, size_t samples) override;
  void Record(const RequestRecord& record);

  struct Totals {
    uint64_t requests;
    uint64_t batches;
    uint64_t batch_requests;
    uint64_t batch_ids;
  };
  Totals totals() const;

  std::vector<prometheus::MetricFamily> Collect() const { return registry_.Collect(); }

 private:
  prometheus::Registry registry_;
  PerOrigin<CodeCounters> requests_;
  PerOrigin<prometheus::Histogram*> duration_{};
  prometheus::Histogram* queue_ = nullptr;
  prometheus::Histogram* fetch_ = nullptr;
  prometheus::Histogram* compute_ = nullptr;
  prometheus::Histogram* peers_ = nullptr;
  prometheus::Histogram* dense_ = nullptr;
  prometheus::Histogram* send_ = nullptr;
  prometheus::Histogram* batch_requests_ = nullptr;
  prometheus::Histogram* batch_ids_ = nullptr;
  prometheus::Histogram* run_requests_ = nullptr;
  prometheus::Histogram* run_samples_ = nullptr;
};

}  // namespace hotrow
