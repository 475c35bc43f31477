// One thread's share of a load test: its connections and its requests.
//
// A closed loop needs only the thread that reads replies. An open loop has a second that sends,
// because a completion queue keeps time only to the millisecond. Replies are never parsed here.

#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <random>
#include <stop_token>
#include <vector>

#include "base/clock.h"
#include "grpcpp/generic/generic_stub.h"
#include "loadtest/report/tally.h"
#include "loadtest/workload/load.h"
#include "loadtest/workload/workload.h"

namespace hotrow::loadtest {

// Requests are sent from the start of a run until `end`, and measured from `begin`.
struct Window {
  bool Contains(TimePoint time) const { return time >= begin && time < end; }

  TimePoint begin;
  TimePoint end;
};

struct Exchanged {
  grpc::ByteBuffer request;
  grpc::ByteBuffer reply;
};

class LoadWorker {
 public:
  struct Result {
    Tally tally;
    std::vector<Exchanged> kept;  // A uniform sample of the successes.
    double busy = 0;              // The share of its time that its busier thread was running.
  };

  LoadWorker(const GeneratorOptions& options, size_t connections, Workload::Stream requests,
             uint64_t seed);
  ~LoadWorker();

  // Returns when every request has ended. A stop cancels those in flight, and they do not count.
  Result Run(const Load& load, Window window, size_t keep, const std::stop_token& stop);

  // Of the current run. Unlike Run(), this may be called from any thread.
  Tally SoFar() const;

 private:
  struct Request {
    grpc::ByteBuffer bytes;
    size_t ids = 0;
  };
  struct Call;

  Request MakeRequest();
  Request NextRequest();
  void Pace(grpc::CompletionQueue& queue, const Load& load, const std::stop_token& stop);
  void Send(grpc::CompletionQueue& queue, Request request, TimePoint due);
  void Record(Call& call, TimePoint now);
  void Keep(Call& call);
  void CancelAll();

  const Duration timeout_;
  std::vector<grpc::GenericStub> stubs_;

  // Only the sending thread uses these.
  Workload::Stream requests_;
  std::vector<Request> reused_;
  std::mt19937_64 arrivals_;
  size_t made_ = 0;
  size_t sent_ = 0;

  Window window_;
  size_t keep_ = 0;
  bool closed_loop_ = false;

  mutable std::mutex mutex_;
  std::list<Call> in_flight_;
  bool cancelled_ = false;
  Result result_;
  size_t kept_bytes_ = 0;
  std::mt19937_64 sampler_;
};

}  // namespace hotrow::loadtest
