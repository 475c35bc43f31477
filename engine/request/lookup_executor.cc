#include "engine/request/lookup_executor.h"

#include "base/status.h"

namespace hotrow {

absl::Status RequestContext::Check(TimePoint now) const {
  if (now >= deadline) {
    return DeadlineExceeded("the deadline passed after {} in the queue",
                            FormatDuration(now - arrived));
  }
  if (cancelled.stop_requested()) return Cancelled("the caller cancelled");
  return absl::OkStatus();
}

}  // namespace hotrow
