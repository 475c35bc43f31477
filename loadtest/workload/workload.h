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
    // Returns the next request, which is valid until the next call.
    const v1::LookupRequest& Next();

   private:
    friend Workload;
    Stream(Workload& workload, uint64_t seed);

    void Replay(const Trace& trace, uint64_t number);

    Workload* workload_;
    v1::LookupRequest request_;
    std::vector<IdStream> ids_;  // One for each of `shapes_`.
    std::minstd_rand weights_;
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

  explicit Workload(WorkloadOptions options) : options_(std::move(options)) {}

  absl::Status PlanFeatures(std::span<const ModelInput> inputs);
  absl::Status PlanCandidates();
  void AddFeature(const ModelInput& input);
  uint64_t IdsPerRequest() const;

  const WorkloadOptions options_;
  v1::LookupRequest request_template_;  // The fields that all requests have in common.
  bool weighted_ = options_.weighted;
  std::vector<FeatureShape> shapes_;
  std::optional<Trace> trace_;
  // Counts the requests of all streams, so that they drift or replay together.
  std::atomic<uint64_t> requests_ = 0;
  std::atomic<uint64_t> streams_ = 0;
};

}  // namespace hotrow::loadtest
