// Logs where slow requests spent their time, at most one a second. Thread-safe.

#pragma once

#include <string_view>

#include "base/rate_limiter.h"
#include "server/metrics/request_record.h"

namespace hotrow {

class SlowLog {
 public:
  explicit SlowLog(Duration threshold) : threshold_(threshold) {}

  bool IsSlow(const RequestRecord& record) const { return record.total >= threshold_; }

  // A request that comes too soon after the last line is not logged, but is counted in the next
  // line.
  void Write(const RequestRecord& record, std::string_view traceparent, TimePoint now);

 private:
  const Duration threshold_;
  RateLimiter limiter_{std::chrono::seconds(1)};
};

}  // namespace hotrow
