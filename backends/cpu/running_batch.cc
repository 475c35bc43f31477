#include "backends/cpu/running_batch.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "base/rate_limiter.h"
#include "base/status.h"
#include "base/system/mapping.h"
#include "base/text.h"
#include "kernels/cpu/permute.h"
#include "kernels/cpu/pool.h"

namespace hotrow::cpu {

RunningBatch::RunningBatch(const Batch& batch, BufferPool::Buffer output, bool buffers_are_low,
                           Backend::Done done)
    : batch_(batch),
      output_(std::move(output)),
      done_(std::move(done)),
      result_{.buffers_are_low = buffers_are_low} {}

bool RunningBatch::Probe() {
  if (tables().cache() == nullptr) return false;
  if (!pin_) items_ = pin_.emplace(*tables().cache(), batch_.items).items();
  return pin_->missed();
}

void RunningBatch::Fetch() {
  const bool missed = Probe();
  ResolveOverlays();
  if (!missed) return;
  const TimePoint start = SystemClock().Now();
  const std::vector<absl::Status> statuses = pin_->Fetch();
  result_.fetch_time = SystemClock().Now() - start;
  for (size_t i = 0; i < statuses.size(); ++i) {
    if (!statuses[i].ok()) Fail(i, statuses[i]);
  }
}

void RunningBatch::Pool(std::span<const WorkItem> items) {
  if (!TryPool(items)) faulted_ = true;
}

void RunningBatch::Finish() {
  FailItemsOfChangedFiles();
  // A fault abandons the rest of its task, so each item is run again by itself to find which fail.
  for (size_t i = 0; faulted_ && i < items().size(); ++i) {
    if (!TryPool(items().subspan(i, 1))) Fail(i, DataLoss("reading its mapped file failed"));
  }
  if (faulted_) FailItemsOfChangedFiles();
  if (pin_) result_.cache_counts = pin_->TakeCounts();
  pin_.reset();  // This frees the epoch slot before `done`, which may start another batch.
  Permute(batch_.copies, output_.get());
  result_.output = std::move(output_);
  done_(std::move(result_));
}

bool RunningBatch::TryPool(std::span<const WorkItem> items) {
  return ReadMappings([&] { cpu::Pool(tables().views(), items, output_.get()); });
}

void RunningBatch::ResolveOverlays() {
  for (size_t i = 0; i < items_.size(); ++i) {
    const CpuTables::Table& table = tables().table(items_[i].table);
    const cache::Overlay& overlay = tables().overlay(items_[i].table);
    if (table.placement != Placement::kMapped || overlay.bytes() == 0) continue;
    if (overlaid_items_.empty()) {
      overlaid_items_.assign(items_.begin(), items_.end());
      items_ = overlaid_items_;
    }
    auto& addresses =
        overlaid_addresses_.emplace_back(items_[i].rows.begin(), items_[i].rows.end());
    for (int64_t& entry : addresses) {
      if (entry == kPadding) continue;
      const std::byte* changed = overlay.Find(entry);
      entry = changed != nullptr
                  ? reinterpret_cast<int64_t>(changed)
                  : static_cast<int64_t>(table.storage.base + entry * table.storage.stride);
    }
    overlaid_items_[i].rows = addresses;
  }
}

// Fails the items whose table's file has been modified. This runs after pooling, since a write
// changes a file's modification time before its bytes. Cache hits fail too, because another batch
// may have cached rows that it read after the change.
void RunningBatch::FailItemsOfChangedFiles() {
  const InputFile* checked = nullptr;
  absl::Status status;
  for (size_t i = 0; i < items_.size(); ++i) {
    const std::optional<Mapping>& mapping = tables().table(items_[i].table).mapping;
    if (!mapping) continue;
    if (std::exchange(checked, &mapping->file()) != &mapping->file())
      status = checked->CheckUnchanged();
    if (!status.ok()) Fail(i, status);
  }
}

// The item's status is UNAVAILABLE, so that clients try another replica.
void RunningBatch::Fail(size_t item, const absl::Status& cause) {
  const absl::Status status =
      Unavailable("table {} cannot be read: {}",
                  Quote(tables().table(batch_.items[item].table).name), Message(cause));
  result_.statuses.resize(batch_.items.size());
  result_.statuses[item].Update(status);

  static RateLimiter log_limiter(std::chrono::seconds(1));
  if (log_limiter.Admit(SystemClock().Now())) {
    Log(LogLevel::kError, "lookups are failing", {{"error", Message(status)}});
  }
}

}  // namespace hotrow::cpu
