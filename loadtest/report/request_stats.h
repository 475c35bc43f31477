// Counts and latencies of the requests in one run of a load test. It is not thread-safe.

#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "loadtest/report/histogram.h"

namespace hotrow::loadtest {

// Recorded in place of a gRPC status for an open-loop request that was never sent, because too many
// were in flight or the generator fell behind.
inline constexpr const char* kNotSent = "NOT_SENT";

struct RequestStats {
  struct Failures {
    uint64_t count = 0;
    std::string example;  // The message of the first failure.
  };

  void Fail(const std::string& status, const std::string& message, uint64_t count = 1) {
    if (count == 0) return;
    by_status.try_emplace(status, Failures{0, message}).first->second.count += count;
    errors += count;
  }

  RequestStats& operator+=(const RequestStats& other) {
    latency += other.latency;
    send_delay += other.send_delay;
    for (const auto& [status, each] : other.by_status) Fail(status, each.example, each.count);
    replies += other.replies;
    ids += other.ids;
    return *this;
  }

  uint64_t requests() const { return latency.count() + errors; }

  // These count the requests that were due in the measurement window or, in a closed loop, were in
  // flight during it.
  Histogram latency;     // From when a request was due until it succeeded.
  Histogram send_delay;  // From when a request was due until it was sent.
  uint64_t errors = 0;
  std::map<std::string, Failures> by_status;

  // These count the requests that succeeded in the measurement window, whenever they were due.
  uint64_t replies = 0;
  uint64_t ids = 0;
};

}  // namespace hotrow::loadtest
