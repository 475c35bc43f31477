#include "engine/batching/queued_request.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace hotrow {

absl::Status QueuedRequest::Cut(const BatchSize& largest) {
  cap = largest;
  const size_t segment_bytes = LongBags::BytesFor(plan.items);
  if (segment_bytes > 0) {
    HOTROW_ASSIGN_OR_RETURN(long_bags_reservation,
                            context.budget->Reserve(segment_bytes, context.reserved));
    long_bags.Cut(plan.items);
  }
  sub_requests = CutIntoSubRequests(plan.items, cap);
  if (sub_requests.size() != 1 || segment_bytes > 0) return absl::OkStatus();

  BatchSize with_copies = sub_requests[0].size;
  for (const ColumnCopy& copy : plan.copies.list)
    with_copies.output_bytes += copy.rows * copy.row_bytes;
  batch_runs_copies = with_copies.FitsIn(cap);
  if (batch_runs_copies) sub_requests[0].size = with_copies;
  return absl::OkStatus();
}

void QueuedRequest::Finish(TimePoint now) {
  if (status.ok()) status = long_bags.Finish();
  if (status.ok() && !batch_runs_copies) status = plan.copies.Run();
  long_bags_reservation = {};
  const TimePoint start = started.value_or(now);
  const Duration fetch = std::min(fetch_time, now - start);
  std::exchange(done, nullptr)({.status = status,
                                .times = {{start - context.arrived, fetch, now - start - fetch}},
                                .unknown_keys = std::move(unknown_keys)});
}

}  // namespace hotrow
