// The rules that every queue of requests follows, whether they wait for lookups or for scores.

#pragma once

#include <chrono>
#include <cstddef>

#include "absl/status/status.h"
#include "engine/request/lookup_executor.h"
#include "fmt/format.h"

namespace hotrow {

// Looking for expired requests walks every queue, so it happens at most this often.
inline constexpr Duration kExpiryInterval = std::chrono::milliseconds(1);

// Fails with Overloaded() unless a request may join `queued` others, behind which it is expected to
// `wait`.
inline absl::Status CheckQueueHasRoom(size_t queued, size_t max_queued, Duration wait,
                                      const RequestContext& context) {
  // A queue shorter than this is never overload, even if a stall has made the work seem slow.
  constexpr size_t kShortQueue = 4;
  if (queued >= max_queued) {
    return Overloaded(fmt::format(
        "overloaded: the queue is at batching.max_queued_requests, which is {}", max_queued));
  }
  if (queued < kShortQueue || wait <= (context.deadline - context.arrived) / 2)
    return absl::OkStatus();
  return Overloaded(
      fmt::format("overloaded: it would wait about {}, over half of the time to its deadline",
                  FormatDuration(wait)));
}

}  // namespace hotrow
