#include "engine/batching/in_flight_batch.h"

#include <numeric>
#include <utility>

#include "base/status.h"
#include "cache/stats/monitor.h"

namespace hotrow {

void InFlightBatch::Add(std::shared_ptr<QueuedRequest> request, size_t sub_request) {
  size_ = size_ + request->sub_requests[sub_request].size;
  entries_.push_back({std::move(request), sub_request});
}

Batch InFlightBatch::Assemble() {
  for (uint32_t i = 0; i < entries_.size(); ++i) entries_[i].status = Collect(i);
  SortByTable();
  for (const SortedItem& each : sorted_) {
    WorkItem& item = items_.emplace_back(*each.item);
    item.output.buffer = each.buffer;
    item.tag = static_cast<uint32_t>(items_.size() - 1);
  }
  hand_overs_ = 0;
  const DeviceTables& device = *entries_[0].request->device;
  KeysOfSlices keys = device.keys;
  if (!keys.empty() && !device.backend_resolves_keys)
    resolved_.emplace(items_, std::exchange(keys, {}));
  return {.tables = device.tables.get(), .items = RunItems(), .copies = copies_, .keys = keys};
}

absl::Status InFlightBatch::Collect(uint32_t entry) {
  const QueuedRequest& request = *entries_[entry].request;
  const OutputBuffer* last_destination =
      nullptr;  // Nearly all of a request's items write to one buffer.
  OutputColumns output;
  for (const PlannedItem& item : request.sub_requests[entries_[entry].sub_request].items) {
    if (last_destination == nullptr || item.destination != last_destination) {
      HOTROW_ASSIGN_OR_RETURN(output, item.Place());
      last_destination = item.destination;
    }
    collected_.push_back({item.table, entry, &item, output.buffer});
  }
  if (!request.batch_runs_copies) return absl::OkStatus();
  for (const ColumnCopy& copy : request.plan.copies.list) {
    HOTROW_ASSIGN_OR_RETURN(std::byte * buffer, request.plan.copies.buffer->Get());
    copies_.push_back(copy.Within(buffer));
  }
  return absl::OkStatus();
}

// A counting sort, since a batch of small requests has nearly as many items as ids.
void InFlightBatch::SortByTable() {
  table_starts_.assign(entries_[0].request->device->slices.size(), 0);
  for (const SortedItem& each : collected_) ++table_starts_[each.table];
  std::exclusive_scan(table_starts_.begin(), table_starts_.end(), table_starts_.begin(), 0U);
  sorted_.resize(collected_.size());
  for (const SortedItem& each : collected_) sorted_[table_starts_[each.table]++] = each;
}

void InFlightBatch::Deliver(const BatchResult& result, TimePoint now) {
  if (const auto& cache = entries_[0].request->device->cache) {
    cache->Record(RunItems(), result.cache_counts, now);
  }
  for (size_t i = 0; i < result.statuses.size(); ++i) {
    entries_[sorted_[i].entry].status.Update(result.statuses[i]);
  }
  for (const auto& [item, count, first] :
       resolved_ ? resolved_->unknown_keys() : result.unknown_keys) {
    const uint32_t tag = sorted_[item].item->tag;
    if (tag != kNoTag) entries_[sorted_[item].entry].unknown_keys.push_back({tag, count, first});
  }
}

void InFlightBatch::Clear() {
  entries_.clear();
  collected_.clear();
  items_.clear();
  resolved_.reset();
  copies_.clear();
  size_ = {};
}

}  // namespace hotrow
