// A batch, and the sub-requests that are in it. One thread uses it at a time. It is reused, so that
// its vectors keep their capacity from one batch to the next.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "engine/batching/queued_request.h"

namespace hotrow {

class InFlightBatch {
 public:
  struct Entry {
    std::shared_ptr<QueuedRequest> request;
    size_t sub_request;
    absl::Status status;
    std::vector<UnknownKeys> unknown_keys;
  };

  std::span<Entry> entries() { return entries_; }
  const BatchSize& size() const { return size_; }

  // An empty batch takes any sub-request. Later ones must be for the same tables, and fit in `cap`.
  bool HasSameTables(const QueuedRequest& request) const {
    return entries_.empty() || entries_[0].request->device == request.device;
  }
  bool HasRoomFor(const SubRequest& sub_request, const BatchSize& cap) const {
    return entries_.empty() || (size_ + sub_request.size).FitsIn(cap);
  }

  void Add(std::shared_ptr<QueuedRequest> request, size_t sub_request);

  // Lists the entries' work items in table order, as the backend wants them. That permutes the
  // sparse input without moving any id. An entry whose output cannot be allocated fails, and is
  // left out. Keys become row numbers here, unless the backend does that.
  Batch Assemble();

  // Gives each entry the first error and the unknown keys of its items, and records the batch's
  // cache hits and misses.
  void Deliver(const BatchResult& result, TimePoint now);

  void Clear();

  // Called twice for each run, from any threads and in either order: when Backend::Run() has
  // returned, and when the batch has completed. It returns true to the second caller, which then
  // owns the batch. So a batch that completes inside Run() leads to a loop, and not to recursion.
  bool HandOver() { return ++hand_overs_ == 2; }

 private:
  // A work item, the entry that it came from, and the buffer that it writes to.
  struct SortedItem {
    uint32_t table;
    uint32_t entry;
    const WorkItem* item;
    std::byte* buffer;
  };

  absl::Status Collect(uint32_t entry);
  void SortByTable();
  std::span<const WorkItem> RunItems() const { return resolved_ ? resolved_->items() : items_; }

  std::vector<Entry> entries_;
  BatchSize size_;
  std::vector<SortedItem> collected_;
  std::vector<uint32_t> table_starts_;
  std::vector<SortedItem> sorted_;  // In the order of `items_`.
  std::vector<WorkItem> items_;     // Each one's `tag` is its position here.
  std::optional<ResolvedItems> resolved_;
  std::vector<ColumnCopy> copies_;
  std::atomic<int> hand_overs_ = 0;
};

}  // namespace hotrow
