// Adds series to a Prometheus registry.

#pragma once

#include <algorithm>
#include <array>

#include "absl/status/status.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace hotrow {

// Each of these adds one series to the family `name`, which it registers if it is not there yet.
inline prometheus::Counter& AddCounter(prometheus::Registry& registry, const char* name,
                                       const char* help, const prometheus::Labels& labels) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels);
}

inline prometheus::Gauge& AddGauge(prometheus::Registry& registry, const char* name,
                                   const char* help, const prometheus::Labels& labels) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels);
}

inline prometheus::Histogram* AddHistogram(prometheus::Registry& registry, const char* name,
                                           const char* help, const prometheus::Labels& labels,
                                           const prometheus::Histogram::BucketBoundaries& buckets) {
  return &prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add(labels,
                                                                                    buckets);
}

// In seconds.
inline prometheus::Histogram::BucketBoundaries TimeBuckets() {
  return {50e-6, 100e-6, 200e-6, 350e-6, 500e-6, 750e-6, 1e-3, 2e-3, 3.5e-3, 5e-3,
          10e-3, 20e-3,  50e-3,  0.1,    0.25,   0.5,    1,    2.5,  10};
}

// A counter for each status code that a lookup can end with. Any other code counts as INTERNAL.
class CodeCounters {
 public:
  CodeCounters() = default;
  CodeCounters(prometheus::Registry& registry, const char* name, const char* help,
               prometheus::Labels labels) {
    for (size_t i = 0; i < kCodes.size(); ++i) {
      labels["code"] = absl::StatusCodeToString(kCodes[i]);
      counters_[i] = &AddCounter(registry, name, help, labels);
    }
  }

  void Count(absl::StatusCode code) const {
    counters_[std::find(kCodes.begin(), kCodes.end() - 1, code) - kCodes.begin()]->Increment();
  }

 private:
  using Code = absl::StatusCode;

  static constexpr std::array kCodes = {
      Code::kOk,       Code::kCancelled,         Code::kInvalidArgument,    Code::kDeadlineExceeded,
      Code::kNotFound, Code::kResourceExhausted, Code::kFailedPrecondition, Code::kUnavailable,
      Code::kInternal};

  std::array<prometheus::Counter*, kCodes.size()> counters_{};
};

}  // namespace hotrow
