// A Workload generates an endless, seeded series of requests for one model, either at random or
// from a trace. It is thread-safe, but each Stream belongs to one thread.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"
#include "loadtest/workload/dense_inputs.h"
#include "loadtest/workload/id_stream.h"
#include "loadtest/workload/trace.h"
#include "loadtest/workload/workload_options.h"

namespace hotrow::loadtest {

class Workload {
 public:
  // One thread's requests. Streams give different requests, but they agree on which rows are hot,
  // and they share out a trace's samples in order.
  class Stream {
   public:
    bool has_scores() const { return workload_->dense_.has_value(); }

    // These return the next request, which is valid until the next call. The second needs a
    // workload of scores.
    const v1::LookupRequest& Next();
    const v1::ScoreRequest& NextScore();

   private:
    friend Workload;
    Stream(Workload& workload, uint64_t seed);

    void Replay(const Trace& trace, uint64_t number);

    Workload* workload_;
    v1::ScoreRequest request_;  // A lookup is its sparse part.
    std::vector<uint64_t> ids_by_feature_;
    std::vector<IdStream> ids_;  // One for each of `shapes_`.
    std::minstd_rand weights_;
    std::mt19937_64 dense_values_;
  };

  static absl::StatusOr<std::unique_ptr<Workload>> Create(const v1::Model& model,
                                                          const WorkloadOptions& options);

  // The workload must outlive the stream.
  Stream NewStream() { return {*this, options_.seed * 0x10000 + streams_++}; }

  // Returns a line such as "zipf, skew 1.05: 16 samples of 4 features, 1280 ids a request, as
  // float32".
  std::string Summary() const;

  // Returns the approximate size of a serialised request.
  size_t BytesPerRequest() const;

 private:
  // How many bags a feature has in a generated request, and how many ids are in each.
  struct FeatureShape {
    ModelInput input;
    uint32_t bags;
    uint32_t length;
  };

  // A column of the trace that is sent.
  struct ReplayedColumn {
    size_t input;            // Its position among the trace's inputs.
    uint32_t padded_length;  // Shorter bags are padded to this.
    double mean_length;
  };

  explicit Workload(WorkloadOptions options) : options_(std::move(options)) {}

  absl::Status PlanFeatures(std::span<const ModelInput> inputs);
  absl::Status PlanCandidates();
  absl::Status PlanDlrm();
  absl::Status PlanTrace(std::span<const ModelInput> inputs);
  absl::Status PlanColumn(size_t input);
  absl::Status PlanDense(const v1::Model& model);
  void AddFeature(const ModelInput& input);

  // For a trace, these are averages.
  std::vector<uint64_t> IdsByFeature() const;
  uint64_t IdsPerRequest() const;

  const WorkloadOptions options_;
  v1::LookupRequest request_template_;  // The fields that all requests have in common.
  bool weighted_ = options_.weighted;
  std::vector<FeatureShape> shapes_;
  std::optional<Trace> trace_;
  std::vector<ReplayedColumn> columns_;
  // The length of the bags that must be equal. A model may need those of several features to agree.
  uint32_t sequence_length_ = options_.bag;
  std::optional<DenseInputs> dense_;  // Set if the requests are scores.
  // Counts the requests of all streams, so that they drift or replay together.
  std::atomic<uint64_t> requests_ = 0;
  std::atomic<uint64_t> streams_ = 0;
};

}  // namespace hotrow::loadtest
