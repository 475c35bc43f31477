// Logs where slow requests spent their time, at most one a second. Thread-safe.

#pragma once

#include <cstddef>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "engine/request/request_record.h"

namespace hotrow {

class SlowLog {
 public:
  SlowLog(Duration threshold, std::vector<std::string> models)
      : threshold_(threshold), models_(std::move(models)) {}

  bool IsSlow(const RequestRecord& record) const { return record.total >= threshold_; }

  // A request that comes too soon after the last line is only counted, in the next one.
  void Write(const RequestRecord& record, std::string_view traceparent, TimePoint now);

 private:
  const Duration threshold_;
  const std::vector<std::string> models_;
  std::mutex mutex_;
  TimePoint quiet_until_ = TimePoint::min();
  size_t skipped_ = 0;
};

}  // namespace hotrow
