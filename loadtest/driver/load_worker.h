// A LoadWorker generates one thread's share of a load test, over its own connections. Only one
// thread at a time may call Run(), and any thread may call CurrentStats().
//
// In a closed loop, the thread that calls Run() both reads replies and sends requests. An open loop
// starts a second thread to send, because a completion queue keeps time only to the millisecond.
// The worker never parses replies.

#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <random>
#include <stop_token>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/threads/mutex.h"
#include "grpcpp/generic/generic_stub.h"
#include "loadtest/report/request_stats.h"
#include "loadtest/workload/load.h"
#include "loadtest/workload/workload.h"

namespace hotrow::loadtest {

// The part of a run that is measured. Requests are also sent from `warm_up_begin` until `begin`.
struct MeasurementWindow {
  bool Contains(TimePoint time) const { return time >= begin && time < end; }

  TimePoint warm_up_begin;
  TimePoint begin;
  TimePoint end;
};

// A serialised request and its reply, which are kept to be verified after the run.
struct SampledCall {
  grpc::ByteBuffer request;
  grpc::ByteBuffer reply;
};

class LoadWorker {
 public:
  struct Result {
    RequestStats stats;
    std::vector<SampledCall> samples;  // A uniform sample of the successes.
    // The fraction of the time for which the busier of its threads was on a CPU.
    double utilization = 0;
  };

  LoadWorker(const GeneratorOptions& options, size_t connections, Workload::Stream requests,
             uint64_t seed);
  ~LoadWorker();

  // Sends `load` until the window ends, and returns once every request has ended. It keeps up to
  // `max_samples` successful calls. A stop cancels the requests in flight, which are not counted.
  Result Run(const Load& load, MeasurementWindow window, size_t max_samples,
             const std::stop_token& stop);

  // Returns the statistics of the current run so far.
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
  const std::string method_;
  std::vector<grpc::GenericStub> stubs_;

  // Only the sending thread uses these.
  Workload::Stream requests_;
  std::vector<Request> reused_;
  std::mt19937_64 arrivals_;
  size_t made_ = 0;
  size_t sent_ = 0;

  // Run() sets these before it sends anything, and they are constant during the run.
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
