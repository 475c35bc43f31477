#include "engine/batching/in_flight_batch.h"

#include <algorithm>
#include <utility>

#include "cache/stats/monitor.h"

namespace hotrow {

void InFlightBatch::Add(std::shared_ptr<QueuedRequest> request, size_t sub_request) {
  const size_t offset = size_.output_bytes;
  size_ = size_ + request->sub_requests[sub_request].size;
  entries_.push_back({std::move(request), sub_request, offset});
}

Batch InFlightBatch::Assemble() {
  for (size_t i = 0; i < entries_.size(); ++i) {
    const SubRequest& sub_request = entries_[i].request->sub_requests[entries_[i].sub_request];
    for (const WorkItem& item : sub_request.items) sorted_.push_back({item.table, i, &item});
    for (ColumnCopy copy : sub_request.copies) {
      copy.from.offset += entries_[i].offset;
      copy.to.offset += entries_[i].offset;
      copies_.push_back(copy);
    }
  }
  if (!std::is_sorted(sorted_.begin(), sorted_.end())) std::sort(sorted_.begin(), sorted_.end());
  for (const SortedItem& each : sorted_) {
    items_.emplace_back(*each.item).output.offset += entries_[each.entry].offset;
  }
  hand_overs_ = 0;
  return {entries_[0].request->device->tables.get(), items_, copies_, size_.output_bytes};
}

void InFlightBatch::Deliver(const BatchResult& result, TimePoint now) {
  if (const auto& cache = entries_[0].request->device->cache) {
    cache->Record(items_, result.cache_counts, now);
  }
  for (size_t i = 0; i < result.statuses.size(); ++i) {
    entries_[sorted_[i].entry].status.Update(result.statuses[i]);
  }
  for (Entry& entry : entries_) {
    if (entry.status.ok()) entry.request->Store(entry.sub_request, result, entry.offset);
  }
}

void InFlightBatch::Clear() {
  entries_.clear();
  sorted_.clear();
  items_.clear();
  copies_.clear();
  size_ = {};
}

}  // namespace hotrow
