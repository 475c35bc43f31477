#include "backends/cpu/running_batch.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "base/mapping.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/cpu/permute.h"
#include "kernels/cpu/pool.h"

namespace hotrow::cpu {

RunningBatch::RunningBatch(const Batch& batch, BufferPool::Buffer output, bool output_is_scarce,
                           Backend::Done done)
    : batch_(batch),
      output_(std::move(output)),
      done_(std::move(done)),
      result_{.output_is_scarce = output_is_scarce} {}

bool RunningBatch::Probe() {
  if (tables().cache() == nullptr) return false;
  if (!visit_) visit_.emplace(*tables().cache(), batch_.items);
  return visit_->missed();
}

void RunningBatch::Fetch() {
  if (!Probe()) return;
  const TimePoint start = SystemClock().Now();
  const std::vector<absl::Status> statuses = visit_->Fetch();
  result_.fetch_time = SystemClock().Now() - start;
  for (size_t i = 0; i < statuses.size(); ++i) {
    if (!statuses[i].ok()) Fail(i, statuses[i]);
  }
}

void RunningBatch::Pool(std::span<const WorkItem> items) {
  if (!TryPool(items)) faulted_ = true;
}

void RunningBatch::Finish() {
  FailTruncated();
  // What followed a fault was abandoned, so each item is run again, alone.
  for (size_t i = 0; faulted_ && i < items().size(); ++i) {
    if (!TryPool(items().subspan(i, 1))) Fail(i, DataLoss("reading its mapped file failed"));
  }
  if (visit_) result_.cache_counts = visit_->TakeCounts();
  visit_.reset();  // First, since `done` may start another batch.
  Permute(batch_.copies, output_.get());
  result_.output = std::move(output_);
  done_(std::move(result_));
}

bool RunningBatch::TryPool(std::span<const WorkItem> items) {
  return ReadMappings([&] { cpu::Pool(tables().views(), items, output_.get()); });
}

void RunningBatch::FailTruncated() {
  uintptr_t intact_end = 0;
  for (size_t i = 0; i < items().size(); ++i) {
    const WorkItem& item = items()[i];
    const CpuTables::Table& table = tables().table(item.table);
    const bool reads_mapping = table.placement == Placement::kMapped ||
                               (table.placement == Placement::kCached && visit_->overflowed());
    if (!reads_mapping) continue;
    if (i == 0 || item.table != items()[i - 1].table) intact_end = table.mapping->IntactEnd();
    const auto is_gone = [&](int64_t row) {
      const TableView& view = tables().views()[item.table];
      const uintptr_t row_end = view.base + row * view.stride + table.stride;
      return row != kPadding && row_end > intact_end && row_end <= table.mapping->end();
    };
    if (intact_end < table.mapping->end() && std::ranges::any_of(item.rows, is_gone)) {
      Fail(i, DataLoss("its file was truncated while in use"));
    }
  }
}

// It is UNAVAILABLE, so that callers try another replica.
void RunningBatch::Fail(size_t item, const absl::Status& cause) {
  const absl::Status status =
      Unavailable("table {} cannot be read: {}",
                  Quote(tables().table(batch_.items[item].table).name), Message(cause));
  result_.statuses.resize(batch_.items.size());
  result_.statuses[item].Update(status);

  static std::atomic<TimePoint> quiet_until;
  if (const TimePoint now = SystemClock().Now(); now >= quiet_until.load()) {
    quiet_until = now + std::chrono::seconds(1);
    Log(LogLevel::kError, "lookups are failing", {{"error", Message(status)}});
  }
}

}  // namespace hotrow::cpu
