#include "backends/cpu/running_batch.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/rate_limiter.h"
#include "base/status.h"
#include "base/system/mapping.h"
#include "base/text.h"
#include "cache/cpu/trusted_files.h"
#include "kernels/cpu/permute.h"
#include "kernels/cpu/pool.h"

namespace hotrow::cpu {
namespace {

// The most that one item may copy from a file that is not trusted.
constexpr size_t kMaxVerifiedBytes = 64 * kMiB;

}  // namespace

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
  if (faulted_) TakeUnknownKeys();  // They will be found again.
  PoolDoubtfulItemsAgain();
  if (!batch_.keys.empty()) result_.unknown_keys = TakeUnknownKeys();
  if (pin_) result_.cache_counts = pin_->TakeCounts();
  pin_.reset();  // This frees the epoch slot before `done`, which may start another batch.
  Permute(batch_.copies);
  done_(std::move(result_));
}

bool RunningBatch::TryPool(std::span<const WorkItem> items) {
  std::optional<ResolvedItems> resolved;
  if (!batch_.keys.empty()) items = resolved.emplace(items, batch_.keys).items();
  if (resolved && !resolved->unknown_keys().empty()) {
    const MutexLock lock(mutex_);
    std::ranges::copy(resolved->unknown_keys(), std::back_inserter(unknown_keys_));
  }
  return ReadMappings([&] { cpu::Pool(tables().views(), items); });
}

std::vector<UnknownKeys> RunningBatch::TakeUnknownKeys() {
  const MutexLock lock(mutex_);
  return std::exchange(unknown_keys_, {});
}

void RunningBatch::ResolveOverlays() {
  for (size_t i = 0; i < items_.size(); ++i) {
    const CpuTables::Table& table = tables().table(items_[i].table);
    const cache::Overlay& overlay = tables().overlay(items_[i].table);
    if (table.placement != Placement::kMapped || overlay.empty()) continue;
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

// What an item read through a mapping is in doubt if the file's stamp has changed. This runs after
// pooling, since a write changes a file's stamp before its bytes. A fault abandons the rest of its
// task, so after one each item is run again by itself.
void RunningBatch::PoolDoubtfulItemsAgain() {
  cache::TrustedFiles trusted(began_);
  const bool cache_used_mappings = pin_ && pin_->uses_mappings();
  for (size_t i = 0; i < items_.size(); ++i) {
    const CpuTables::Table& table = tables().table(items_[i].table);
    const bool used_mapping =
        table.mapping && (table.placement == Placement::kMapped || cache_used_mappings);
    const bool in_doubt = used_mapping && !trusted.Contains(table.mapping->file());
    if (!in_doubt && (!faulted_ || TryPool(items_.subspan(i, 1)))) continue;
    if (const absl::Status status = PoolVerified(batch_.items[i]); !status.ok()) Fail(i, status);
  }
}

// Pools an item from copies of its rows, each checked against what its file held at the load.
absl::Status RunningBatch::PoolVerified(WorkItem item) {
  const CpuTables::Table& table = tables().table(item.table);
  const RowFormat format = table.storage.format;
  absl::flat_hash_map<int64_t, std::unique_ptr<std::byte[]>> copies;
  std::vector<int64_t> addresses(item.rows.begin(), item.rows.end());
  for (int64_t& entry : addresses) {
    if (entry == kPadding) continue;
    const std::byte* row = tables().overlay(item.table).Find(entry);
    if (row == nullptr) {
      std::unique_ptr<std::byte[]>& copy = copies[entry];
      if (!copy) {
        if (copies.size() * format.stride() > kMaxVerifiedBytes)
          return Unavailable("{} is being checked for changes", table.mapping->file().path());
        copy = std::make_unique<std::byte[]>(format.stride() + kRowOverread);
        HOTROW_RETURN_IF_ERROR(table.mapping->file().ReadVerified(
            table.file_offset + entry * table.storage.stride, {copy.get(), format.size()}));
      }
      row = copy.get();
    }
    entry = reinterpret_cast<int64_t>(row);
  }
  item.table = 0;
  item.rows = addresses;
  const TableView view = ByAddress(format);
  cpu::Pool({&view, 1}, {&item, 1});
  return absl::OkStatus();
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
