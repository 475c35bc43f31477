// One thread's share of a load test: its connections and its requests.
//
// A closed loop needs only the thread that reads replies. An open loop has a second that sends,
// because a completion queue keeps time only to the millisecond. Replies are never parsed here.

#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <random>
#include <stop_token>
#include <vector>

#include "base/clock.h"
#include "base/threads/mutex.h"
#include "grpcpp/generic/generic_stub.h"
#include "loadtest/report/request_stats.h"
#include "loadtest/workload/load.h"
#include "loadtest/workload/workload.h"

namespace hotrow::loadtest {

// Requests are sent from the start of a run until `end`, and measured from `begin`.
struct MeasurementWindow {
  bool Contains(TimePoint time) const { return time >= begin && time < end; }

  TimePoint begin;
  TimePoint end;
};

struct SampledCall {
  grpc::ByteBuffer request;
  grpc::ByteBuffer reply;
};

class LoadWorker {
 public:
  struct Result {
    RequestStats stats;
    std::vector<SampledCall> samples;  // A uniform sample of the successes.
    double utilization = 0;            // The share of its time that its busier thread was running.
  };

  LoadWorker(const GeneratorOptions& options, size_t connections, Workload::Stream requests,
             uint64_t seed);
  ~LoadWorker();

  // Returns when every request has ended. A stop cancels those in flight, and they do not count.
  Result Run(const Load& load, MeasurementWindow window, size_t max_samples,
             const std::stop_token& stop);

  // Of the current run. Unlike Run(), this may be called from any thread.
  RequestStats CurrentStats() const;

 private:
  struct Request {
    grpc::ByteBuffer bytes;
    size_t ids = 0;
  };
  struct Call;

  Request MakeRequest();
  Request NextRequest();
  void SendAtRate(grpc::CompletionQueue& queue, const Load& load, const std::stop_token& stop);

  // Returns whether fewer than `concurrency` requests are in flight. If not, the request that was
  // due at `due` is counted as not sent.
  bool Admit(size_t concurrency, TimePoint due);

  void Send(grpc::CompletionQueue& queue, Request request, TimePoint due);
  void Record(Call& call, TimePoint now);
  void Sample(Call& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CancelAll();

  const Duration timeout_;
  std::vector<grpc::GenericStub> stubs_;

  // Only the sending thread uses these.
  Workload::Stream requests_;
  std::vector<Request> reused_;
  std::mt19937_64 arrivals_;
  size_t made_ = 0;
  size_t sent_ = 0;

  MeasurementWindow window_;
  size_t max_samples_ = 0;
  bool closed_loop_ = false;

  mutable Mutex mutex_;
  std::list<Call> in_flight_ ABSL_GUARDED_BY(mutex_);
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
  Result result_ ABSL_GUARDED_BY(mutex_);
  size_t sampled_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::mt19937_64 sampler_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::loadtest
